"""The examples that a pretrained model is scored on. No seed or training setting changes them."""

import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.config.sections import InputFormat
from bert_jax.data.corpus import CorpusPart
from bert_jax.data.example_index import map_index, sampled, write_index
from bert_jax.data.examples import Examples, concatenate
from bert_jax.data.formats import Format
from bert_jax.data.randomness import address, stream
from bert_jax.tokenization import Template


class Sample(NamedTuple):
    examples: Examples  # without targets
    keys: np.ndarray  # uint64 [examples], from which to draw them


def heldout_sample(
    parts: Sequence[CorpusPart], template: Template, max_length: int, max_tokens: int, name: InputFormat
) -> Sample | None:
    """About `max_tokens` of the parts' examples, the same share of each. Pairs need two documents."""
    indexes = []
    for layout in (Format(part, name, max_length, template) for part in parts):
        if len(layout.documents) > 2 or not layout.has_random_pairs:
            with tempfile.TemporaryFile() as file:  # raw text is scored as a whole, and may be large
                write_index(file, layout, layout.index())
                indexes.append((layout, *map_index(file)))
    total = sum(tokens for _, _, tokens in indexes)
    return sample_of([(layout, rows[sampled(len(rows), max_tokens / total)]) for layout, rows, _ in indexes])


def sample_of(chosen: Sequence[tuple[Format, np.ndarray]]) -> Sample | None:
    """From each format's index rows."""
    if not chosen:
        return None
    keys = address(stream("held-out mask"), np.concatenate([rows[:, 0] for _, rows in chosen]))
    return Sample(concatenate([layout.examples(rows) for layout, rows in chosen]), keys)
