"""The losses of a bi-encoder. Each couples all of a step's vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from bert_jax.backend.matmul import matmul
from bert_jax.models.pooling import unit_length

ANCHOR, POSITIVE, NEGATIVE = 1, 2, 3
# The columns of an example's labels. The model reads the first: see `Transformer.packed`.
SKIPPED, ROLE, TEXT, OWN_ANCHOR, MATCHES = range(5)
SCORE = 1
_ROWS_AT_ONCE = 512
_HIDDEN = -1e30


@dataclass(frozen=True)
class InBatchNegatives:
    """Each anchor picks its positive, the example after it, among all positives and negatives of the step.

    Equal texts have equal numbers in the labels. A copy of the anchor, or of any text that is known to match
    it, is no negative.
    """

    temperature: float

    def __call__(self, vectors: Array, labels: Array, real: Array) -> Array:
        vectors, roles, texts = unit_length(vectors), labels[:, ROLE] * real, labels[:, TEXT]
        count = (roles == ANCHOR).sum()
        [anchors] = jnp.nonzero(roles == ANCHOR, size=len(roles) // 2)

        def losses(rows: Array) -> Array:
            scores = matmul("ah,ch->ac", vectors[rows], vectors) / self.temperature
            own = texts[rows, None]
            matching = (texts == own) | ((labels[:, OWN_ANCHOR] == own) & (roles == POSITIVE))
            matching |= (labels[rows, MATCHES:, None] == texts).any(1)
            right = jnp.arange(len(roles)) == rows[:, None] + 1
            rivals = jnp.where(right | ((roles > ANCHOR) & ~matching), scores, _HIDDEN)
            return jax.nn.logsumexp(rivals, axis=1) - (scores * right).sum(1)

        return jnp.where(jnp.arange(len(anchors)) < count, _in_blocks(losses, anchors), 0).sum() / count


@dataclass(frozen=True)
class ScoreOrder:
    """CoSENT: of any two pairs, the one with the higher score should have the higher cosine."""

    temperature: float

    def __call__(self, vectors: Array, labels: Array, real: Array) -> Array:
        end = len(vectors) // 2 * 2
        vectors, scores, real = unit_length(vectors), labels[:end:2, SCORE], real[:end:2]
        cosines = (vectors[:end:2] * vectors[1:end:2]).sum(1) / self.temperature

        def excess(rows: Array) -> Array:
            below = (scores[rows, None] < scores) & real[rows, None] & real
            return jax.nn.logsumexp(jnp.where(below, cosines[rows, None] - cosines, _HIDDEN), axis=1)

        return jax.nn.logsumexp(jnp.append(_in_blocks(excess, jnp.arange(len(scores))), 0.0))


def _in_blocks(function: Callable[[Array], Array], rows: Array) -> Array:
    """`function(rows)`, [n] -> [n], without ever holding all n rows of its matrix."""
    if len(rows) <= _ROWS_AT_ONCE:
        return function(rows)
    blocks = jnp.pad(rows, (0, -len(rows) % _ROWS_AT_ONCE)).reshape(-1, _ROWS_AT_ONCE)
    return jax.lax.map(jax.checkpoint(function), blocks).ravel()[: len(rows)]
