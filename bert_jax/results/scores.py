"""What one run's result says: its scores, what they were measured on, and whether it learned anything."""

import math
from typing import Any, NamedTuple

from bert_jax.errors import unknown
from bert_jax.runs.folder import Result

HELDOUT_LOSSES = ("mlm_loss", "lm_loss")
DIAGNOSTICS = (
    *HELDOUT_LOSSES,
    "unigram_loss",
    "train_mlm_loss",
    "train_lm_loss",
    "seen_mlm_loss",
    "mlm_accuracy",
    "lm_accuracy",
    "nsp_accuracy",
)
PLATEAU, MEMORISED = "plateau", "memorised"

# Copying the targets that were left unmasked already takes up to a tenth off the word-frequency loss.
_PLATEAU_SHARE = 0.9
_SEEN_GAP, _TRAINING_GAP = 0.5, 1.0  # in nats; the training loss also differs by its format and masks
_CHANCE_ERRORS = 1.645  # one-sided 95%
# A constant answer can score well on these, but has no correlation.
_CORRELATION_BEHIND = {"f1": "matthews", "macro_f1": "matthews", "mse": "pearson"}


class Score(NamedTuple):
    value: float
    jackknife: tuple[float, ...] = ()
    over_chance: float | None = None  # by how much the run clears what luck could score


def sign(metric: str) -> int:
    """+1 if higher is better."""
    return -1 if metric.endswith(("loss", "mse", "error", "perplexity")) else 1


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
    targets = "lm_loss" in metrics, round(metrics.get("unigram_loss", 0.0), 5)
    return inputs["corpus"], inputs["tokenizer"], length, heldout["max_tokens"], *targets


def pretraining_fault(result: Result) -> str | None:
    metrics = result["metrics"]
    name = "lm_loss" if "lm_loss" in metrics else "mlm_loss"
    if name not in metrics:
        return None
    loss, unigram = metrics[name], metrics["unigram_loss"]
    if f"seen_{name}" in metrics:
        # Each is set against word frequencies, as one text may simply be easier than the other.
        memorised = (loss - unigram) - (metrics[f"seen_{name}"] - metrics["seen_unigram_loss"]) > _SEEN_GAP
    else:
        memorised = result["data"]["epochs"] > 1 and loss - metrics[f"train_{name}"] > _TRAINING_GAP
    return MEMORISED if memorised else PLATEAU if loss > _PLATEAU_SHARE * unigram else None
