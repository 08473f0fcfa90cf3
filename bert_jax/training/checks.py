"""Tries a user's own pieces on a few made-up examples, so that a broken one is refused before training."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from bert_jax.backend import Params
from bert_jax.backend.weights import Declared
from bert_jax.config.overrides import references
from bert_jax.config.pieces import broken
from bert_jax.config.references import blaming, is_reference, load_reference
from bert_jax.config.schedules import learning_rate
from bert_jax.config.sections import FinetuneConfig, PretrainConfig, TrainConfig
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.examples import Slices, assemble
from bert_jax.data.packing import Batch, Shape, fill_rows, pack
from bert_jax.data.randomness import address, stream
from bert_jax.data.scored import Sample
from bert_jax.errors import UserError
from bert_jax.evaluators.heldout import Heldout, heldout_metrics
from bert_jax.models.initialization import init_params, param_shapes
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Objective
from bert_jax.training.optimizers import Optimizer

logger = logging.getLogger(__name__)

_EXAMPLES, _STEPS = 4, 100


def check_pretraining(objective: Objective, config: PretrainConfig) -> None:
    if not references(config) and not config.train.rate_scales + config.train.decay_scales:
        return
    with blaming(*references(config).values()):
        shard = _made_up_shard(objective, config)
        params = init_params(objective.model, 0, template=objective.tokenizer.template)
        params = with_own_heads(objective, config, params)
        _check_optimizer(config.train, params)
        if objective.spec.own_pieces:
            _check_examples_stay_apart(objective, params, shard)
        if is_reference(config.objective):
            _check_loss(objective, params, shard)
        if is_reference(config.objective) or config.heldout.evaluators:
            given = np.ones(objective.spec.vocab_size), functools.partial(_made_up, objective, config)
            heldout = Heldout(objective.model, params, objective.tokenizer, *given, config.data.format)
            heldout_metrics(objective.evaluate, config.heldout.evaluators, heldout)


def check_finetuning(config: FinetuneConfig, spec: EncoderSpec) -> None:
    """On the weights of all the heads that a task might train."""
    if references(config) or config.train.rate_scales + config.train.decay_scales:
        features = config.features.layers if config.freeze else ""
        heads = HeadSpec(classifier="example", num_outputs=2, features=features, lstm_size=2 * config.freeze)
        _check_optimizer(replace(config.train, learning_rate=1.0), abstract_params(Transformer(spec, heads)))


def abstract_params(model: Transformer) -> Params:
    shapes = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in param_shapes(model).items()}
    return unflatten_dict(shapes, sep="/")


def _check_optimizer(config: TrainConfig, params: Params) -> None:
    """`params` may be shapes alone."""
    with blaming(*references(config).values()):
        optimizer = Optimizer.of(config).at(jnp.float32(1))
        jax.eval_shape(lambda x: optax.apply_updates(x, optimizer.update(x, optimizer.init(x), x)[0]), params)
        rates = [learning_rate(config, step, _STEPS) for step in range(_STEPS)]
    if not all(0 <= rate < math.inf for rate in rates):
        raise broken(load_reference(config.schedule), "must give finite factors of 0 or more.")
    if is_reference(config.optimizer):
        logger.info(f"{config.optimizer} has its own betas, eps and decay, unless it takes `settings`.")


def with_own_heads(objective: Objective, config: PretrainConfig, params: Params) -> Params:
    """The model's weights, and new ones for the modules that its loss makes."""
    if config.objective in ("mlm", "next-token"):
        return params
    given, known = (objective.loss, _made_up_shard(objective, config), None), flatten_dict(params, sep="/")

    def init(key: jax.Array, **options: Any) -> Any:
        return objective.model.init(key, *given, objective.frozen(), method="run", **options)

    return unflatten_dict(known | Declared(init).draw(config.seed, but=known), sep="/")


def _made_up(objective: Objective, config: PretrainConfig, input_format: str) -> Sample:
    tokenizer, size = objective.tokenizer, (min(config.data.max_length, 32) - 4) // 2
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.special_ids)
    ids = np.random.default_rng(0).choice(ordinary, (_EXAMPLES + 1) * size)
    lengths, is_pair = np.full(_EXAMPLES, size), input_format.endswith("-pair")
    parts = [Slices(ids, size * np.arange(_EXAMPLES) + shift, lengths) for shift in (0, size)]
    labels = np.zeros(_EXAMPLES, np.int32) if is_pair else None
    examples = replace(assemble(tokenizer.template, *parts[: 1 + is_pair]), labels=labels)
    return Sample(examples, address(stream("check"), np.arange(_EXAMPLES)))


def _made_up_shard(objective: Objective, config: PretrainConfig) -> Batch:
    """Two examples in each row."""
    examples = objective.targets(*_made_up(objective, config, config.data.format), 0, _STEPS)
    length = 2 * int(examples.lengths.max())
    shape = Shape(_EXAMPLES // 2, length, _EXAMPLES, len(examples.tokens))
    return pack(examples, fill_rows(examples, length), shape).map(lambda x: x[0])


def _applying(objective: Objective, method: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(
        lambda params, *given: objective.model.apply({"params": params}, method, *given, method="run")
    )


def _check_examples_stay_apart(objective: Objective, params: Params, shard: Batch) -> None:
    # With noise, since a weight that starts at zero could hide a leak. One row changes late, one early.
    random, changed = np.random.default_rng(0), np.isin(shard.example_ids, (2, 3))
    params = jax.tree.map(lambda x: x + 0.01 * random.standard_normal(x.shape, np.float32), params)
    encode = _applying(objective, lambda model, shard: model.encoder(shard).last)
    states, others = (
        encode(params, shard._replace(tokens=x)) for x in (shard.tokens, shard.tokens * ~changed)
    )
    if not np.allclose(states[~changed], others[~changed], atol=1e-6):
        raise UserError(
            f"With {', '.join(objective.spec.own_pieces.values())}, an example's states depend on others in "
            "its batch, or are not finite. Only attention may mix tokens, where `layout.mask()` allows."
        )


def _check_loss(objective: Objective, params: Params, shard: Batch) -> None:
    loss = _applying(objective, objective.loss)
    halved = Batch(*(x / 2 if name.endswith("_weights") else x for name, x in shard._asdict().items()))
    whole, half = (loss(params, each, np.uint32(0), objective.frozen()) for each in (shard, halved))
    if not isinstance(whole, tuple) or list(map(type, whole)) != [dict, dict] or not whole[0]:
        raise broken(objective.loss, "must return two dicts: the loss's terms, and other metrics.")
    for name, value in (whole[0] | whole[1]).items():
        if np.shape(value) or not np.isclose(value, 2 * (half[0] | half[1])[name], rtol=1e-3):
            raise broken(
                objective.loss,
                f"must make {name} a finite sum of the batch's target_mean, example_mean or token_mean: "
                "a plain mean would count padding, and change with the number of devices.",
            )
