"""Losses that the first release gave. A change that moves one changes users' results."""

from pathlib import Path

import pytest

import bert_jax

FILES = Path(__file__).parents[1] / "released" / "files"
TOY = {"model.hidden_size": 16, "model.num_heads": 2, "model.mlp_size": 32, "model.num_layers": 2}
RUN = {"train.steps": 12, "train.batch_size": 8, "precision": "float32", "seed": 3}
PRETRAINING = TOY | RUN | {"data.max_length": 32, "heldout.max_tokens": 512, "train.learning_rate": 1e-2}
# The changelog's settings for the presets as they were then.
ROBERTA, MODERNBERT = {"train.clip_norm": 1.0}, {"train.schedule": "wsd"}
# ModernBERT under Muon, with narrow windows: the first release's fast recipe.
FAST = MODERNBERT | {"train.optimizer": "muon", "model.windows": (2, 0), "model.rope_theta": 10_000.0}

KNOWN = {
    "bert": ("bert-tiny", {}, [3.75919, 3.78082]),
    "roberta": ("roberta-tiny", ROBERTA, [3.85782, 3.86956]),
    "modernbert": ("modernbert-tiny", MODERNBERT, [3.64848, 3.68375]),
    "fast": ("modernbert-tiny", FAST, [3.71859, 3.90666]),
}


def pretraining_losses(name, out):
    preset, settings, _ = KNOWN[name]
    metrics = bert_jax.pretrain(FILES / "corpus", preset, out, settings=PRETRAINING | settings)
    return [metrics["train_mlm_loss"], metrics["mlm_loss"]]


def finetuning_loss(out):
    settings = RUN | {"train.learning_rate": 1e-2, "model.dropout": 0.1}
    data = {"train": FILES / "train.csv", "dev": FILES / "dev.csv"}
    return bert_jax.finetune("classify", FILES / "adamw", out=out, settings=settings, **data)["train_loss"]


@pytest.mark.parametrize("name", KNOWN)
def test_pretraining(name, tmp_path):
    assert pretraining_losses(name, tmp_path) == pytest.approx(KNOWN[name][2], abs=1e-4)


def test_finetuning(tmp_path):
    assert finetuning_loss(tmp_path) == pytest.approx(0.68440, abs=1e-4)
