"""RoBERTa's four input formats and ALBERT's: which stretches of a corpus make up each example.

Examples are fixed for a corpus, format and length, whatever the seed, epoch or masking. An index of
them has one row per example: first start, first length, second start, second length, is-random.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from bert_jax.config.sections import InputFormat
from bert_jax.data.corpus import CorpusPart
from bert_jax.data.examples import Examples, Slices, assemble, bounds_of, fit_pair, ranges, special_count
from bert_jax.data.randomness import below, stream, uniform
from bert_jax.data.workers import in_order
from bert_jax.tokenization import Template

INDEX_COLUMNS = 5
# Each example starts where the last one ended. To find many at once, the text is cut into chains:
# at document starts where examples stop there anyway, and else once in about this many examples.
_CHAIN_EXAMPLES = 512
_MARKS_AT_ONCE, _TOKENS_AT_ONCE = 512, 1 << 25
_THREADS = 4

# From each chain's place and end: a row for its next example, start first, and the place after that.
Advance = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Format:
    def __init__(self, part: CorpusPart, name: InputFormat, max_length: int, template: Template) -> None:
        self.name, self.template = name, template
        self.tokens = np.asarray(part.tokens)
        self.sentences, self.documents = np.asarray(part.sentence_starts), np.asarray(part.document_starts)
        self.has_pairs = name.endswith("-pair")
        self.has_random_pairs = self.has_pairs and name != "consecutive-pair"
        self.budget = max_length - special_count(template, self.has_pairs)

    def index(self) -> Iterator[np.ndarray]:
        """The index, in corpus order, in blocks of int64 [examples, 5]."""
        # Whatever doesn't decide where the next example starts is done afterwards, for many in their order.
        steps: dict[str, tuple[Advance, Callable[[np.ndarray], np.ndarray]]] = {
            "segment-pair": (self._segment_pair, self._with_random_segments),
            "sentence-pair": (self._sentence_pair, self._with_second_sentences),
            "consecutive-pair": (self._consecutive_pair, np.asarray),
        }
        advance, finish = steps.get(self.name, (self._sentences, np.asarray))

        def block(cuts: np.ndarray) -> np.ndarray:
            at, ends, found = cuts[:-1], cuts[1:], []
            while len(at):
                rows, at = advance(at, ends)
                found.append(rows)
                at, ends = at[at < ends], ends[at < ends]
            rows = np.concatenate(found)
            return finish(rows.take(rows[:, 0].argsort(), axis=0))

        with ThreadPoolExecutor(_THREADS) as pool:
            yield from in_order(pool, block, self._chain_cuts(), _THREADS)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Of the examples that `rows` describe, special tokens included."""
        lengths = rows[:, 1] + rows[:, 3] + special_count(self.template, self.has_pairs)
        return lengths + self._joins(rows[:, 0], rows[:, 0] + rows[:, 1])

    def examples(self, rows: np.ndarray) -> Examples:
        first = Slices(self.tokens, rows[:, 0], rows[:, 1])
        if self.has_pairs:
            examples = assemble(self.template, first, Slices(self.tokens, rows[:, 2], rows[:, 3]))
            return replace(examples, labels=rows[:, 4].astype(np.int32))
        return assemble(self.template, self._with_separators(first))

    def sentences_from(self, starts: np.ndarray, ends: np.ndarray | None = None) -> np.ndarray:
        """Index rows of whole sentences in one document, up to `ends` or from the sentences at `starts`."""
        document_ends = self.documents[self._document_of(starts) + 1]
        if ends is None:
            return self._sentences(self.sentences[self._sentence_of(starts)], document_ends)[0]
        return self._sentences(starts, np.minimum(ends, document_ends))[0]

    def _chain_cuts(self) -> Iterator[np.ndarray]:
        """The chains' edges, for one block of the text after another, so that memory stays constant."""
        first, end = int(self.sentences[0]), int(self.sentences[-1])
        chain = _CHAIN_EXAMPLES * self.budget
        block = chain * max(1, min(_MARKS_AT_ONCE, _TOKENS_AT_ONCE // chain))
        for start in range(first, end, block):
            marks = np.minimum(np.arange(start, start + block + 1, chain), end)
            cuts = np.unique(self.sentences[np.searchsorted(self.sentences, marks)])
            if self.name != "full-sentences":
                cuts = np.union1d(
                    cuts, self.documents[slice(*np.searchsorted(self.documents, cuts[[0, -1]]))]
                )
            if len(cuts) > 1:
                yield cuts

    def _document_of(self, places: np.ndarray) -> np.ndarray:
        return self.documents.searchsorted(places, "right") - 1

    def _sentence_of(self, places: np.ndarray) -> np.ndarray:
        return self.sentences.searchsorted(places, "right") - 1

    def _joins(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How many documents begin strictly inside each stretch."""
        if self.name != "full-sentences":
            return np.zeros_like(starts)
        return self._document_of(ends - 1) - self._document_of(starts)

    def _with_separators(self, text: Slices) -> Slices:
        joins = self._joins(text.starts, text.starts + text.lengths)
        if not joins.any():
            return text
        begin = self.documents[ranges(self._document_of(text.starts) + 1, joins)]
        places = begin + np.repeat(bounds_of(text.lengths)[:-1] - text.starts, joins)
        ids = np.insert(text.gather(), places, self.template.suffix[-1])
        return Slices(ids, bounds_of(text.lengths + joins)[:-1], text.lengths + joins)

    def _sentences(self, at: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As many whole sentences as fit. One that can't fit alone is continued in the next example."""
        reach = np.minimum(at + self.budget, ends)
        last = self._sentence_of(reach)
        # The separator at each join of two documents takes room too.
        while True:
            stop = self.sentences[last]
            too_long = (stop > at) & (stop - at + self._joins(at, stop) > self.budget)
            if not too_long.any():
                break
            last = last - too_long
        stop = np.where(stop > at, stop, reach)
        return np.stack([at, stop - at, 0 * at, 0 * at, 0 * at], axis=1), stop

    def _segment_pair(self, at: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A full example's text is cut at a random sentence start. No text is lost to truncation: what
        the second segment leaves over, or what a random one displaces, opens the next example."""
        reach = np.minimum(at + self.budget, ends)
        key = stream("segment split")
        first_start = self._sentence_of(at) + 1
        starts_inside = self._sentence_of(reach - 1) + 1 - first_start
        at_sentence = self.sentences[first_start + below(starts_inside, key, at)]
        within_long_sentence = at + 1 + below(self.budget - 1, key, at)
        is_last_sentence = (starts_inside == 0) & (ends - at < self.budget)
        split = np.where(
            starts_inside > 0, at_sentence, np.where(is_last_sentence, ends, within_long_sentence)
        )

        is_random = is_last_sentence | (uniform(stream("is random"), at) < 0.5)
        in_sentence = (starts_inside == 0) & ~is_last_sentence
        wanted = np.where(is_last_sentence, at + self.budget, reach) - split
        rows = np.stack([at, split - at, split, wanted, is_random, in_sentence], axis=1)
        return rows, np.where(is_random, split, reach)

    def _with_random_segments(self, rows: np.ndarray) -> np.ndarray:
        """Each must look like the true continuation, or its form would give the label away: it starts
        inside a sentence if that does, and is as long."""
        random = rows[:, 4].nonzero()[0]
        at, wanted, in_sentence = (rows[random, column] for column in (0, 3, 5))
        sentence = self._sentence_elsewhere(at)
        start = self.sentences[sentence]
        size = self.sentences[sentence + 1] - start
        start += in_sentence * (size > 1) * (1 + below(size - 1, stream("random start"), at))
        rows[random, 2] = start
        rows[random, 3] = np.minimum(wanted, self.documents[self._document_of(start) + 1] - start)
        return rows[:, :INDEX_COLUMNS]

    def _consecutive_pair(self, at: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two sentences or more, parted at a random sentence start. Either side can lose only its end, so
        that their form doesn't give their order away. A sentence with no neighbour left is halved."""
        first = self._sentence_of(at)
        last = np.maximum(self._sentence_of(at + self.budget), first + 2)
        final = self._sentence_of(ends)
        last = np.where(last + 1 >= final, final, last)
        stop, inner = self.sentences[last], first + 1 + below(last - first - 1, stream("segment split"), at)
        split = np.where(last - first > 1, self.sentences[inner], (at + stop + 1) // 2)
        kept, second_kept = fit_pair(split - at, stop - split, self.budget)
        return np.stack([at, kept, split, second_kept, 0 * at], axis=1), stop

    def _sentence_pair(self, at: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        following = self._sentence_of(at) + 1
        is_random = (self.sentences[following] >= ends) | (uniform(stream("is random"), at) < 0.5)
        return np.stack([at, following, is_random], axis=1), self.sentences[following + ~is_random]

    def _with_second_sentences(self, rows: np.ndarray) -> np.ndarray:
        """One sentence on each side. If they are too long, the ends that meet are kept."""
        at, second, is_random = rows.T
        split, random = self.sentences[second], is_random.nonzero()[0]
        second[random] = self._sentence_elsewhere(at[random])
        start = self.sentences[second]
        kept, second_kept = fit_pair(split - at, self.sentences[second + 1] - start, self.budget)
        return np.stack([split - kept, kept, start, second_kept, is_random], axis=1)

    def _sentence_elsewhere(self, at: np.ndarray) -> np.ndarray:
        """A sentence drawn evenly from all the documents but each place's own."""
        documents, own = np.unique(self._document_of(at), return_inverse=True)
        first, end = (self._sentence_of(self.documents[documents + step])[own] for step in (0, 1))
        drawn = below(len(self.sentences) - 1 - (end - first), stream("random sentence"), at)
        return np.where(drawn < first, drawn, drawn + end - first)
