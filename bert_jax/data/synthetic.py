"""Random examples, for work that depends only on their shapes."""

import numpy as np

from bert_jax.config.sections import PretrainConfig
from bert_jax.data.examples import NO_TARGET, Examples, bounds_of, ranges


def random_examples(config: PretrainConfig, lengths: np.ndarray | None = None) -> Examples:
    """With the objective's share of targets. By default, a step's examples at their full length."""
    if lengths is None:
        lengths = np.full(config.train.batch_size, config.data.max_length)
    rng, bounds = np.random.default_rng(0), bounds_of(lengths)
    tokens, targets = rng.integers(config.model.vocab_size, size=(2, bounds[-1]), dtype=np.int32)
    share = config.masking.rate if config.objective == "mlm" else 1
    targets[ranges(0 * lengths, lengths) >= share * lengths.repeat(lengths)] = NO_TARGET
    labels = rng.integers(2, size=len(lengths), dtype=np.int32) if config.nsp else None
    return Examples(tokens, np.zeros_like(tokens), bounds, targets, labels)
