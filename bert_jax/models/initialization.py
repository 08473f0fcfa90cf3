"""A model's first weights."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Backend, Params
from bert_jax.backend.weights import Declared
from bert_jax.config.pieces import broken, call_with, resolve
from bert_jax.config.references import load_reference
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.models.model import Transformer
from bert_jax.models.starts import Weights, matching, neighbours
from bert_jax.tokenization import Template

# Each gives those of the declared weights that it changes.
INITS: dict[str, Callable[..., Weights]] = {
    "normal": lambda weights, spec, rng: {},
    "neighbours": neighbours,
    "matching": matching,
}


def _declared(spec: EncoderSpec, heads: HeadSpec) -> Declared:
    pieces = tuple(map(load_reference, spec.own_pieces.values()))
    return _declared_by(Transformer(spec, heads, Backend(pieces=pieces)))


@functools.cache
def _declared_by(model: Transformer) -> Declared:
    return Declared(lambda key, **options: model.init(key, jnp.zeros((1, 1), jnp.int32), **options))


def param_shapes(model: Transformer) -> dict[str, tuple[int, ...]]:
    return _declared(model.spec, model.heads).shapes


def init_params(
    model: Transformer, seed: int, known: Params | None = None, template: Template | None = None
) -> Params:
    """Weights for `model`: those in `known`, and new ones for the rest. `spec.init` shapes a new encoder."""
    shapes, given = param_shapes(model), flatten_dict(known or {}, sep="/")
    weights = _declared(model.spec, model.heads).draw(seed, but=given) | given
    if not given:
        init = resolve(model.spec.init, INITS)
        changed = call_with(init, weights, model.spec, np.random.default_rng(seed), template=template)
        for name, weight in changed.items():
            if np.shape(weight) != shapes.get(name):
                raise broken(init, f"gave {name} the shape {np.shape(weight)}, not {shapes.get(name)}.")
            weights[name] = np.asarray(weight, np.float32)
    return unflatten_dict({name: weights[name] for name in shapes}, sep="/")
