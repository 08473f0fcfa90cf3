"""Checks that a tokenizer can read a corpus, before all of it is tokenized."""

import logging

import numpy as np

from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)


def check_coverage(tokenizer: Tokenizer, texts: list[str], is_new: bool) -> None:
    """It counts characters, since one unknown token can stand for a whole protein."""
    ids, _, spans = tokenizer.encode(texts, spans=True, parse_special=False)
    assert spans is not None
    lengths = spans[:, 1] - spans[:, 0]
    unknown = lengths[ids == tokenizer.unk_id]
    if (share := unknown.sum() / max(lengths.sum(), 1)) <= 0.01:
        return
    longest = getattr(tokenizer.backend.model, "max_input_chars_per_word", np.inf)
    if 2 * unknown[unknown > longest].sum() > unknown.sum():
        cause = f"it reads no word of over {longest} characters. Train a new tokenizer on this text"
    elif is_new:
        cause = "it has no room for the rarer characters. Choose a larger vocabulary, or the bpe tokenizer"
    else:
        cause = "it lacks these characters. Choose a model made for this language, or train a new tokenizer"
    message = f"{share:.0%} of the text is unknown to the tokenizer: {cause}."
    if share > 0.5:
        raise UserError(message)
    logger.warning(message)
