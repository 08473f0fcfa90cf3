"""Checks a step that was lowered for 8 absent devices."""

import math
import re

import jax

from bert_jax.config.overrides import override
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.runs.lowering import lower_pretraining


def lower_and_check(preset, platform, settings):
    """Returns the number of weights."""
    config = override(PretrainConfig(), PRESETS[preset], {"precision": "bfloat16"} | settings)
    lowered, train, layers = lower_pretraining(config, platform, 8), config.train, config.model.num_layers
    text = lowered.mlir_module()
    assert lowered.platforms == (platform,) and lowered.nr_devices == 8
    assert "mhlo.num_partitions = 8" in text

    # A layer has 6 products, and each has 2 more in the backward pass.
    products = re.findall(r"stablehlo\.dot_general.*: \(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\)", text)
    rounded = products.count(("bf16", "bf16"))
    assert rounded == len(products) >= 18 * layers
    # Rematerialising repeats a layer's 6 forward products. The heads have 12 in all.
    assert (len(products) - 12 >= 23 * layers) == train.remat

    (state, batch, _), _ = lowered.in_tree.unflatten(lowered.in_avals)
    assert batch.tokens.shape[1] == 8 and batch.tokens.size >= train.batch_size * config.data.max_length
    mesh = jax.sharding.AbstractMesh((8,), ("devices",), (jax.sharding.AxisType.Auto,))
    arrays = jax.tree.leaves(state)
    parts = [
        each.shard_shape(x.shape) for each, x in zip(lowered.in_shardings_jax(mesh), arrays, strict=False)
    ]
    share = sum(map(math.prod, parts)) / sum(x.size for x in arrays)
    assert share < 0.2 if train.shard else share == 1
    return sum(x.size for x in jax.tree.leaves(state.params))
