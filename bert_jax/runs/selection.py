"""Chooses a fine-tuned model, never on the data whose scores are reported."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.runner import forward
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Slots
from bert_jax.models.bundle import load_params, save_params
from bert_jax.models.model import Transformer
from bert_jax.storage import atomic, read_json, write_json
from bert_jax.tasks.base import Features, Records, Scores, Task
from bert_jax.training import hosts
from bert_jax.training.trainables import forward_in_parts

_JACKKNIFE_GROUPS = 20


class Verdict(NamedTuple):
    step: int
    params: Params
    settings: dict[str, Any]
    metrics: dict[str, float]
    details: dict[str, list[Any]]
    jackknife: dict[str, list[float]]
    caveats: tuple[str, ...]


def jackknife(scores: Scores) -> dict[str, list[float]]:
    """Each metric with each of a few stretches of the items left out.

    All runs on one test set leave out the same stretches, so a table can pair them. Neighbouring items often
    share a passage or a document, and stretches keep such items together.
    """
    if scores.of_part is None or scores.items < 2 * _JACKKNIFE_GROUPS:
        return {}
    groups = np.arange(scores.items) * _JACKKNIFE_GROUPS // scores.items
    parts = [scores.of_part(np.flatnonzero(groups != group)) for group in range(_JACKKNIFE_GROUPS)]
    shared = [name for name in scores.metrics if all(name in part for part in parts)]
    return {name: [round(part[name], 7) for part in parts] for name in shared}


class Judge:
    """With dev and test data, the best epoch on dev is scored on test. With one of them, the last step is."""

    def __init__(
        self,
        task: Task,
        headline: str,
        model: Transformer,
        splits: dict[str, Records],
        features: dict[str, Features],
        examples: Callable[[str], Examples],
        folder: Path,
    ) -> None:
        """`examples` gives what the model reads of a split."""
        self.task, self.headline, self.model = task, headline, model
        self.splits, self.features = splits, features
        self.chooses = "dev" in splits and "test" in splits
        self._examples = {split: examples(split) for split in splits if split != "train"}
        # On disk, so that a resumed run still knows the best of the epochs before its checkpoint.
        self._best = folder / "best"

    def consider(self, step: int, params: Params) -> dict[str, float]:
        """Scores the weights on dev, and keeps them unless earlier ones did better."""
        _, metrics = self._tuned_on_dev(params)
        if not hosts.writes():
            return metrics
        record = self._best / "best.json"
        best = read_json(record) if record.exists() else None
        if best is None or (metrics[self.headline], step) > (best["score"], best["step"]):
            with atomic(self._best / f"{step}.safetensors") as draft:
                save_params(params, draft)
            write_json(record, {"score": metrics[self.headline], "step": step})
            if best is not None and best["step"] != step:
                (self._best / f"{best['step']}.safetensors").unlink()
        return metrics

    def conclude(self, step: int, params: Params) -> Verdict:
        """Of several hosts, only the writer has the best epoch, and only its verdict becomes the result."""
        task, others = self.task, {}
        if self.chooses and hosts.writes():
            step = read_json(self._best / "best.json")["step"]
            params = load_params(self._best / f"{step}.safetensors")
            task, on_dev = self._tuned_on_dev(params)
            others = {f"dev_{self.headline}": on_dev[self.headline]}
        split = "test" if "test" in self.splits else "dev"
        scores = task.score(*self._outputs(split, params))
        metrics = {"examples": len(self.splits[split])} | scores.metrics | others
        return Verdict(
            step, params, task.saved_settings, metrics, scores.details, jackknife(scores), scores.caveats
        )

    def forget(self) -> None:
        if hosts.writes():
            shutil.rmtree(self._best, ignore_errors=True)

    def _tuned_on_dev(self, params: Params) -> tuple[Task, dict[str, float]]:
        outputs = self._outputs("dev", params)
        task = replace(self.task, settings=self.task.settings | self.task.calibrate(*outputs))
        return task, task.score(*outputs).metrics

    def _outputs(self, split: str, params: Params) -> tuple[Records, Features, Slots]:
        run = partial(forward_in_parts if self.model.heads.features else forward, self.model, params)
        return (
            self.splits[split],
            self.features[split],
            self.task.outputs_to_score(run, self._examples[split]),
        )
