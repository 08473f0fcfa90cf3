"""Schedules for the learning rate and the masking rate: the factor at `step`, counted from 0, of `steps`."""

import math
from collections.abc import Callable

from bert_jax.config.pieces import call_with, resolve
from bert_jax.config.sections import MaskingConfig, TrainConfig


def _wsd(step: int, steps: int, decay_steps: int) -> float:
    return min(1.0, (steps - step) / max(1, min(decay_steps, steps)))


# None reaches 0, which would waste the last step.
SCHEDULES: dict[str, Callable[..., float]] = {
    "constant": lambda step, steps: 1.0,
    "linear": lambda step, steps: (steps - step) / steps,
    "cosine": lambda step, steps: (1 - math.cos(math.pi * (steps - step) / steps)) / 2,
    "wsd": _wsd,
    # ModernBERT's, from Hägele et al. 2024, arXiv 2405.18392.
    "wsd-sqrt": lambda step, steps, decay_steps: 1 - math.sqrt(1 - _wsd(step, steps, decay_steps)),
}


def learning_rate(config: TrainConfig, step: int, steps: int) -> float:
    """The schedule begins where the warm-up ends."""
    assert config.learning_rate is not None
    warmup = round(config.warmup * steps)
    if step < warmup:
        return config.learning_rate * (step + 1) / warmup
    schedule, decay_steps = resolve(config.schedule, SCHEDULES), round(config.decay * steps)
    return config.learning_rate * float(
        call_with(schedule, step - warmup, steps - warmup, decay_steps=decay_steps)
    )


def masking_rate(config: MaskingConfig, step: int, steps: int) -> float:
    factor = float(resolve(config.schedule, SCHEDULES)(step, steps))
    return config.final_rate + (config.rate - config.final_rate) * factor
