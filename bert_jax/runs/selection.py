"""Chooses a fine-tuned model, never on the data whose scores are reported."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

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


@dataclass
class Selector:
    """With dev and test data, the best epoch on dev is scored on test. With one of them, the last step is."""

    task: Task
    headline: str  # the metric that chooses
    model: Transformer
    splits: dict[str, Records]
    features: dict[str, Features]
    examples: dict[str, Examples]  # what the model reads of each split
    best: Path  # a folder, so that a resumed run still knows the best of the epochs before its checkpoint

    @property
    def chooses(self) -> bool:
        return "dev" in self.splits and "test" in self.splits

    def consider(self, step: int, params: Params) -> dict[str, float]:
        """Scores the weights on dev, and keeps them unless earlier ones did better."""
        _, metrics = self._tuned_on_dev(params)
        if not hosts.writes():
            return metrics
        record = self.best / "best.json"
        best = read_json(record) if record.exists() else None
        if best is None or (metrics[self.headline], step) > (best["score"], best["step"]):
            with atomic(self.best / f"{step}.safetensors") as draft:
                save_params(params, draft)
            write_json(record, {"score": metrics[self.headline], "step": step})
            if best is not None and best["step"] != step:
                (self.best / f"{best['step']}.safetensors").unlink()
        return metrics

    def conclude(self, step: int, params: Params) -> tuple[int, Params, Task, dict[str, Any]]:
        """The chosen step, weights and task, and their scores. Of several hosts, only the writer's count."""
        task, others = self.task, {}
        if self.chooses and hosts.writes():
            step = read_json(self.best / "best.json")["step"]
            params = load_params(self.best / f"{step}.safetensors")
            task, on_dev = self._tuned_on_dev(params)
            others = {f"dev_{self.headline}": on_dev[self.headline]}
        split = "test" if "test" in self.splits else "dev"
        scores = task.score(*self._outputs(split, params))
        metrics = {"examples": len(self.splits[split])} | scores.metrics | others
        result = {"metrics": metrics, "details": scores.details, "jackknife": jackknife(scores)}
        return step, params, task, result | {"caveats": scores.caveats}

    def _tuned_on_dev(self, params: Params) -> tuple[Task, dict[str, float]]:
        outputs = self._outputs("dev", params)
        task = replace(self.task, settings=self.task.settings | self.task.calibrate(*outputs))
        return task, task.score(*outputs).metrics

    def _outputs(self, split: str, params: Params) -> tuple[Records, Features, Slots]:
        run = partial(forward_in_parts if self.model.heads.features else forward, self.model, params)
        outputs = self.task.outputs_to_score(run, self.examples[split])
        return self.splits[split], self.features[split], outputs
