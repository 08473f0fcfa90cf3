"""Weights that serve many calls, held as the device multiplies them fastest. The results are the same."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Params, Precision
from bert_jax.backend.dense import TRANSPOSED_KERNEL
from bert_jax.backend.hardware import is_cpu


def resident(params: Params) -> Params:
    """The same weights in the device's memory. On a CPU they are NumPy views, which `for_matmuls` shares."""
    held = _held(params)
    return _on_kernels(np.transpose, jax.tree.map(np.asarray, held)) if is_cpu() else held


def for_matmuls(params: Params, precision: Precision) -> Params:
    """The encoder's kernels rounded once, not in each matmul, and on a CPU transposed."""
    name = TRANSPOSED_KERNEL if is_cpu() else "kernel"
    return _on_kernels(lambda x: x.astype(precision), _held(params), name)


def _held(params: Params) -> Params:
    return jax.device_put(_on_kernels(lambda x: np.asarray(x).T, params) if is_cpu() else params)


def _on_kernels(change: Callable[[Any], Any], params: Params, name: str = "kernel") -> Params:
    weights = flatten_dict(params)
    for path in [path for path in weights if (path[0], path[-1]) == ("encoder", "kernel")]:
        weights[*path[:-1], name] = change(weights.pop(path))
    return unflatten_dict(weights)
