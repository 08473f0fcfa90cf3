"""Scores of rankings, as trec_eval defines them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.metrics.counts import paired

RETRIEVAL_METRICS = ("ndcg@10", "mrr@10", "recall@100")
RETRIEVAL_DEPTH = 100
_DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def ranking(scores: Mapping[str, float]) -> list[str]:
    """Document ids, best first. Of tied ones, the id that sorts last comes first."""
    return sorted(scores, key=lambda name: (scores[name], name), reverse=True)


def query_scores(ranked: Sequence[str], grades: Mapping[str, float]) -> list[float]:
    """One query's `RETRIEVAL_METRICS`. A grade above 0 is relevant, and is the document's gain."""
    ideal = sorted((grade for grade in grades.values() if grade > 0), reverse=True)
    gains = [max(grades.get(name, 0), 0) for name in ranked[:RETRIEVAL_DEPTH]]
    ranks = np.flatnonzero(gains) + 1
    if not len(ranks):
        return [0.0, 0.0, 0.0]
    found, best = (np.dot(x[:10], _DISCOUNTS[: len(x)]) for x in (gains, ideal))
    return [found / best, 1 / ranks[0] if ranks[0] <= 10 else 0.0, len(ranks) / len(ideal)]


def retrieval_metrics(by_query: ArrayLike) -> dict[str, float]:
    """The means of `query_scores`, [queries, metrics]."""
    return dict(zip(RETRIEVAL_METRICS, np.mean(np.asarray(by_query), axis=0).tolist(), strict=True))


def average_precision(relevant: ArrayLike, scores: ArrayLike) -> float:
    """Over 0/1 labels [n]. Tied scores share the precision at the end of their run."""
    relevant, scores = paired(relevant, scores, np.float64)
    _, levels, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    hits = np.bincount(levels, relevant)
    return float((hits * hits.cumsum() / counts.cumsum()).sum() / max(hits.sum(), 1))
