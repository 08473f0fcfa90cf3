"""Which changes to fast-tiny pay off, at equal FLOPs?"""

from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict
from screening import short_study

from bert_jax.config.spec import EncoderSpec
from bert_jax.models.starts import Weights, matching
from bert_jax.tokenization import Template
from bert_jax.training.optimizers import Optimizer, muon


def zeroed(weights: Weights, spec: EncoderSpec, rng: np.random.Generator, template: Template) -> Weights:
    """Each MLP starts by adding nothing."""
    zeros = {name: 0 * weight for name, weight in weights.items() if name.endswith("mlp_out/kernel")}
    return matching(weights, spec, rng, template) | zeros


def cheap_muon(learning_rate: Any, settings: Optimizer) -> optax.GradientTransformation:
    return muon(learning_rate, settings, iterations=3)


def relu_squared(x: jax.Array) -> jax.Array:
    return jax.nn.relu(x) ** 2


def get_config(scale: str) -> ConfigDict:
    study = short_study("swaps", "pos", "names")
    study.equal = "flops"
    study.arms = {
        "fast-tiny": {},
        "4-layers": {"model.num_layers": 4},
        "vocabulary-8192": {"tokenizer.vocab_size": 8192},
        "cased": {"tokenizer.lowercase": False},
        "muon-rate-x3": {"train.rate_scales": {"*/layer_*/kernel": 3}},
        "embedding-rate-x3": {"train.rate_scales": {"*/embeddings/tokens": 3}},
        "half-batch": {"train.batch_size": 8},
        "length-ramp": {"data.short_length": 48, "data.short_share": 0.7},
        "masking-50-to-15": {"masking.rate": 0.5, "masking.schedule": "linear", "masking.final_rate": 0.15},
        "whole-words": {"masking.unit": "word"},
        "only-masks": {"masking.mask": 1.0, "masking.keep": 0.0, "masking.random": 0.0},
        "zeroed-mlps": {"model.init": zeroed},
        "cheap-muon": {"train.optimizer": cheap_muon},
        "relu-squared": {"model.activation": relu_squared, "model.gated_mlp": False, "model.mlp_size": 384},
    }
    return study
