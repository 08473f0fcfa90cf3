"""Optimisers: functions from a learning rate to an optax transformation."""

import fnmatch
import math
from dataclasses import dataclass, fields
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Params
from bert_jax.config.pieces import call_with, resolve
from bert_jax.config.sections import Numbers, TrainConfig
from bert_jax.errors import UserError


@dataclass(frozen=True)
class Optimizer:
    """The part of `TrainConfig` that is compiled into the step. The rate is an argument of the step."""

    optimizer: Any  # the function itself, so that an edit of a user's own compiles a new step
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    clip_norm: float
    rate_scales: Numbers
    decay_scales: Numbers

    @classmethod
    def of(cls, config: TrainConfig) -> Self:
        settings = {each.name: getattr(config, each.name) for each in fields(cls)}
        return cls(**settings | {"optimizer": resolve(config.optimizer, OPTIMIZERS)})

    def at(self, learning_rate: Any) -> optax.GradientTransformation:
        return optax.chain(
            optax.stateless(self._clip) if self.clip_norm else optax.identity(),
            call_with(self.optimizer, learning_rate, settings=self),
            optax.stateless(lambda updates, _: _scaled(updates, self.rate_scales, "train.rate_scales")),
        )

    def decay(self, params: Params) -> Params:
        """Decoupled weight decay, before the rate. Only matrices decay: norms and biases are vectors."""
        decay = jax.tree.map(lambda x: self.weight_decay * x if x.ndim > 1 else 0.0, params)
        return _scaled(decay, self.decay_scales, "train.decay_scales")

    def _clip(self, gradients: Any, params: Any) -> Any:
        """optax's own clipping divides each gradient, which costs a pass over them all."""
        return optax.tree.scale(
            self.clip_norm / jnp.maximum(optax.tree.norm(gradients), self.clip_norm), gradients
        )


def adamw(learning_rate: Any, settings: Optimizer) -> optax.GradientTransformation:
    """Loshchilov and Hutter 2019, arXiv 1711.05101."""
    return _with_decay(
        optax.scale_by_adam(settings.beta1, settings.beta2, settings.eps), learning_rate, settings
    )


def muon(learning_rate: Any, settings: Optimizer, iterations: int = 5) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) for the blocks' matrices, and Adam for embeddings, heads and vectors."""

    def label(path: Any, leaf: jax.Array) -> str:
        return "muon" if leaf.ndim == 2 and "layer_" in jax.tree_util.keystr(path) else "adam"

    adam = optax.scale_by_adam(settings.beta1, settings.beta2, settings.eps)
    both = optax.partition(
        {"muon": optax.contrib.muon(-1.0, ns_steps=iterations), "adam": adam},
        lambda params: jax.tree.map_with_path(label, params),
    )
    return _with_decay(both, learning_rate, settings)


OPTIMIZERS = {"adamw": adamw, "muon": muon}


def _with_decay(
    direction: optax.GradientTransformation, learning_rate: Any, settings: Optimizer
) -> optax.GradientTransformation:
    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = direction.update(gradients, state, params)
        return optax.tree.scale(-learning_rate, optax.tree.add(updates, settings.decay(params))), state

    return optax.GradientTransformation(direction.init, update)


def scale_of(name: str, scales: Numbers) -> float:
    """The product over all the patterns that match a weight's name."""
    return math.prod(scale for pattern, scale in scales if fnmatch.fnmatchcase(name, pattern))


def _scaled(tree: Any, scales: Numbers, setting: str) -> Any:
    if not scales:
        return tree
    named = flatten_dict(tree, sep="/")
    for pattern, _ in scales:
        if not fnmatch.filter(named, pattern):
            some = ", ".join(list(named)[:: 1 + len(named) // 6])
            raise UserError(f"{setting}: {pattern} matches no trained weight. Use * with names like {some}.")
    return unflatten_dict({name: x * scale_of(name, scales) for name, x in named.items()}, sep="/")
