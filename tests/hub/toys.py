"""Toy models of every preset, with every head."""

import dataclasses
import functools

import numpy as np
from flax.traverse_util import unflatten_dict

from bert_jax.config.presets import PRESETS
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.models.bundle import Bundle
from bert_jax.models.initialization import param_shapes
from bert_jax.models.model import Transformer
from bert_jax.tokenization import train_tokenizer

TOY = {"hidden_size": 16, "num_heads": 2, "mlp_size": 24, "num_layers": 3, "max_positions": 96}
WITHOUT_PRESET = {
    "distilbert": {"model.segment_vocab_size": 0, "model.head": "relu"},
    "electra": {"model.embedding_size": 8, "model.head": "gelu"},
}
TASKS = {
    "": (HeadSpec(), ()),
    "mlm": (HeadSpec(mlm=True), ()),
    "classify": (HeadSpec(classifier="example", num_outputs=12), tuple("zyxwvutsrqpé")),
    "multilabel": (HeadSpec(classifier="example", num_outputs=3), ("late", "broken", "007")),
    "regress": (HeadSpec(classifier="example", num_outputs=1), ()),
    "tag": (HeadSpec(classifier="token", num_outputs=3), ("O", "B-PER", "I-PER")),
    "qa": (HeadSpec(classifier="token", num_outputs=2), ()),
    "choice": (HeadSpec(classifier="example", num_outputs=1), ()),
}


@functools.cache
def toy_tokenizer(kind):
    text = "The quick brown fox jumps over the lazy dog. Is Paris the capital of France? Café, naïve, 東京."
    return train_tokenizer([text] * 3, kind, 300, lowercase=kind == "wordpiece")


def make_bundle(preset="bert-tiny", task="mlm", kind=None, heads=None, **switches):
    """A preset at toy size. Every weight is random, norms and biases too, so that no two can be swapped."""
    settings = (PRESETS | WITHOUT_PRESET)[preset]
    tokenizer = toy_tokenizer(kind or settings.get("tokenizer.kind", "wordpiece"))
    model = {key.removeprefix("model."): value for key, value in settings.items() if key.startswith("model.")}
    spec = EncoderSpec(**model | TOY | {"vocab_size": tokenizer.vocab_size, "init": "normal"} | switches)
    own_heads, labels = TASKS[task]
    heads = dataclasses.replace(own_heads, **heads or {})
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(name.endswith("scale"), 0.3, shape).astype(np.float32)
        for name, shape in param_shapes(Transformer(spec, heads)).items()
    }
    return Bundle(spec, heads, unflatten_dict(weights, sep="/"), tokenizer, task, labels)
