"""Minimal pairs: does the model prefer the good text to the bad one? (BLiMP, arXiv 1912.00582)"""

import collections
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from bert_jax.data.labelled.pairs import MinimalPair
from bert_jax.evaluators.likelihood import Scorer, text_sums
from bert_jax.tasks.base import Scores, item_scores, sigmoid

METRICS = ("accuracy", "probability")


def first_of_each(pairs: Sequence[MinimalPair], most: int | None) -> list[MinimalPair]:
    """At most so many of each paradigm."""
    counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    return [pair for pair in pairs if most is None or next(counts[pair.paradigm]) < most]


def preferences(margins: np.ndarray, floor_margins: np.ndarray | None = None) -> dict[str, float]:
    """From the good texts' log-likelihoods less the bad ones' [pairs]. A tie counts as half."""
    metrics = {"accuracy": _accuracy(margins), "probability": float(sigmoid(margins).mean())}
    return metrics if floor_margins is None else metrics | {"unigram_accuracy": _accuracy(floor_margins)}


def _accuracy(margins: np.ndarray) -> float:
    # The order of a sum's terms moves its last bits.
    return float((np.sign(margins.round(9)).mean() + 1) / 2)


def score_pairs(
    scorer: Scorer, pairs: Sequence[MinimalPair], token_counts: np.ndarray | None, each_piece: bool = False
) -> Scores:
    """`token_counts` [vocab] give the floor: what choosing the text with the commoner tokens scores."""
    texts = [text for pair in pairs for text in (pair.good, pair.bad)]
    encoded = scorer.tokenizer.encode(texts, parse_special=False)
    # Texts of the same tokens are scored once, so that they tie exactly.
    twins: dict[bytes, int] = {}
    tokens = np.split(encoded.ids, encoded.bounds[1:-1])
    firsts = [twins.setdefault(ids.tobytes(), index) for index, ids in enumerate(tokens)]
    distinct, places = np.unique(firsts, return_inverse=True)
    totals = [scorer.score([texts[index] for index in distinct], each_piece).log_likelihood[places]]
    if token_counts is not None:
        frequencies = (token_counts + 1) / (token_counts + 1).sum()
        totals.append(text_sums(np.log(frequencies)[encoded.ids], encoded.bounds))
    margins = [total[::2] - total[1::2] for total in totals]

    members: dict[str, list[int]] = {}
    for index, pair in enumerate(pairs):
        members.setdefault(pair.paradigm, []).append(index)
    paradigms = [
        {"paradigm": name, "pairs": len(chosen)} | preferences(*(x[chosen] for x in margins))
        for name, chosen in members.items()
    ]
    return item_scores(preferences, *margins, details={"paradigms": paradigms} if len(members) > 1 else {})
