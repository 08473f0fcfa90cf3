"""What pretraining and fine-tuning runs share: starting weights, and the saved model and result."""

import functools
import importlib.metadata
import logging
import platform
from collections.abc import Callable, Hashable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from bert_jax.backend import Params
from bert_jax.backend.hardware import describe_devices, is_deterministic
from bert_jax.errors import UserError
from bert_jax.models.bundle import Bundle, save_bundle
from bert_jax.models.initialization import init_params, param_shapes
from bert_jax.models.model import Transformer
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.snapshot import VERSION
from bert_jax.storage import atomic, remove
from bert_jax.training import hosts
from bert_jax.training.monitor import Monitor
from bert_jax.training.run import Progress

logger = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers", "sentencepiece")
_version = functools.cache(importlib.metadata.version)


class Scope(ExitStack):
    """Holds the folders of runs that begin together, and what they need to work out only once."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def adapt(known: Params, model: Transformer, seed: int) -> Params:
    """Weights for `model` from another's, accounting for each that is new or left out."""
    have = {name: weight.shape for name, weight in flatten_dict(known, sep="/").items()}
    need = param_shapes(model)
    for name in sorted(have.keys() | need.keys()):
        shared = name.startswith("encoder/") or (name in have and name in need)
        if shared and have.get(name) != need.get(name):
            raise UserError(
                f"The model.* settings don't fit the model's weights: {name} is {have.get(name, 'absent')} "
                f"and would have to be {need.get(name, 'absent')}. Leave its architecture as it is."
            )

    def modules(names: set[str]) -> str:
        return ", ".join(sorted({name.partition("/")[0] for name in names})) or "none"

    logger.info("New weights: %s. Left out: %s.", modules(need.keys() - have), modules(have.keys() - need))
    return init_params(model, seed, known)


def versions() -> dict[str, str]:
    ours = {"bert_jax": VERSION, "python": platform.python_version()}
    return ours | {name: _version(name) for name in _LIBRARIES}


def save_model(bundle: Bundle, path: Path) -> None:
    if hosts.writes():
        with atomic(path) as draft:
            save_bundle(bundle, draft)
            remove(path)  # this same run's, from an attempt that was killed


def save_result(
    folder: RunFolder,
    result: Result,
    model: Transformer,
    bundle: Bundle,
    progress: Progress,
    made: bool = True,
) -> None:
    """With its provenance, and after the model, if the run `made` one."""
    if made:
        save_model(bundle, folder.path / "model")
    provenance = {
        "versions": versions(),
        "inputs": folder.run.inputs | {"tokenizer": bundle.tokenizer.digest},
        "device": describe_devices(),
        "precision": model.precision,
        "attention_backend": model.backend.attention,
        "deterministic": is_deterministic(),
        "tokens_seen": progress.tokens,
        "train_seconds": progress.seconds,
        "together": progress.together,
    } | ({"snapshot_tokens": progress.snapshots} if progress.snapshots else {})
    folder.finish({"kind": folder.run.stage, **result, "provenance": provenance})


def log_untrained(folder: RunFolder, scores: dict[str, dict[str, float]]) -> None:
    """A run that takes no step has its scores at step 0."""
    with closing(Monitor(folder.path, folder.run.title, 0, 0, folder.run.config.train.trackers)) as monitor:
        monitor.conclude(scores)


def reported(result: Result) -> dict[str, dict[str, float]]:
    """A task's scores for the log, under the split that they are on."""
    metrics = {x: value for x, value in result["metrics"].items() if not x.endswith("_per_second")}
    groups: dict[str, dict[str, float]] = {}
    for name, value in metrics.items():
        if name not in ("examples", "train_loss"):
            split = "test" if "test" in result["data"] and not name.startswith("dev_") else "dev"
            groups.setdefault(split, {})[name.removeprefix("dev_")] = value
    return groups
