"""Tasks that need no labels: each sets held-out text against a spoilt copy. No tokenizer changes them."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bert_jax.data.examples import bounds_of, ranges
from bert_jax.data.heldout_text import Document
from bert_jax.data.labelled import TaggedRecord, split_words
from bert_jax.data.labelled.words import cut_word
from bert_jax.data.randomness import stream, uniform
from bert_jax.errors import UserError
from bert_jax.evaluators.likelihood import UNSCORED, Scorer
from bert_jax.evaluators.pairs import preferences
from bert_jax.tasks.base import Scores, item_scores
from bert_jax.tokenization import Encoded, Tokenizer

Item = TypeVar("Item")
Span = tuple[int, int]

_SWAPS, _SWAP_CONTEXT = 6000, 3  # words on each side
_SENTENCES, _SENTENCE_WORDS, _TURNS = 3000, 14, 3
_TAGGED_SENTENCES, _TAGGED_WORDS, _SWAP_SHARE, _MOST_COPIES = 5000, 32, 0.4, 4
_LONGEST = 2000  # characters that are read of a sentence
_FEWEST = 10


class Cloze(NamedTuple):
    """A text with words to predict. Each has a turn, and those of one turn are masked together."""

    text: str
    blanks: list[tuple[int, int, int]]  # start, end, turn


Contrast = tuple[Cloze, Cloze]  # the true text first


def swapped_words(documents: Sequence[Document]) -> list[Contrast]:
    """Two neighbouring words, each predicted from the other and those around them, as written and swapped."""
    sentences = [(x, _words(x)) for x in _sentences(documents, _SWAPS)]
    places = [(x, words, at) for x, words in sentences for at in _swappable(x, words)]
    contrasts = []
    for text, words, at in _spread(places, _SWAPS):
        start, end = words[max(0, at - _SWAP_CONTEXT)][0], words[: at + 2 + _SWAP_CONTEXT][-1][1]
        versions = (text, words[at : at + 2]), _swap(text, words[at], words[at + 1])
        true, spoilt = (
            Cloze(x[start:end], [(a - start, b - start, turn) for turn, (a, b) in enumerate(pair)])
            for x, pair in versions
        )
        contrasts.append((true, spoilt))
    return _enough(contrasts, "neighbouring words to swap")


def next_sentence(documents: Sequence[Document]) -> list[Contrast]:
    """A sentence's opening, predicted after the sentence before it and after one from elsewhere."""
    pairs = _spread([x for document in documents for x in itertools.pairwise(document)], _SENTENCES)
    # Half the text away, so from another document wherever none is that long.
    others = [first for first, _ in pairs[len(pairs) // 2 :] + pairs[: len(pairs) // 2]]
    triples = [(first, second, other) for (first, second), other in zip(pairs, others, strict=True)]
    return _enough(_continuations(triples), "pairs of sentences in one document")


def sentence_order(documents: Sequence[Document]) -> list[Contrast]:
    """A sentence's opening, predicted after the sentence before it and after the one that follows it."""
    triples = [x for document in documents for x in zip(document, document[1:], document[2:], strict=False)]
    return _enough(_continuations(_spread(triples, _SENTENCES)), "runs of three sentences in one document")


CONTRASTS: dict[str, Callable[[Sequence[Document]], list[Contrast]]] = {
    "swapped-words": swapped_words,
    "next-sentence": next_sentence,
    "sentence-order": sentence_order,
}


def tagged_swaps(documents: Sequence[Document]) -> dict[str, list[TaggedRecord]]:
    """For a probe: sentences in which some neighbours are swapped, and each word says whether it moved."""
    sentences = list(dict.fromkeys(_sentences(documents, _TAGGED_SENTENCES)))
    half = len(_enough(sentences, "sentences")) // 2
    # A short text is spoilt in several ways.
    copies = min(_MOST_COPIES, _TAGGED_SENTENCES // len(sentences))
    halves = {"train": sentences[:half], "test": sentences[half:]}
    return {name: _tagged([x for x in part for _ in range(copies)], name) for name, part in halves.items()}


def _tagged(sentences: list[str], name: str) -> list[TaggedRecord]:
    records = []
    for number, text in enumerate(sentences):
        words = _words(text)[:_TAGGED_WORDS]
        tags, draws = ["kept"] * len(words), uniform(stream(f"{name} swaps"), number, np.arange(len(words)))
        for at in _swappable(text, words):
            if draws[at] < _SWAP_SHARE and "moved" not in tags[at - 1 : at + 1]:
                text, words[at : at + 2] = _swap(text, words[at], words[at + 1])
                tags[at : at + 2] = "moved", "moved"
        if "moved" in tags:
            where = f"held-out sentence:{number + 1}"
            records.append(TaggedRecord(text[: words[-1][1]], tuple(words), tuple(tags), where=where))
    return _enough(records, "sentences with words to swap")


def encode_contrasts(contrasts: Sequence[Contrast], tokenizer: Tokenizer) -> tuple[Encoded, np.ndarray]:
    """The texts, true and spoilt by turns, and the turn [tokens] of each token that reaches into a blank."""
    clozes = [cloze for contrast in contrasts for cloze in contrast]
    encoded = tokenizer.encode([cloze.text for cloze in clozes], spans=True, parse_special=False)
    assert encoded.spans is not None
    offsets = bounds_of(np.array([len(cloze.text) + 1 for cloze in clozes]))[:-1]
    starts, ends = (encoded.spans + offsets.repeat(np.diff(encoded.bounds))[:, None]).T
    blanks = np.array([blank for cloze in clozes for blank in cloze.blanks])
    blanks[:, :2] += offsets.repeat([len(cloze.blanks) for cloze in clozes])[:, None]
    # A token of only the space before a word has an empty span at the word's start.
    first = np.maximum.accumulate(np.maximum(ends, starts + 1)).searchsorted(blanks[:, 0], "right")
    counts = np.maximum(starts.searchsorted(blanks[:, 1]) - first, 0)
    turns = np.full(len(starts), UNSCORED)
    turns[ranges(first, counts)] = blanks[:, 2].repeat(counts)
    return encoded, turns


def score_contrasts(scorer: Scorer, encoded: Encoded, turns: np.ndarray) -> Scores:
    totals = scorer.sums(encoded, turns)
    return item_scores(preferences, totals[::2] - totals[1::2])


def _continuations(triples: Sequence[tuple[str, str, str]]) -> list[Contrast]:
    """From the sentence before, the one to predict and a wrong one before it. They join as running text."""
    contrasts = []
    for before, sentence, wrong in triples:
        words = _words(sentence[:_LONGEST])[:_SENTENCE_WORDS]
        endings = [(x[-_LONGEST:], _words(x[-_LONGEST:])) for x in (before, wrong)]
        # Equally many words, so that the length of the context tells nothing.
        count = min(_SENTENCE_WORDS, *(len(spans) for _, spans in endings))
        contexts = [x[spans[-count][0] :] + " " for x, spans in endings if count]
        if words and len(set(contexts)) == 2:
            true, spoilt = (
                Cloze(
                    x + sentence[: words[-1][1]],
                    [(len(x) + a, len(x) + b, number % _TURNS) for number, (a, b) in enumerate(words)],
                )
                for x in contexts
            )
            contrasts.append((true, spoilt))
    return contrasts


def _sentences(documents: Sequence[Document], most: int) -> list[str]:
    return [x[:_LONGEST] for x in _spread([x for document in documents for x in document], most)]


def _words(text: str) -> list[Span]:
    """In a script without spaces, each letter counts as a word."""
    return [part for word in split_words(text) for part in cut_word(text, *word)]


def _swappable(text: str, words: list[Span]) -> list[int]:
    """The places of words that differ from the next. The first stays, as its capital would tell."""
    spelt = [text[start:end].casefold() for start, end in words]
    return [
        at
        for at, (first, second) in enumerate(itertools.pairwise(spelt))
        if at and first != second and first[0].isalpha() and second[0].isalpha()
    ]


def _swap(text: str, first: Span, second: Span) -> tuple[str, list[Span]]:
    """The text with these two words exchanged, and their new spans."""
    (a, b), (c, d) = first, second
    return text[:a] + text[c:d] + text[b:c] + text[a:b] + text[d:], [(a, a + d - c), (d - b + a, d)]


def _spread(items: list[Item], most: int) -> list[Item]:
    """Evenly through the text, and in its order, so that the jackknife keeps neighbours together."""
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _enough(items: list[Item], what: str) -> list[Item]:
    if len(items) < _FEWEST:
        raise UserError(
            f"The held-out text has too few {what} to make a task of ({len(items)}). "
            "Add text, raise data.heldout_fraction, or leave the task out with --tasks."
        )
    return items
