"""Logistic and ridge regression on standardised features. Both are convex, so a fit has no seed.

The penalties are fixed, and grow with the number of features, so that they suit a model of any width.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LOGIT_VARIANCE = 10.0  # of the prior: scikit-learn's C is this over the number of features
_VALUES_AT_ONCE = 1 << 21
_TOLERANCE, _MOST_STEPS, _HISTORY = 1e-6, 1000, 10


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
    rotated, (present, labels, counts) = (
        _decorrelate(x),
        np.unique(y, return_inverse=True, return_counts=True),
    )
    penalty = np.append(np.full(x.shape[1], x.shape[1] / _LOGIT_VARIANCE), 0)  # the bias has none
    penalty *= 2 if len(present) == 2 else 1  # as for one vector of weights, of which each class has half
    # L-BFGS works on weights that are scaled by a guess at the curvature, and needs far fewer steps so.
    scale = 1 / np.sqrt(np.outer(counts / 4, np.append(rotated.variances, 1)) + penalty)
    parts = 1 + len(x) * max(len(present), x.shape[1]) // _VALUES_AT_ONCE
    blocks = jax.device_put(
        [*zip(np.array_split(rotated.x, parts), np.array_split(labels, parts), strict=True)]
    )

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled * scale  # [classes, features + 1]
        loss, gradient = (penalty * weights**2).sum() / 2, penalty * weights
        for losses, part in jax.device_get([_cross_entropy(weights.astype(np.float32), *x) for x in blocks]):
            loss, gradient = loss + losses.sum(dtype=np.float64), gradient + part
        return loss, gradient * scale

    start = np.zeros(scale.shape)
    start[:, -1] = np.log(counts / counts.mean())
    weights = np.zeros((classes, scale.shape[1]))
    weights[:, -1] = -1e4
    weights[present] = _minimize(loss_and_gradient, start / scale) * scale
    return rotated.head(weights[:, :-1].T, weights[:, -1])


@jax.jit
def _cross_entropy(weights: Array, x: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's, and the gradient of their sum."""
    logits = jnp.matmul(weights[:, :-1], x.T, precision="highest") + weights[:, -1:]  # [classes, rows]
    totals, is_gold = jax.nn.logsumexp(logits, 0), jnp.arange(len(weights))[:, None] == labels
    errors = jnp.exp(logits - totals) - is_gold
    gradient = jnp.column_stack([jnp.matmul(errors, x, precision="highest"), errors.sum(1)])
    return totals - (logits * is_gold).sum(0), gradient


def _minimize(function: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray) -> np.ndarray:
    """L-BFGS with backtracking, for a convex function. SciPy's has threads that fight with JAX's."""
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)
    loss, gradient = function(x)
    for _ in range(_MOST_STEPS):
        direction, shares = -gradient, []
        for step, change, curvature in reversed(history):
            shares.append((step * direction).sum() / curvature)
            direction = direction - shares[-1] * change
        if history:
            direction = direction * history[-1][2] / np.square(history[-1][1]).sum()
        for step, change, curvature in history:
            direction = direction + (shares.pop() - (change * direction).sum() / curvature) * step
        if -(gradient * direction).sum() <= _TOLERANCE * loss:
            break
        for step in (direction / 2**halvings for halvings in range(20)):
            new_loss, new_gradient = function(x + step)
            if new_loss <= loss + 1e-4 * (gradient * step).sum():
                break
        else:
            break  # rounding hides any further gain
        if (curvature := (step * (new_gradient - gradient)).sum()) > 0:
            history.append((step, new_gradient - gradient, curvature))
        x, loss, gradient = x + step, new_loss, new_gradient
    return x
