"""Folders like those that studies write, with made-up scores."""

import base64
import json
import re
from dataclasses import asdict
from xml.etree import ElementTree

import numpy as np

from bert_jax.config.overrides import flatten
from bert_jax.config.sections import FinetuneConfig, PretrainConfig
from bert_jax.storage import digest

DIVERGED, UNFINISHED = "diverged", "unfinished"
AWKWARD_NAMES = [
    "<b>bold</b>",
    "_under_score",
    "15% $x^2$ & #1",
    "=1+2",
    r"[a|b]\c{~}--",
    "größe-λ",
    "日本語 ą",
]
_MADE = {
    "versions": {"bert_jax": "0.1.0"},
    "device": "1 × cpu",
    "precision": "float32",
    "attention_backend": "xla",
    "tokens_seen": 400_000,
    "train_seconds": 123.0,
}
_PRETRAINING = {"kind": "pretrain", "preset_or_model": "bert-tiny", "corpus": ["text"]} | asdict(
    PretrainConfig()
)
_PRETRAINING["train"]["steps"] = 100
_FINETUNING = {"kind": "finetune", "start": "model", "sources": {"dev": "dev.tsv"}, "seed": 0}
_FINETUNING["requested"] = flatten(FinetuneConfig())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format_version": 1} | content))


def amend(folder, runs, **fields):
    """Adds to the results of the runs that match the glob `runs`."""
    for path in folder.glob(f"{runs}/result.json"):
        result = json.loads(path.read_text())
        write(path, result | {k: result[k] | x if isinstance(x, dict) else x for k, x in fields.items()})


def pretraining(folder, seed=0, state=None, settings=(), tokenizer="t", epochs=0.5, seconds=123.0, **metrics):
    config = json.loads(json.dumps(_PRETRAINING)) | {"seed": seed}
    for key, value in dict(settings).items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    write(folder / "config.json", config)
    loss = "lm_loss" if "lm_loss" in metrics else "mlm_loss"
    metrics = {loss: 4 + seed / 50, f"train_{loss}": 4.1, "unigram_loss": 6.4} | metrics
    lines = [
        {"step": step, f"train/{loss}": metrics[loss] + 4 / (1 + step / 10), "train/tokens": 4000 * step}
        for step in range(0, 101, 10)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    result = {
        "identity": digest(str(folder)),
        "metrics": metrics | {"tokens_per_second": 400_000 / seconds},
        "data": {"corpus_tokens": 800_000, "epoch_tokens": 800_000, "epochs": epochs},
        "provenance": _MADE | {"inputs": {"corpus": "c", "tokenizer": tokenizer}, "train_seconds": seconds},
    }
    _finish(folder, state, result)
    return folder


def finetuning(folder, score, task="sst2", data="dev-data"):
    """`score` is an accuracy, a state, or metrics (the first is the headline) with any `jackknife`."""
    metrics = dict(score) if isinstance(score, dict) else {"accuracy": score}
    jackknife, headline = metrics.pop("jackknife", None), next(iter(metrics))
    result = {
        "identity": digest(str(folder)),
        "headline": headline,
        "metrics": {"examples": 1000, "majority_accuracy": 0.5} | metrics,
        "jackknife": {} if jackknife is None else {headline: list(jackknife)},
        "provenance": _MADE | {"inputs": {"dev": data, "tokenizer": "t"}},
    }
    write(folder / "config.json", _FINETUNING | {"task": task})
    _finish(folder, score if isinstance(score, str) else None, result)
    return folder


def _finish(folder, state, result):
    if state == DIVERGED:
        write(folder / "failure.json", {"message": "The loss is NaN."})
    elif state is None:
        write(folder / "result.json", result)


def study(folder, sst2=None, pretrain=(), data="dev-data", tasks=None, **fields):
    """`sst2`, or each of `tasks`: arm -> for each seed, its fine-tuning runs' scores (or just one).

    `pretrain`: arm -> the arguments of `pretraining`, or a list of them by seed. None is a released model.
    """
    tasks, cells = tasks or {"sst2": sst2}, []
    for number, (arm, by_seed) in enumerate(next(iter(tasks.values())).items()):
        for seed in range(len(by_seed)):
            cell = {"arm": arm, "seed": seed, "pretrain": None, "finetune": {}}
            if pretrain is not None:
                given = dict(pretrain).get(arm, {})
                cell["pretrain"] = f"{number}-{seed}"
                pretraining(
                    folder / cell["pretrain"], seed, **given[seed] if isinstance(given, list) else given
                )
            for task, scores in tasks.items():
                repeats = scores[arm][seed] if isinstance(scores[arm][seed], list) else [scores[arm][seed]]
                cell["finetune"][task] = [f"{number}-{seed}-{task}-{x}" for x in range(len(repeats))]
                for name, score in zip(cell["finetune"][task], repeats, strict=True):
                    finetuning(folder / name, score, task, data)
            cells.append(cell)
    write(
        folder / "study.json", manifest(cells, tasks) | {"reduced": fields.get("scale") != "paper"} | fields
    )
    return folder


def manifest(cells, tasks):
    texts = {
        "name": "test",
        "scale": "small",
        "question": "Why?",
        "command": "bert-jax run test",
        "reduced": True,
    }
    paper = {"paper": {}, "paper_source": "A paper, Table 1", "paper_tasks": [], "claims": []}
    return texts | paper | {"notes": [], "grids": {}, "metrics": {task: [] for task in tasks}, "cells": cells}


def plots(report):
    """The texts in each of a report's plots, which must be well-formed."""
    images = re.findall(r"base64,([^\"]+)", report.read_text(encoding="utf-8"))
    return [set(ElementTree.fromstring(base64.b64decode(image)).itertext()) for image in images]


def claim(arm, direction, margin, against="base", metrics=()):
    contrast = {"arm": arm, "against": against, "direction": direction, "margin": margin}
    return contrast | {"text": f"About {arm}.", "metrics": list(metrics)}


def crowded_study(folder):
    """Twelve arms and a control on five tasks, with all that a table can show."""
    rng = np.random.default_rng(0)
    names = ["base", *AWKWARD_NAMES, "a_long_name_that_says_far_more_than it needs to", "x", "y", "z"]
    effects = dict(zip(names, rng.normal(0, 0.02, 12), strict=True)) | {"no-pretraining": -0.12}
    tasks = {
        task: {arm: list(0.75 + effect + rng.normal(0, 0.004, 4)) for arm, effect in effects.items()}
        for task in ("sst2", "mrpc", "mnli", "my_task", "qnli")
    }
    tasks["mrpc"]["x"][1], tasks["qnli"]["y"] = DIVERGED, [UNFINISHED] * 4
    pretrain = {
        arm: {"mlm_loss": 4 + x / 10, "settings": {"masking.rate": x / 20}} for x, arm in enumerate(names)
    }
    pretrain = {
        arm: [x | {"mlm_loss": x["mlm_loss"] + rng.normal(0, 0.03)} for _ in range(4)]
        for arm, x in pretrain.items()
    }
    pretrain["z"] = {"tokenizer": "other", "mlm_loss": 6.3}
    paper = {"base": {"sst2/accuracy": 0.929, "race/accuracy": 0.642}, "=1+2": {"sst2/accuracy": 0.925}}
    claims = [
        claim("=1+2", "better", 0.004),
        claim("<b>bold</b>", "no-worse", 0.005, metrics=["mnli/accuracy"]),
    ]
    return study(folder, tasks=tasks, pretrain=pretrain, paper=paper, paper_tasks=["sst2"], claims=claims)
