"""What a run should cost, worked out from its settings."""

import statistics
from dataclasses import replace

from bert_jax.config.schedules import masking_rate
from bert_jax.config.sections import PretrainConfig


def step_tokens(config: PretrainConfig) -> float:
    """The mean over the length phases."""
    return sum(share * config.train.batch_size * length for share, length in _phases(config))


def step_flops(config: PretrainConfig) -> float:
    from bert_jax.objectives.catalogue import objective_of

    objective = objective_of(
        replace(config, model=replace(config.model, vocab_size=config.tokenizer.vocab_size))
    )
    rate = statistics.mean(masking_rate(config.masking, step, 100) for step in range(100))
    return sum(
        share * config.train.batch_size * length * objective.token_flops(length, rate)
        for share, length in _phases(config)
    )


def _phases(config: PretrainConfig) -> list[tuple[float, int]]:
    data = config.data
    if data.short_length is None:
        return [(1, data.max_length)]
    return [(data.short_share, data.short_length), (1 - data.short_share, data.max_length)]
