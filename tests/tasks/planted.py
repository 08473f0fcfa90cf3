"""A toy encoder, and problems planted in toy text. Each is trained once, for all the tests that use it."""

import functools
import json
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bert_jax
from bert_jax.cache import cache_dir
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.examples import Examples, bounds_of
from bert_jax.models.bundle import Bundle, save_bundle
from bert_jax.models.initialization import init_params
from bert_jax.models.model import Transformer
from bert_jax.tokenization import train_tokenizer

FILLER = ["the", "a", "of", "and", "to", "in", "on", "at", "it", "is"]
COLOURS = ["blue", "green", "red"]
NAMES = {"ann": "PER", "bob": "PER", "paris": "LOC", "rome": "LOC"}
SETTINGS = {"precision": "float32", "train.batch_size": 16, "train.steps": 80, "train.learning_rate": 1e-2}


@functools.cache
def tokenizer(kind="wordpiece"):
    text = " ".join([*FILLER, *COLOURS, *NAMES, "who", "?", ".", "é"])
    return train_tokenizer([text] * 5, kind, 330, lowercase=kind == "wordpiece")


def spec(**changes):
    sizes = {"hidden_size": 32, "num_heads": 2, "mlp_size": 32, "num_layers": 1, "max_positions": 64}
    dropouts = {"dropout": 0.0, "attention_dropout": 0.0, "head_dropout": 0.0}
    return EncoderSpec(**{"vocab_size": tokenizer().vocab_size, "init_std": 0.1} | sizes | dropouts | changes)


@functools.cache
def encoder():
    """The folder of an untrained model with a masked-LM head."""
    model, folder = Transformer(spec(), HeadSpec(mlm=True)), cache_dir("planted", "encoder")
    save_bundle(Bundle(model.spec, model.heads, init_params(model, 0), tokenizer(), "mlm"), folder)
    return folder


def random_examples(lengths, vocabulary=40):
    tokens = np.random.default_rng(0).integers(5, vocabulary, sum(lengths)).astype(np.int32)
    return Examples(tokens, 0 * tokens, bounds_of(np.array(lengths)))


def hide(rng, *planted):
    """Filler with the planted words somewhere in it."""
    words = rng.choices(FILLER, k=rng.randint(4, 7))
    for word in planted:
        words.insert(rng.randint(0, len(words)), word)
    return " ".join(words)


def _classify(rng):
    colour = rng.choice(COLOURS)
    return {"text": hide(rng, colour), "label": colour}


def _pairs(rng):
    texts, side = [hide(rng), hide(rng)], rng.randrange(2)
    texts[side] = hide(rng, "red")
    return {"text": texts[0], "pair": texts[1], "label": ["first", "second"][side]}


def _multilabel(rng):
    colours = rng.sample(COLOURS, rng.randint(0, 2))
    return {"text": hide(rng, *colours), "labels": colours}


def _regress(rng):
    row = _classify(rng)
    return {"text": row["text"], "score": 200_000 + 150_000 * COLOURS.index(row["label"])}


def _tag(rng):
    words = hide(rng, rng.choice(list(NAMES))).split()
    return {"tokens": words, "tags": [f"B-{NAMES[word]}" if word in NAMES else "O" for word in words]}


def _qa(rng, answerable=True):
    name = rng.choice(list(NAMES)) if answerable else ""
    return {"question": "who ?", "context": hide(rng, *name.split()), "answer": name}


def _choice(rng):
    options = rng.sample(FILLER, rng.randint(1, 3))
    options.insert(label := rng.randint(0, len(options)), rng.choice(COLOURS))
    return {"context": hide(rng), "question": "it is _ .", "options": options, "label": label}


_FROZEN = {"freeze": True, "train.learning_rate": 3e-2, "train.steps": 200}
# The task, what makes a row, and settings.
PROBLEMS = {
    "classify": ("classify", _classify, {}),
    "pairs": ("classify", _pairs, {}),
    "multilabel": ("classify", _multilabel, {"train.steps": 160}),
    "regress": ("regress", _regress, {"train.steps": 160}),
    "tag": ("tag", _tag, {"data.max_length": 16}),
    "qa": ("qa", _qa, {}),
    "qa2": ("qa", lambda rng: _qa(rng, rng.random() < 0.6), {}),
    "choice": ("choice", _choice, {}),
    "linear": ("classify", _classify, _FROZEN),
    "bilstm": ("tag", _tag, _FROZEN | {"features.layers": "weighted", "features.head": "bilstm"}),
}


def rows(name, count, seed):
    rng = random.Random(seed)
    return [PROBLEMS[name][1](rng) for _ in range(count)]


def write(path, content):
    path.write_text("".join(json.dumps(row) + "\n" for row in content))
    return path


class Run(NamedTuple):
    task: str
    train: Path
    test: Path
    out: Path
    settings: dict
    metrics: dict


@functools.cache
def trained(name):
    task, _, settings = PROBLEMS[name]
    folder, settings = cache_dir("planted", name), SETTINGS | settings
    train = write(folder / "train.jsonl", rows(name, 400, seed=0))
    test = write(folder / "test.jsonl", rows(name, 40, seed=1))
    metrics = bert_jax.finetune(task, encoder(), train, folder / "run", test=test, settings=settings)
    return Run(task, train, test, folder / "run", settings, metrics)


@functools.cache
def loaded(name):
    return bert_jax.load(trained(name).out, "float32")
