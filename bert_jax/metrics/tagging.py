"""Reads entities off tags as the conlleval script does, and scores them."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_jax.metrics.counts import class_rows, precision_recall_f1

Sentences = Sequence[Sequence[str]]

# Each scheme's letter for a word's place in its entity, as BIOES spells it.
_PLACES = dict(zip("BIMELSUW", "BIIEESSS", strict=True))
_PLACE = f"(?P<place>[{''.join(_PLACES)}])"
_SPELLINGS = [
    re.compile(x, re.IGNORECASE | re.ASCII)
    for x in (f"{_PLACE}[-_](?P<kind>.+)", f"(?P<kind>.+)[-_]{_PLACE}")
]


@functools.lru_cache(maxsize=1 << 14)
def standard_tag(tag: str) -> str | None:
    """The tag in BIOES: "I-per" for "m-per", "i_per" or "per-I". None if it is no such tag, nor O."""
    if tag.upper() in ("O", "B", "I"):
        return tag.upper()
    found = next(filter(None, (spelling.fullmatch(tag) for spelling in _SPELLINGS)), None)
    return f"{_PLACES[found['place'].upper()]}-{found['kind']}" if found else None


def is_entity_scheme(tag_names: Iterable[str]) -> bool:
    """Whether the tags mark spans (IOB1, BIO, BIOES, BILOU, BMES), unlike parts of speech."""
    names = set(map(standard_tag, tag_names)) - {"O"}
    return bool(names) and None not in names


def entity_spans(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(label, first word, one past the last word) of each entity. A stray I- tag begins one."""
    spans: list[tuple[str, int, int]] = []
    open_label = None
    for word, spelled in enumerate(tags):
        tag = standard_tag(spelled) or spelled
        position, label = tag[:1], tag[2:]
        if label == open_label and position in "IE":
            spans[-1] = (label, spans[-1][1], word + 1)
        elif tag != "O":
            spans.append((label, word, word + 1))
        open_label = label if position in "BI" else None
    return spans


def tagging_metrics(gold: Sentences, predicted: Sentences) -> dict[str, float]:
    """Accuracy over words and, for entity tags, precision, recall and F1 over whole entities."""
    pairs = Counter(
        pair for truth, guess in zip(gold, predicted, strict=True) for pair in zip(truth, guess, strict=True)
    )
    right = sum(count for (truth, guess), count in pairs.items() if truth == guess)
    metrics = {"accuracy": right / max(pairs.total(), 1)}
    names = {tag for pair in pairs for tag in pair}
    if is_entity_scheme(names) or names == {"O"}:
        scores = precision_recall_f1(*(counts.total() for counts in _entity_counts(gold, predicted)))
        metrics |= {name: float(score) for name, score in scores.items()}
    return metrics


def entity_details(gold: Sentences, predicted: Sentences) -> dict[str, list[Any]]:
    """The scores of each entity type."""
    counters = _entity_counts(gold, predicted)
    names = sorted(set().union(*counters))
    correct, support, chosen = (np.array([counts[name] for name in names]) for counts in counters)
    return {"classes": class_rows(names, correct, support, chosen)}


def _entity_counts(gold: Sentences, predicted: Sentences) -> list[Counter[str]]:
    """Correct, gold and predicted entities by type."""
    truth, guess = (
        {(*span, sentence) for sentence, tags in enumerate(side) for span in entity_spans(tags)}
        for side in (gold, predicted)
    )
    return [Counter(span[0] for span in spans) for spans in (truth & guess, truth, guess)]
