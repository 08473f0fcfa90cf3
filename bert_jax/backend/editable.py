"""A loaded model's weights, which a program may replace or edit."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import unfreeze
from flax.traverse_util import flatten_dict

from bert_jax.backend import Params
from bert_jax.backend.resident import resident
from bert_jax.errors import UserError


class Weights:
    """The program sees dicts of JAX arrays. Those can't change, so any edit puts another one in a dict."""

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
