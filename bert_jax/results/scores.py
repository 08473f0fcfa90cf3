"""What one run's result says: its scores, what they were measured on, and whether it learned anything."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from bert_jax.errors import unknown
from bert_jax.runs.folder import Result

FLOOR = "unigram_loss"
_TOKEN_LOSSES = ("mlm_loss", "lm_loss")

# Copying the targets that were left unmasked already takes up to a tenth off the word-frequency loss.
_PLATEAU_SHARE = 0.9
_SEEN_GAP, _TRAINING_GAP = 0.5, 1.0  # in nats; the training loss also differs by its format and masks
_NEAR_A_COIN = 0.65  # a two-way objective that is learnt scores 0.8 or more
_CHANCE_ERRORS = 1.645  # one-sided 95%
# A constant answer can score well on these, but has no correlation.
_CORRELATION_BEHIND = {"f1": "matthews", "macro_f1": "matthews", "mse": "pearson"}


class Score(NamedTuple):
    value: float
    jackknife: tuple[float, ...] = ()
    over_chance: float | None = None  # by how much the run clears what luck could score


def mean(parts: list[Score]) -> Score:
    """Its jackknife leaves a stretch out of every part at once. It is at chance only if all parts are."""
    values, jackknives, margins = zip(*parts, strict=True)
    jackknife = tuple(np.mean(jackknives, 0)) if len(set(map(len, jackknives))) == 1 else ()
    return Score(fmean(values), jackknife, None if None in margins else max(margins))


def tokens_seen(result: Result, snapshot: int | None = None) -> int | None:
    """By a pretraining run's model, or by its snapshot at that step. None until the run is finished."""
    made = result.get("provenance", {})
    return made.get("snapshot_tokens", {}).get(str(snapshot)) if snapshot else made.get("tokens_seen")


def sign(metric: str) -> int:
    """+1 if higher is better."""
    return -1 if metric.endswith(("loss", "mse", "error", "perplexity")) else 1


def in_points(metric: str, values: Iterable[float]) -> bool:
    """Whether it is a score of at most 1, which papers give in hundredths and which can be averaged."""
    return sign(metric) > 0 and all(abs(value) <= 1 for value in values)


def pretraining_metrics(result: Result) -> dict[str, float]:
    """Whatever the objective reported, its held-out loss first. Sizes and speeds are no scores."""
    metrics = {
        name: value
        for name, value in result["metrics"].items()
        if name != "examples" and not name.endswith("_per_second") and math.isfinite(value)
    }

    def rank(name: str) -> tuple[bool, ...]:
        return not is_heldout(name), name not in _TOKEN_LOSSES, not name.endswith("loss")

    return {name: metrics[name] for name in sorted(metrics, key=rank)}


def is_heldout(metric: str) -> bool:
    """Whether a pretraining metric is the model's own, on held-out text."""
    return metric != FLOOR and not metric.startswith(("train_", "seen_"))


def downstream_score(result: Result, task: str, metric: str) -> Score:
    metrics = result["metrics"]
    if metric not in metrics:
        raise unknown(f"metric of the task {task}", metric, metrics)
    jackknife = result.get("jackknife", {}).get(metric, ())
    return Score(metrics[metric], tuple(jackknife), _over_chance(metrics, metric))


def _over_chance(metrics: dict[str, float], metric: str) -> float | None:
    luck = _CHANCE_ERRORS / math.sqrt(metrics["examples"])
    if metric == "accuracy" and (majority := metrics.get("majority_accuracy")) is not None:
        return metrics[metric] - majority - luck * math.sqrt(majority * (1 - majority))
    correlation = _CORRELATION_BEHIND.get(metric, metric)
    if correlation in ("matthews", "pearson", "spearman") and correlation in metrics:
        return metrics[correlation] - luck
    return metrics[metric] if metric in ("f1", "exact_match") else None


def dev_metric(result: Result) -> str | None:
    """The score on dev data, which a run has if it reports scores on other data."""
    return next((name for name in result["metrics"] if name.startswith("dev_")), None)


def scored_items(result: Result) -> tuple[Any, ...]:
    inputs = result["provenance"]["inputs"]
    return inputs.get("test") or inputs.get("dev") or inputs["train"], result["metrics"]["examples"]


def heldout_targets(result: Result, config: dict[str, Any]) -> tuple[Any, ...]:
    """Equal for runs whose losses are comparable. The word-frequency loss fingerprints the targets."""
    inputs, metrics, heldout = result["provenance"]["inputs"], result["metrics"], config["heldout"]
    length = heldout["max_length"] or config["data"]["max_length"]
    targets = "lm_loss" in metrics, round(metrics.get(FLOOR, 0.0), 5)
    return inputs["corpus"], inputs["tokenizer"], length, heldout["max_tokens"], *targets


def pretraining_faults(result: Result) -> list[str]:
    return _token_faults(result) + [
        f"Never learnt its own objective: {name} is near the 50% of a coin"
        for name, value in result["metrics"].items()
        if _is_two_way(name, result["metrics"]) and value < _NEAR_A_COIN
    ]


def _is_two_way(name: str, metrics: dict[str, float]) -> bool:
    """With two classes, the loss soon falls to the ln 2 of a guess. With many, it stays above."""
    if not (is_heldout(name) and name.endswith("_accuracy")):
        return False
    loss = name.removesuffix("accuracy") + "loss"
    lowest = min((metrics[x] for x in (loss, f"train_{loss}") if x in metrics), default=0)
    return loss not in _TOKEN_LOSSES and lowest < 1.1 * math.log(2)


def _token_faults(result: Result) -> list[str]:
    metrics = result["metrics"]
    name = next((name for name in _TOKEN_LOSSES if name in metrics), None)
    if name is None or FLOOR not in metrics:
        return []
    loss, floor = metrics[name], metrics[FLOOR]
    if f"seen_{name}" in metrics:
        # Each is set against word frequencies, as one text may simply be easier than the other.
        memorised = (loss - floor) - (metrics[f"seen_{name}"] - metrics[f"seen_{FLOOR}"]) > _SEEN_GAP
    else:
        memorised = result["data"]["epochs"] > 1 and loss - metrics.get(f"train_{name}", loss) > _TRAINING_GAP
    if memorised:
        return ["Memorised the corpus (much better on text that was trained on than on held-out text)"]
    return ["Never learnt its own objective: the loss is on the word-frequency plateau"] * (
        loss > _PLATEAU_SHARE * floor
    )
