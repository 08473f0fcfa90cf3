"""Cross-entropy, with a gradient that takes one pass over the vocabulary."""

import jax
import jax.numpy as jnp
from jax import Array

_Saved = tuple[Array, Array, Array]


@jax.custom_vjp
def cross_entropy(logits: Array, labels: Array) -> Array:
    """[n, classes] and int [n] -> [n]."""
    return _forward(logits, labels)[0]


def _forward(logits: Array, labels: Array) -> tuple[Array, _Saved]:
    total = jax.nn.logsumexp(logits, axis=-1)
    return total - jnp.take_along_axis(logits, labels[:, None], axis=-1)[:, 0], (logits, total, labels)


def _backward(saved: _Saved, gradient: Array) -> tuple[Array, None]:
    # Automatic differentiation would scatter into zeros and add.
    logits, total, labels = saved
    errors = jnp.exp(logits - total[:, None]) - jax.nn.one_hot(labels, logits.shape[-1])
    return errors * gradient[:, None], None


cross_entropy.defvjp(_forward, _backward)
