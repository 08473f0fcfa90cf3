"""Scores of predicted numbers."""

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.metrics.counts import paired


def regression_metrics(gold: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Scores numbers [n]. A correlation with a constant is 0."""
    gold, predicted = paired(gold, predicted, np.float64)
    return correlations(gold, predicted) | {"mse": float(np.mean((gold - predicted) ** 2))}


def correlations(gold: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    gold, predicted = paired(gold, predicted, np.float64)
    return {
        "pearson": _correlation(gold, predicted),
        "spearman": _correlation(_ranks(gold), _ranks(predicted)),
    }


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. NaN has none, so that a diverged model gets no score."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (counts.cumsum() - (counts - 1) / 2)[positions])
