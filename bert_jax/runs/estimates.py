"""What a run should cost, worked out from its settings."""

from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import EncoderSpec


def weight_count(spec: EncoderSpec) -> int:
    return spec.block_weights + spec.vocab_size * spec.hidden_size * (2 - spec.tie_embeddings)


def token_flops(spec: EncoderSpec, length: float, head_weights: float = 0) -> float:
    """Of the forward and backward products. `head_weights` is a mean over all tokens, scored or not."""
    seen = sum(
        min(length, 2 * spec.window(layer) + 1 if spec.window(layer) else length)
        for layer in range(spec.num_layers)
    )
    return 6 * (spec.block_weights + head_weights) + 12 * spec.hidden_size * seen


def step_tokens(config: PretrainConfig) -> float:
    """The mean over the length phases."""
    return sum(share * config.train.batch_size * length for share, length in _phases(config))


def step_flops(config: PretrainConfig) -> float:
    spec, scored = config.model, config.masking.rate if config.objective == "mlm" else 1
    head = scored * spec.hidden_size * (spec.hidden_size + config.tokenizer.vocab_size)
    return sum(
        share * config.train.batch_size * length * token_flops(spec, length, head)
        for share, length in _phases(config)
    )


def _phases(config: PretrainConfig) -> list[tuple[float, int]]:
    data = config.data
    if data.short_length is None:
        return [(1, data.max_length)]
    return [(data.short_share, data.short_length), (1 - data.short_share, data.max_length)]
