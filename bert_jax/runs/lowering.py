"""Lowers a pretraining step for hardware that is not at hand. No weights are made, and nothing runs."""

from dataclasses import replace
from typing import Literal

import jax
import numpy as np

from bert_jax.backend import Backend
from bert_jax.backend.hardware import accelerator_costs
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.packing import fill_rows, pack
from bert_jax.data.shapes import training_shape
from bert_jax.data.synthetic import random_examples
from bert_jax.objectives.catalogue import for_shapes_alone, objective_of
from bert_jax.training.checks import abstract_params
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, ShardedStep
from bert_jax.training.step import StepInputs


def lower_pretraining(
    config: PretrainConfig, platform: Literal["cuda", "tpu"], devices: int, memory: int = 32 << 30
) -> jax.export.Exported:
    """The step on examples of full length. `memory`, one device's in bytes, sets the micro-batches."""
    config = for_shapes_alone(config, "lowered")
    train, length = config.train, config.data.max_length
    spec = replace(config.model, vocab_size=config.tokenizer.vocab_size)
    precision = "bfloat16" if config.precision == "auto" else config.precision
    objective = objective_of(replace(config, model=spec), None, Backend(precision, remat=train.remat))
    model = objective.model
    kind = ShardedStep if train.shard else JitStep
    step = kind(objective, Optimizer.of(train), absent_devices=devices)

    examples, costs = random_examples(config), accelerator_costs(spec, length, model.backend, memory)
    shape, capacity = training_shape([examples], length, costs, devices, train.accumulation, train.packing)
    first = examples.take(np.arange(1))
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            (capacity, devices, *x.shape[1:]), x.dtype, sharding=step.batch_sharding
        ),
        pack(first, fill_rows(first, shape.length), shape),
    )
    state = step.abstract_state(abstract_params(model))
    inputs = StepInputs(None, np.uint32(0), np.float32(0))
    return jax.export.export(step.step, platforms=[platform])(state, batch, inputs)
