"""Logistic and ridge regression on standardised features. Both are convex, so a fit has no seed.

The penalties are fixed, and grow with the number of features, so that they suit a model of any width.
"""

from typing import NamedTuple

import numpy as np

_LOGIT_VARIANCE = 10.0  # of the prior: scikit-learn's C is this over the number of features
_VALUES_AT_ONCE = 1 << 19
_TOLERANCE, _MOST_STEPS = 1e-6, 1000


class Linear(NamedTuple):
    kernel: np.ndarray  # [features, outputs]
    bias: np.ndarray  # [outputs]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.kernel.astype(np.float32) + self.bias.astype(np.float32)


class _Decorrelated(NamedTuple):
    """Standardised features, rotated onto their principal axes. That leaves an L2 penalty as it is."""

    x: np.ndarray  # float32 [rows, features]
    variances: np.ndarray  # [features]
    back: Linear  # from the given features to these

    def head(self, kernel: np.ndarray, bias: np.ndarray) -> Linear:
        return Linear(self.back.kernel @ kernel, self.back.bias @ kernel + bias)


def _decorrelate(x: np.ndarray) -> _Decorrelated:
    mean = x.mean(0, np.float64)
    centred = x - mean.astype(np.float32)
    covariance = (centred.T @ centred).astype(np.float64) / len(x)
    deviations = np.sqrt(covariance.diagonal())
    scale = np.where(deviations > 1e-6 * np.abs(mean), deviations, 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kernel = axes / scale[:, None]
    return _Decorrelated(
        centred @ kernel.astype(np.float32), variances.clip(0), Linear(kernel, -mean @ kernel)
    )


def fit_ridge(x: np.ndarray, y: np.ndarray) -> Linear:
    """From [rows, features] and [rows]. scikit-learn's alpha is the number of features."""
    rotated = _decorrelate(x)
    kernel = (y - y.mean()).astype(np.float32) @ rotated.x / (len(x) * rotated.variances + x.shape[1])
    return rotated.head(kernel[:, None], y.mean(keepdims=True))


def fit_logistic(x: np.ndarray, y: np.ndarray, classes: int) -> Linear:
    """From [rows, features] and class ids [rows]. A class that `y` lacks is never predicted."""
    from scipy.optimize import minimize

    rotated, (present, labels, counts) = (
        _decorrelate(x),
        np.unique(y, return_inverse=True, return_counts=True),
    )
    penalty = np.append(np.full(x.shape[1], x.shape[1] / _LOGIT_VARIANCE), 0)  # the bias has none
    penalty *= 2 if len(present) == 2 else 1  # as for one vector of weights, of which each class has half
    # L-BFGS works on weights that are scaled by a guess at the curvature, and needs far fewer steps so.
    scale = 1 / np.sqrt(np.outer(counts / 4, np.append(rotated.variances, 1)) + penalty)
    size = max(256, _VALUES_AT_ONCE // max(len(present), x.shape[1]))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(scale.shape) * scale  # [classes, features + 1]
        loss, gradient = (penalty * weights**2).sum() / 2, penalty * weights
        kernel, bias = weights[:, :-1].astype(np.float32), weights[:, -1:].astype(np.float32)
        for first in range(0, len(x), size):
            rows, gold = rotated.x[first : first + size], labels[first : first + size]
            logits, at_gold = kernel @ rows.T + bias, (gold, np.arange(len(gold)))
            logits -= logits.max(0)
            errors = np.exp(logits.clip(-50))  # smaller numbers are slow to multiply
            totals = errors.sum(0)
            loss += (np.log(totals) - logits[at_gold]).sum(dtype=np.float64)
            errors /= totals
            errors[at_gold] -= 1
            gradient[:, :-1] += errors @ rows
            gradient[:, -1] += errors.sum(1)
        return loss, (gradient * scale).ravel()

    start = np.zeros(scale.shape)
    start[:, -1] = np.log(counts / counts.mean())
    options = {"ftol": _TOLERANCE, "maxiter": _MOST_STEPS}
    found = minimize(loss_and_gradient, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=options)
    weights = np.zeros((classes, scale.shape[1]))
    weights[:, -1] = -1e4
    weights[present] = found.x.reshape(scale.shape) * scale
    return rotated.head(weights[:, :-1].T, weights[:, -1])
