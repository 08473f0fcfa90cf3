"""Keeps an accelerator's activations in bfloat16, where its compiler would store float32 copies."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

_Saved = tuple[Array, Array, Array, Array]


def widened(x: Array) -> Array:
    """In float32. The barrier makes the gradient of a bfloat16 x be stored as that too."""
    return (jax.lax.optimization_barrier(x) if x.dtype == jnp.bfloat16 else x).astype(jnp.float32)


class NarrowLayerNorm(nn.Module):
    """`nn.LayerNorm` from [tokens, hidden] to the same in bfloat16. The statistics are float32."""

    epsilon: float
    use_bias: bool
    rounds_input: bool  # which halves what is kept for the gradient, unless the input is kept anyway

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:]) if self.use_bias else 0 * scale
        return _normalize(self.epsilon, x.astype(jnp.bfloat16) if self.rounds_input else x, scale, bias)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalize(epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    return _forward(epsilon, x, scale, bias)[0]


def _forward(epsilon: float, x: Array, scale: Array, bias: Array) -> tuple[Array, _Saved]:
    # Both sums come from one pass. The barriers stop the compiler from keeping anything but x and these.
    wide = x.astype(jnp.float32)
    mean = wide.mean(-1, keepdims=True)
    factor = jax.lax.rsqrt(jnp.maximum((wide * wide).mean(-1, keepdims=True) - mean * mean, 0) + epsilon)
    x, mean, factor = jax.lax.optimization_barrier((x, mean, factor))
    normed = (x.astype(jnp.float32) - mean) * factor
    return (normed * scale + bias).astype(jnp.bfloat16), (x, mean, factor, scale)


def _backward(epsilon: float, saved: _Saved, gradient: Array) -> tuple[Array, Array, Array]:
    (x, mean, factor, scale), gradient = jax.lax.optimization_barrier((saved, gradient))
    normed, gradient = (x.astype(jnp.float32) - mean) * factor, gradient.astype(jnp.float32)
    scaled = gradient * scale
    centred = scaled - scaled.mean(-1, keepdims=True) - normed * (scaled * normed).mean(-1, keepdims=True)
    return (centred * factor).astype(x.dtype), (gradient * normed).sum(0), gradient.sum(0)


_normalize.defvjp(_forward, _backward)
