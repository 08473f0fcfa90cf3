"""What the loop is asked to train, and how far it has come."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from bert_jax.backend import Params
from bert_jax.config.sections import TrainConfig
from bert_jax.data.examples import Examples
from bert_jax.errors import DivergedError
from bert_jax.training.step import Loss


class Drawn(Protocol):
    """A step's examples, whose tokens need not have been read yet."""

    @property
    def lengths(self) -> np.ndarray: ...

    @property
    def take(self) -> Callable[[np.ndarray], Examples]: ...


# The examples of a step, from its number and the seed.
Source = Callable[[int, int], Drawn]


@dataclass(frozen=True)
class Job:
    objective: Loss
    source: Source
    longest: int  # example, in tokens
    steps: int
    seed: int
    config: TrainConfig
    folder: Path
    title: str
    evaluate: Callable[[int, Params], dict[str, float]] = lambda step, params: {}
    evaluate_at: Container[int] = ()
    checkpoint_at_end: bool = True
    short_phase: tuple[int, int] = (0, 0)  # the first so many steps have examples of at most this length
    data: Hashable = field(default_factory=object)  # equal for sources that give the same examples
    # The model FLOPs of a step, from its examples' lengths and its number of targets.
    flops: Callable[[np.ndarray, int], float] | None = None
    on_divergence: Callable[[DivergedError], None] = lambda error: None

    @property
    def longest_from(self) -> dict[int, int]:
        """The longest example of each phase, by the phase's first step."""
        short_steps, short = self.short_phase
        return {0: short} if short_steps >= self.steps else {0: short, short_steps: self.longest}

    @property
    def program(self) -> Hashable:
        """Equal for jobs that can be trained together."""
        config = replace(self.config, learning_rate=None)
        return self.objective, config, self.steps, self.longest, self.short_phase, self.checkpoint_at_end


@dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    tokens: int = 0
    # In steps alone: no compilation, evaluation or saving. Runs that share a step share its time equally.
    seconds: float = 0.0
    final_losses: dict[str, float] = field(default_factory=dict)
    flops: float = 0.0
    together: int = 1  # the runs in the latest step

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds

    @property
    def rates(self) -> dict[str, float]:
        flops = {"model_flops_per_second": self.flops / self.seconds} if self.flops else {}
        return {"tokens_per_second": self.tokens_per_second} | flops
