"""Keeps apart the examples that train a fine-tuned model, choose its epoch and score it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.runner import forward
from bert_jax.data.examples import Examples
from bert_jax.data.labelled import audit, split_records
from bert_jax.data.labelled.splits import apart_from, content_hashes, refuse_shared_file, seen_before
from bert_jax.data.packing import Slots
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError
from bert_jax.models.bundle import load_params, save_params
from bert_jax.models.model import Transformer
from bert_jax.runs.folder import RunFolder
from bert_jax.storage import atomic, digest, read_json, write_json
from bert_jax.tasks.base import Features, Records, Scores, Task
from bert_jax.training import hosts
from bert_jax.training.trainables import forward_in_parts

Splits = dict[str, Records]

_MOST_HELD_OUT = 5000
_JACKKNIFE_GROUPS = 20


def separate(given: Splits, fraction: float, seen: Seen) -> Splits:
    """The splits with a dev part, if they lack one, and with nothing in dev that is in test."""
    splits = dict(given)
    for name in ("dev", "test"):
        if name in given:
            refuse_shared_file(given["train"], given[name], name)
    if "dev" not in given and fraction:
        # What the model knows matters where the held-out part is the one that is reported.
        known = None if "test" in given else seen
        splits["train"], splits["dev"] = split_records(given["train"], fraction, 0, _MOST_HELD_OUT, known)
    if len(splits) == 1:
        raise UserError(
            "Nothing is left to score the model on. Give --dev or --test, or a data.heldout_fraction."
        )
    if splits.keys() >= {"dev", "test"}:
        dev = splits.pop("dev")
        own = apart_from(dev, splits["test"])
        if 2 * len(own) > len(dev):  # or else it is the test data again, and the rest is too little to go by
            splits = {"train": splits["train"], "dev": own, "test": splits["test"]}
    return splits


def data_caveats(splits: Splits, seen: Seen, heldout: bool) -> list[str]:
    """Why the scores may be too high. `heldout` says that the reported split comes from the training data."""
    scored = {name: records for name, records in splits.items() if name != "train"}
    reported = "test" if "test" in scored else "dev"
    caveats = audit(splits.get("train", ()), scored) + seen_before(scored[reported], seen, reported)
    if heldout and not seen.complete:
        caveats.append(
            "The starting model has no record of the examples that it was fine-tuned on. If they are in this "
            "training data, the held-out score is too high: give --test with new examples, or start from "
            "the pretrained model."
        )
    return caveats


def same_heldout(folder: RunFolder, splits: Splits) -> str:
    """A hash of the held-out part. Other code may have held out others, and trained the run on these."""
    heldout = digest(content_hashes(splits["dev"]).tolist())
    checkpoints = folder.path / "checkpoints"

    def differs() -> bool:
        resumes = any(checkpoints.glob("*")) and not (folder.path / "result.json").exists()
        return resumes and (folder.config() or {}).get("heldout_digest") != heldout

    if hosts.ask_writer(differs):
        raise UserError(
            f"The run in {folder.path} began with other held-out examples, so it may have been trained on "
            f"these. Delete {checkpoints} to start it again, or choose another --out."
        )
    return heldout


def seen_after(splits: Splits, seen: Seen) -> Seen:
    chosen_on = splits.get("dev", ()) if "test" in splits else ()
    return seen.adding(content_hashes(splits["train"]), content_hashes(chosen_on))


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
    splits: Splits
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

    def watch(self, params: Params) -> dict[str, float]:
        """Scores the weights on dev, only for the log."""
        return self.task.score(*self._outputs("dev", params)).metrics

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
