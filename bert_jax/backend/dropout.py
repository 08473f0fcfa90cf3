"""Dropout whose bits are a hash of where they fall, so that packing and devices don't change them."""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bert_jax.backend import Backend


def computed_once(x: Array, backend: Backend) -> Array:
    """x itself. Otherwise the compiler would compute it again for each element that it is broadcast to."""
    # A CPU's compiler looks through barriers, but never repeats a division.
    return jax.lax.div(x, jnp.clip(x, 1, 1)) if backend.cpu else jax.lax.optimization_barrier(x)


def fold_in(backend: Backend, key: Array | None, *indices: Array) -> Array | None:
    """A uint32 key for each combination of `indices`, which broadcast against each other."""
    if key is None:
        return None
    for index in indices:
        key = _mix(key + _mix(index.astype(jnp.uint32) + np.uint32(0x9E3779B9)))
    return computed_once(key, backend)


def _mix(x: Array) -> Array:
    """Scrambles uint32 values, one to one (the finaliser of MurmurHash3)."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def site_keys(site: str, count: int) -> np.ndarray:
    """uint32 [count] constants that tell one place in the model, and its features, from all others."""
    return np.random.SeedSequence(zlib.crc32(site.encode())).generate_state(count)


def dropout(x: Array, rate: float, keys: Array | None, site: str) -> Array:
    """On x [..., features], from uint32 `keys` [...]. None switches it off."""
    if keys is None or rate == 0:
        return x
    return drop(x, rate, keys[..., None] ^ site_keys(site, x.shape[-1]))


def drop(x: Array, rate: float, keys: Array) -> Array:
    return jnp.where(survives(rate, keys), x * np.float32(1 / (1 - rate)), 0)


def survives(rate: float, keys: Array) -> Array:
    """Which elements dropout keeps, from a key for each that is the XOR of two random keys."""
    # One round hides the XOR's structure; a counter-based generator would cost a quarter of a small step.
    keys = keys * np.uint32(0x85EBCA6B)
    keys = (keys ^ (keys >> 15)) * np.uint32(0xC2B2AE35)
    return keys >= np.uint32(rate * 2**32)
