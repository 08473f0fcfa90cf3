"""A tag for each word, read from its first token: entities, parts of speech, personal data."""

import bisect
import functools
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bert_jax import metrics
from bert_jax.data.examples import NO_TARGET, Slices, assemble, bounds_of, ranges
from bert_jax.data.labelled import TaggedRecord, read_tagged, split_words
from bert_jax.data.labelled.tagged import bio_tags
from bert_jax.data.packing import Slots
from bert_jax.errors import UserError, unknown
from bert_jax.metrics.tagging import standard_tag
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores, softmax
from bert_jax.tasks.objective import target_class_loss
from bert_jax.tasks.reading import Read, Span, read, reading_for
from bert_jax.tasks.windows import cover
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)

MOST_TAGS = 5000
_MOST_UNKNOWN_SHARE = 0.02  # of the tagged words; more means a wrong column or model, not a rare tag


class _Words(NamedTuple):
    spans: list[list[Span]]  # in each record's text. Words that share a token are one.
    has_token: np.ndarray  # bool [words]: which the tokenizer keeps, and so have an output
    starts: list[list[int]]  # in each record's text, of its words before any were joined


class Tagging(Task):
    name = "tag"
    classifier = "token"
    input_shape = "words"
    loss = staticmethod(target_class_loss)
    read = staticmethod(read_tagged)

    @property
    def headline(self) -> str:
        return "f1" if self._tags_entities else "accuracy"

    @functools.cached_property
    def _tags_entities(self) -> bool:
        """Bare names beside O (O, PER, LOC) are entities too, but not marks or single letters."""
        bare = {tag.upper() for tag in self.labels if len(tag) < 2} == {"O"}
        return bare or metrics.is_entity_scheme(self.labels)

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        tags = {tag for record in records for tag in record.tags}
        if len(tags) < 2:
            raise UserError(
                f"{records[0].where}: all words have the same tag. Name the tags' column with --label."
            )
        if len(tags) > MOST_TAGS:
            raise UserError(
                f"{records[0].where}: a tagger takes up to {MOST_TAGS:,} different tags, not {len(tags):,}. "
                "Name the tags' column with --label."
            )
        if metrics.is_entity_scheme(tags):
            tags |= {"O", *(prefix + tag[2:] for tag in tags - {"O"} for prefix in ("B-", "I-"))}
        task = cls(tokenizer, tuple(sorted(tags, key=lambda tag: (tag != "O", tag))))
        reading = reading_for(records, task._tags_entities)
        return replace(task, settings=settings | ({} if reading == "text" else {"reading": reading}))

    def check_labels(self, records: Records) -> None:
        # A published tagger may use another scheme for the same kinds of entity.
        kind = (lambda tag: _prefixed(tag)[2:].casefold()) if self._tags_entities else str
        known = set(map(kind, self.labels))
        tagged = [(tag, record.where) for record in records for tag in record.tags if tag not in ("O", "o")]
        strange = {tag for tag in {tag for tag, _ in tagged} if kind(tag) not in known}
        if found := [(tag, where) for tag, where in tagged if tag in strange]:
            message = f"{found[0][1]}: {unknown('tag', found[0][0], self.labels)}"
            if len(found) > _MOST_UNKNOWN_SHARE * len(tagged):
                raise UserError(message)
            logger.warning(f"{message} Words with tags that the model lacks count as errors: {len(found)}.")

    def encode(self, records: Records, training: bool = False) -> Features:
        for record in records:
            if getattr(record, "pair", None) is not None:
                raise UserError(f"{record.where}: a tagger takes single texts. Give one (--pair none).")
        reading, entities = self.settings.get("reading", "text"), self._tags_entities
        texts = [read(record, reading, entities, self.tokenizer) for record in records]
        encoded = self.tokenizer.encode([each.text for each in texts], spans=True)
        assert encoded.spans is not None
        lengths = np.diff(encoded.bounds)
        # Characters are counted through all the texts, with a gap after each.
        offsets = bounds_of(np.array([len(each.text) + 1 for each in texts]))[:-1]
        spans = encoded.spans + np.repeat(offsets, lengths)[:, None]
        if self.tokenizer.kind == "bpe":  # unlike a space, a line break is no part of the word after it
            whole = "".join(each.text + " " for each in texts)
            spans[
                [at for at in np.flatnonzero(spans[:, 0] == spans[:, 1]) if whole[spans[at, 0] - 1] != " "]
            ] -= 1

        places = _places(texts, offsets, (each.words for each in texts))
        first, has_token, joined = _first_tokens(spans, places)
        alignment = _Words(
            _join(texts, joined), has_token[~joined], [[start for start, _ in x.words] for x in texts]
        )
        tags = np.full(len(encoded.ids), NO_TARGET, np.int32)
        if training:
            self._write_tags(tags, records, texts, offsets, spans)
        else:
            tags[first[has_token]] = 0

        template = self.tokenizer.template
        windows = cover(lengths, self.budget(pairs=False), self.settings)
        text_starts = encoded.bounds[windows.text]
        examples = assemble(template, Slices(encoded.ids, text_starts + windows.start, windows.length))
        targets = np.full(len(examples.tokens), NO_TARGET, np.int32)
        own_places = examples.bounds[:-1] + len(template.prefix) + windows.own_start - windows.start
        targets[ranges(own_places, windows.own_end - windows.own_start)] = tags
        return Features(replace(examples, targets=targets), windows.text_bounds, alignment=alignment)

    def _write_tags(
        self, tags: np.ndarray, records: Records, texts: list[Read], offsets: np.ndarray, spans: np.ndarray
    ) -> None:
        ids, parts, gold = {tag: index for index, tag in enumerate(self.labels)}, [], []
        for record, text in zip(records, texts, strict=True):
            # Raw text is split at "U.S."'s dots too, so the model must learn that the entity goes on.
            cuts = [start for start, _ in (*text.words, *split_words(record.text))]
            own, own_tags = _cut(record, cuts)
            parts.append(own)
            gold += [ids.get(tag, NO_TARGET) for tag in own_tags]
        first, has_token, _ = _first_tokens(spans, _places(texts, offsets, parts))
        tags[first[has_token]] = np.array(gold, np.int32)[has_token]

    def _decode(self, words: _Words, logits: Slots) -> list[tuple[list[str], np.ndarray]]:
        """Each record's tags and their probabilities. A word that the tokenizer drops is outside."""
        names = list(map(_prefixed, self.labels)) if self._tags_entities else self.labels
        ids = np.full(len(words.has_token), names.index("O") if "O" in names else 0)
        scores = np.zeros(len(words.has_token))
        ids[words.has_token] = logits.targets.argmax(-1)
        blocks = np.array_split(logits.targets, logits.targets.size // 2**20 + 1)  # softmax makes copies
        scores[words.has_token] = np.concatenate([softmax(block).max(-1) for block in blocks])
        cuts = np.cumsum([len(spans) for spans in words.spans])[:-1]
        parts = zip(np.split(ids, cuts), np.split(scores, cuts), strict=True)
        return [([names[index] for index in tags], chances) for tags, chances in parts]

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        find = metrics.entity_spans if self._tags_entities else _single_words
        decoded, predictions = self._decode(features.alignment, logits), []
        for record, spans, (tags, scores) in zip(records, features.alignment.spans, decoded, strict=True):
            entities = []
            for label, first, last in find(tags):
                start, end = spans[first][0], spans[last - 1][1]
                entity = {"text": record.text[start:end], "label": label, "start": start, "end": end}
                entities.append(entity | {"score": float(scores[first:last].mean())})
            predictions.append({"entities": entities})
        return predictions

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        gold, predicted = [], []
        kinds = {_prefixed(tag)[2:] for tag in self.labels}
        found = self.predict(records, features, logits, 1)
        for record, cuts, prediction in zip(records, features.alignment.starts, found, strict=True):
            # Both sides are put on the same words, so an entity is right only if its characters are.
            words, tags = _cut(record, cuts)
            gold.append(_as_bio(tags, kinds) if self._tags_entities else tags)
            predicted.append(self._on_words(prediction["entities"], [start for start, _ in words]))
        details = metrics.entity_details(gold, predicted) if self._tags_entities else {}
        return item_scores(_tag_metrics, gold, predicted, details=details)

    def _on_words(self, entities: list[Prediction], starts: list[int]) -> Sequence[str]:
        """The tags that these entities give to the words at `starts`."""
        tags = ["O"] * len(starts)
        for entity in entities:
            first, label = bisect.bisect_left(starts, entity["start"]), entity["label"]
            count = max(bisect.bisect_left(starts, entity["end"]) - first, 1)
            spelled = bio_tags([(label, 0, count)], count) if self._tags_entities else [label] * count
            tags[first : first + count] = spelled
        return tags


def _tag_metrics(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, float]:
    counts = Counter(tag for tags in gold for tag in tags)
    majority = {"majority_accuracy": max(counts.values(), default=0) / max(counts.total(), 1)}
    return metrics.tagging_metrics(gold, predicted) | majority


@functools.lru_cache(maxsize=1024)
def _prefixed(tag: str) -> str:
    """A bare name, such as PER, says that the word is inside an entity."""
    return standard_tag(tag) or f"I-{tag}"


def _as_bio(tags: Sequence[str], kinds: set[str]) -> tuple[str, ...]:
    """With each entity's kind in the case that it has among the model's `kinds`."""

    def own(kind: str) -> str:
        alike = (each for each in kinds if each.casefold() == kind.casefold())
        return kind if kind in kinds else min(alike, default=kind)

    spans = metrics.entity_spans(list(map(_prefixed, tags)))
    return bio_tags([(own(kind), first, end) for kind, first, end in spans], len(tags))


def _single_words(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    return [(tag, word, word + 1) for word, tag in enumerate(tags) if tag != "O"]


def _cut(record: TaggedRecord, cuts: Iterable[int]) -> tuple[list[Span], Sequence[str]]:
    """The record's words and tags, once they are also cut before these characters."""
    inner = sorted(set(cuts).difference(start for start, _ in record.spans))
    if not inner:
        return list(record.spans), record.tags
    words: list[Span] = []
    tags: list[str] = []
    for (start, end), tag in zip(record.spans, record.tags, strict=True):
        own = inner[bisect.bisect(inner, start) : bisect.bisect_left(inner, end)]
        words += zip([start, *own], [*own, end], strict=True)
        tags += [tag] + ["I" + tag[1:] if tag[:2] in ("B", "B-") else tag] * len(own)
    return words, tags


def _places(texts: list[Read], offsets: np.ndarray, parts: Iterable[list[Span]]) -> np.ndarray:
    """[parts, 2]: where these words, or parts of words, of each record are in the tokenizer's texts."""
    places: list[int] = []
    for text, offset, spans in zip(texts, offsets.tolist(), parts, strict=True):
        word, last = 0, len(text.words) - 1
        for start, end in spans:
            while word < last and text.words[word + 1][0] <= start:
                word += 1
            shift = offset + text.starts[word] - text.words[word][0]
            places += start + shift, end + shift
    return np.array(places, np.int64).reshape(-1, 2)


def _first_tokens(spans: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `words` [words, 2]: its first of the tokens `spans` [tokens, 2], whether that is its own,
    and whether it began in an earlier word.
    """
    starts, ends = words.T
    # A token of only the space before a word has an empty span at the word's start, and belongs to it.
    reach = np.maximum.accumulate(np.maximum(spans[:, 1], spans[:, 0] + 1))
    first = np.asarray(np.searchsorted(reach, starts, "right"))
    token_starts = np.append(spans[:, 0], np.iinfo(np.int64).max)[first]
    joined = token_starts < np.append(0, ends[:-1])
    return first, (token_starts < ends) & ~joined, joined


def _join(texts: list[Read], joined: np.ndarray) -> list[list[Span]]:
    """Each text's words, where each that is `joined` [words] has become the end of the one before it."""
    flags, found = iter(joined.tolist()), []
    for text in texts:
        words: list[Span] = []
        for start, end in text.words:
            words.append((words.pop()[0] if next(flags) else start, end))
        found.append(words)
    return found
