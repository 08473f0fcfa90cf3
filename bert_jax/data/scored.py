"""The examples that a pretrained model is scored on. No seed or masking setting changes their targets."""

import tempfile
from collections.abc import Sequence

import numpy as np

from bert_jax.config.sections import InputFormat, MaskingConfig
from bert_jax.data.corpus import CorpusPart
from bert_jax.data.example_index import map_index, sampled, write_index
from bert_jax.data.examples import Examples, concatenate
from bert_jax.data.formats import Format
from bert_jax.data.masking import target_maker
from bert_jax.data.randomness import address, stream
from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer


def heldout_examples(
    parts: CorpusPart | Sequence[CorpusPart],
    tokenizer: Tokenizer,
    name: InputFormat,
    max_length: int,
    max_tokens: int,
    objective: str = "mlm",
) -> Examples:
    """About `max_tokens` of the parts' examples, the same share of each."""
    indexes = []
    for part in [parts] if isinstance(parts, CorpusPart) else parts:
        layout = Format(part, name, max_length, tokenizer.template)
        with tempfile.TemporaryFile() as file:  # raw text is scored as a whole, and may be large
            write_index(file, layout, layout.index())
            indexes.append((layout, *map_index(file)))
    share = max_tokens / sum(tokens for _, _, tokens in indexes)
    chosen = [(layout, rows[sampled(len(rows), share)]) for layout, rows, _ in indexes]
    return with_fixed_targets(chosen, tokenizer, objective)


def with_fixed_targets(
    chosen: Sequence[tuple[Format, np.ndarray]], tokenizer: Tokenizer, objective: str
) -> Examples:
    """The examples of each format's index rows, under BERT's masking or with the next tokens as targets."""
    examples = concatenate([layout.examples(rows) for layout, rows in chosen])
    keys = address(stream("held-out mask"), np.concatenate([rows[:, 0] for _, rows in chosen]))
    examples = target_maker(objective, MaskingConfig(), tokenizer, fewest=1)(examples, keys)
    if not examples.target_counts.any():
        raise UserError(
            "The text to score has only tokens that the tokenizer doesn't know. Check its language."
        )
    return examples
