"""Initial weights, as the modules declare them. Each depends on the seed and on its name alone."""

import functools
import zlib
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jax import Array

from bert_jax.errors import UserError

_truncated_normal = functools.cache(nn.initializers.truncated_normal)


@jax.tree_util.register_static
class _Std(float):
    pass


def normal_param(module: nn.Module, name: str, std: float, shape: tuple[int, ...]) -> Array:
    """A truncated normal parameter that `Declared` draws on the host, which spares a long compilation."""
    weight = module.param(name, _truncated_normal(std), shape)
    if module.is_initializing():
        module.sow("intermediates", name, _Std(std), reduce_fn=lambda _, new: new)
    return weight


class Declared:
    """The parameters that `init(key, mutable=True)` makes, under names like "encoder/layer_0/qkv/kernel"."""

    def __init__(self, init: Callable[..., Any]) -> None:
        def others(seed: Array) -> dict[str, Array]:
            variables = nn.unbox(init(jax.random.key(seed), mutable=True))
            if state := variables.keys() - {"params", "intermediates"}:
                raise UserError(f"A module keeps {min(state)}, but only params are trained and saved.")
            weights, sown = (flatten_dict(variables.get(x, {}), sep="/") for x in ("params", "intermediates"))
            self.shapes: dict[str, tuple[int, ...]] = {name: x.shape for name, x in weights.items()}
            self._stds = {name: std for name, std in sown.items() if isinstance(std, _Std)}
            return {name: x for name, x in weights.items() if name not in self._stds}

        self._others = jax.jit(others)
        self._others.eval_shape(np.uint32(0))

    def draw(self, seed: int, but: Collection[str] = ()) -> dict[str, np.ndarray]:
        names = [name for name in self.shapes if name not in but]
        others = self._others(np.uint32(seed % 2**32)) if set(names) - self._stds.keys() else {}
        return {
            name: np.array(others[name]) if name in others else self._normal(name, seed) for name in names
        }

    def _normal(self, name: str, seed: int) -> np.ndarray:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        weight = random.standard_normal(self.shapes[name], np.float32)
        while (outside := np.abs(weight) > 2).any():
            weight[outside] = random.standard_normal(outside.sum(), np.float32)
        return weight * np.float32(self._stds[name])
