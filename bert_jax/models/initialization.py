"""A model's first weights."""

import functools
from collections.abc import Callable, Container

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Backend, Params
from bert_jax.backend.weights import Declared
from bert_jax.config.pieces import broken, resolve
from bert_jax.config.references import load_reference
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.models.model import Transformer

Weights = dict[str, np.ndarray]  # by names like "encoder/layer_0/qkv/kernel"
_ROTARY_PAIRS, _BIAS_LENGTH, _GAIN = 4, 5.0, 0.85


def neighbours(weights: Weights, spec: EncoderSpec, rng: np.random.Generator) -> Weights:
    """The first block's heads start by looking at the tokens at +1, -1, +2, -2 …, and pass on what they see.

    A small model otherwise spends most of a short run learning that, at a moment that depends on the seed.
    A query and a key bias agree where the rotary angle between their tokens undoes the one between them.
    """
    if init_caveats(spec, weights):
        return {}
    width, half = spec.hidden_size, spec.head_size // 2
    pairs = np.arange(min(_ROTARY_PAIRS, half))  # the fastest ones
    offsets = np.resize([-1, -2, -3] if spec.causal else [1, -1, 2, -2, 3, -3], spec.num_heads)
    theta = spec.local_rope_theta if spec.window(0) else spec.rope_theta
    angles = -offsets[:, None] * theta ** (-pairs / half)
    bias = np.zeros((3, spec.num_heads, 2, half))
    bias[0, :, 0, : len(pairs)] = _BIAS_LENGTH
    bias[1, :, :, : len(pairs)] = _BIAS_LENGTH * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    value, out = (_GAIN * np.linalg.qr(rng.standard_normal((width, width)))[0] for _ in range(2))
    block = "encoder/layer_0/"
    return {
        f"{block}qkv/bias": bias.ravel(),
        f"{block}qkv/kernel": np.concatenate([weights[f"{block}qkv/kernel"][:, : 2 * width], value], axis=1),
        f"{block}attention_out/kernel": out,
    }


def init_caveats(spec: EncoderSpec, weights: Container[str]) -> list[str]:
    can = spec.positions == "rotary" and "encoder/layer_0/qkv/bias" in weights
    if spec.init != "neighbours" or can:
        return []
    return [
        "Without rotary positions and attention biases, model.init=neighbours does nothing, and a short run "
        "learns much more slowly. To compare with such a model, set model.init=normal for all arms."
    ]


# Each gives those of the declared weights that it changes.
INITS: dict[str, Callable[[Weights, EncoderSpec, np.random.Generator], Weights]] = {
    "normal": lambda weights, spec, rng: {},
    "neighbours": neighbours,
}


def _declared(spec: EncoderSpec, heads: HeadSpec) -> Declared:
    pieces = tuple(map(load_reference, spec.own_pieces.values()))
    return _declared_by(Transformer(spec, heads, Backend(pieces=pieces)))


@functools.cache
def _declared_by(model: Transformer) -> Declared:
    return Declared(lambda key, **options: model.init(key, jnp.zeros((1, 1), jnp.int32), **options))


def param_shapes(model: Transformer) -> dict[str, tuple[int, ...]]:
    return _declared(model.spec, model.heads).shapes


def init_params(model: Transformer, seed: int, known: Params | None = None) -> Params:
    """Weights for `model`: those in `known`, and new ones for the rest. `spec.init` shapes a new encoder."""
    shapes, given = param_shapes(model), flatten_dict(known or {}, sep="/")
    weights = _declared(model.spec, model.heads).draw(seed, but=given) | given
    if not given:
        init = resolve(model.spec.init, INITS)
        for name, weight in init(weights, model.spec, np.random.default_rng(seed)).items():
            if np.shape(weight) != shapes.get(name):
                raise broken(init, f"gave {name} the shape {np.shape(weight)}, not {shapes.get(name)}.")
            weights[name] = np.asarray(weight, np.float32)
    return unflatten_dict({name: weights[name] for name in shapes}, sep="/")
