"""Attention in cuDNN's kernels, which never store the probabilities."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def fused_attention(query: Array, key: Array, value: Array, visible: Array) -> Array:
    """On bfloat16 [rows, heads, length, head_size], with `visible` [rows, 1, queries, keys]."""
    return _attend(*(x.swapaxes(1, 2) for x in (query, key, value)), visible).swapaxes(1, 2)


def kernel(query: Array, key: Array, value: Array, visible: Array) -> Array:
    return jax.nn.dot_product_attention(query, key, value, mask=visible, implementation="cudnn")


def _by_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, the mapped axis becomes more rows. JAX's own rule fails on a mask that heads share."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def fold(size: int, are_mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
        pairs = zip(arrays, are_mapped, strict=True)
        stacked = (x if mapped else jnp.broadcast_to(x, (size, *x.shape)) for x, mapped in pairs)
        out = wrapped(*(jax.lax.collapse(x, 0, 2) for x in stacked))
        unfolded = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), out)
        return unfolded, jax.tree.map(lambda _: True, out)

    return wrapped


@jax.custom_vjp
def _attend(query: Array, key: Array, value: Array, visible: Array) -> Array:
    return _by_rows(kernel)(query, key, value, visible)


def _with_pullback(query: Array, key: Array, value: Array, visible: Array) -> tuple[Array, Any]:
    return jax.vjp(functools.partial(kernel, visible=visible), query, key, value)


# Both directions hold the same forward call, and the compiler merges the two.
def _forward(*given: Array) -> tuple[Array, tuple[Array, ...]]:
    return _by_rows(lambda *x: _with_pullback(*x)[0])(*given), given


def _backward(given: tuple[Array, ...], gradient: Array) -> tuple[Array | None, ...]:
    return *_by_rows(lambda gradient, *x: _with_pullback(*x)[1](gradient))(gradient, *given), None


_attend.defvjp(_forward, _backward)
