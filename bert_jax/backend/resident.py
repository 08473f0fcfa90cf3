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
    if not is_cpu():
        return jax.device_put(params)
    transposed = jax.device_put(_on_kernels(lambda x: np.asarray(x).T, params))
    return _on_kernels(np.transpose, jax.tree.map(np.asarray, transposed))


def for_matmuls(params: Params, precision: Precision) -> Params:
    """The encoder's kernels rounded once, not in each matmul, and on a CPU transposed."""
    if not is_cpu():
        return _on_kernels(lambda x: x.astype(precision), jax.device_put(params))
    transposed = jax.device_put(_on_kernels(lambda x: np.asarray(x).T, params))
    return _on_kernels(lambda x: x.astype(precision), transposed, TRANSPOSED_KERNEL)


def _on_kernels(change: Callable[[Any], Any], params: Params, name: str = "kernel") -> Params:
    return unflatten_dict(
        dict(
            ((*path[:-1], name), change(x)) if (path[0], path[-1]) == ("encoder", "kernel") else (path, x)
            for path, x in flatten_dict(params).items()
        )
    )
