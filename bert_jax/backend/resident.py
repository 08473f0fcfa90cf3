"""Weights that serve many calls, held as the device multiplies them fastest. The results are the same."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import unfreeze
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Params, Precision
from bert_jax.backend.dense import TRANSPOSED_KERNEL
from bert_jax.backend.hardware import is_cpu
from bert_jax.errors import UserError


class Weights:
    """A loaded model's, which a program may replace or edit.

    The program sees dicts of JAX arrays. Those can't change, so any edit puts another one in a dict.
    """

    def __init__(self, params: Params) -> None:
        self._resident = resident(params)
        self._editable: Params | None = None
        self._seen: tuple[list[Any], Any] = ([], None)  # its leaves and structure, when it was last taken up

    def current(self) -> Params:
        """The weights to compute with: the same object until they change."""
        if self._editable is not None:
            leaves, structure = jax.tree.flatten(self._editable)
            if structure != self._seen[1] or not all(map(operator.is_, leaves, self._seen[0])):
                self._take_up(self._editable)
        return self._resident

    def editable(self) -> Params:
        if self._editable is None:
            with jax.ensure_compile_time_eval():  # the first use may be under the program's jit
                self._editable = jax.device_put(self._resident)
            self._seen = jax.tree.flatten(self._editable)
        return self._editable

    def assign(self, params: Params) -> None:
        if not isinstance(params, Mapping):
            raise UserError(
                f"model.params takes a tree of dicts like its own, not a {type(params).__name__}."
            )
        self._take_up(params if params is self._editable else unfreeze(params))

    def _take_up(self, params: Params) -> None:
        given, own = flatten_dict(params), flatten_dict(self._resident)
        for path in [*own, *given]:
            found, expected = (np.shape(tree[path]) if path in tree else "absent" for tree in (given, own))
            if found != expected:
                raise UserError(
                    f"model.params: {'/'.join(map(str, path))} is {found}, but should be {expected}. "
                    "Give weights with the model's own names and shapes."
                )
        for path, x in given.items():
            if not (isinstance(x, jax.Array) and x.dtype == np.float32):  # a NumPy array could change unseen
                holder = functools.reduce(operator.getitem, path[:-1], params)
                holder[path[-1]] = jnp.asarray(np.array(x, np.float32))
        self._resident = resident(params)
        self._editable, self._seen = params, jax.tree.flatten(params)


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
