"""A run in the loop: what it trains, and how far it has come."""

import math
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bert_jax.backend import Params
from bert_jax.config.schedules import learning_rate
from bert_jax.config.sections import TrainConfig
from bert_jax.errors import DivergedError
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.monitor import Monitor
from bert_jax.training.step import Loss

TRUNK = "trunk"  # the folder with the checkpoint at `trunk_step`
_FINAL_SHARE = 0.05  # of the steps, over which the reported training loss is averaged


@dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    tokens: int = 0  # padding not counted
    # In steps alone: no compilation, evaluation or saving. Runs that share a step share its time equally.
    seconds: float = 0.0
    final_losses: dict[str, float] = field(default_factory=dict)
    flops: float = 0.0
    together: int = 1  # the runs in the latest step; the result's `provenance.together`
    snapshots: dict[str, int] = field(default_factory=dict)  # by step, the tokens that each had seen

    @property
    def rates(self) -> dict[str, float]:
        flops = {"model_flops_per_second": self.flops / self.seconds} if self.flops else {}
        return {"tokens_per_second": self.tokens / self.seconds} | flops


@dataclass(eq=False)
class LiveRun:
    objective: Loss
    # A step's `Examples`, from its number and the seed; or just their `lengths`, and `take` to read some.
    source: Callable[[int, int], Any]
    longest: int  # example, in tokens
    steps: int
    seed: int
    config: TrainConfig
    folder: Path
    title: str
    params: Params = field(default_factory=dict)  # to start from, unless the folder has a checkpoint
    # Saves the result. It may return scores for the log, by group.
    finish: Callable[[Params, Progress], dict[str, dict[str, float]] | None] = lambda params, progress: None
    snapshot: Callable[[int, Params], None] = lambda step, params: None
    trunk_step: int | None = None  # its checkpoint is kept, for other runs to branch from
    evaluate: Callable[[int, Params], dict[str, float]] = lambda step, params: {}
    evaluate_at: Container[int] = ()
    checkpoint_at_end: bool = True
    short_phase: tuple[int, int] = (0, 0)  # the first so many steps have examples of at most this length
    data: Hashable = field(default_factory=object)  # equal for sources that give the same examples
    # The model FLOPs of a step, from its examples' lengths and its number of targets.
    flops: Callable[[np.ndarray, int], float] = lambda lengths, targets: 0.0
    on_divergence: Callable[[DivergedError], None] = lambda error: None
    # The loop keeps these.
    ended: bool = False
    progress: Progress = field(init=False)
    checkpoints: Checkpoints = field(init=False)
    monitor: Monitor = field(init=False)

    @property
    def program(self) -> Hashable:
        """Equal for runs that can be trained together."""
        config = replace(self.config, learning_rate=None)
        return self.objective, config, self.steps, self.longest, self.short_phase, self.checkpoint_at_end

    def has_snapshot_at(self, step: int) -> bool:
        return self.config.snapshot_every is not None and step % self.config.snapshot_every == 0

    def diverge(self) -> None:
        """Its slot in a group's step stays, and nothing more is read from it."""
        self.ended = True
        self.on_divergence(
            DivergedError(
                f"{self.title} diverged at step {self.progress.step}: its loss, gradient or weights are not "
                f"finite. Try a train.learning_rate below {self.config.learning_rate:g}."
            )
        )

    def log(self, loss: float, metrics: dict[str, float], peak_flops: float | None) -> None:
        """Of the step that `progress` has just counted."""
        progress, rates = self.progress, self.progress.rates
        if progress.step > self.steps - (final := math.ceil(_FINAL_SHARE * self.steps)):
            for name in filter(lambda name: name != "gradient_norm", metrics):
                progress.final_losses[name] = progress.final_losses.get(name, 0.0) + metrics[name] / final
        utilisation = progress.flops / progress.seconds / peak_flops if peak_flops else 0
        left = progress.together * progress.seconds * (self.steps / progress.step - 1)
        self.monitor.show(progress.step, loss, rates["tokens_per_second"], utilisation, left)
        if progress.step % self.config.log_every == 0 or progress.step in (1, self.steps):
            metrics |= {"learning_rate": learning_rate(self.config, progress.step - 1, self.steps)} | rates
            metrics |= {"flop_utilisation": utilisation} if utilisation else {}
            self.monitor.record(progress.step, "train", metrics | {"tokens": progress.tokens})
