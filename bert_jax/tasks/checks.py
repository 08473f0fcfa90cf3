"""Tells the user what happened to their text on its way into the model."""

import logging
from dataclasses import dataclass

from bert_jax.tasks.base import Features
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_SHARE = 0.02


@dataclass
class InputCounts:
    records: int = 0
    truncated: int = 0
    tokens: int = 0
    unknown: int = 0

    def add(self, features: Features, tokenizer: Tokenizer) -> None:
        self.records += features.texts or len(features.record_bounds) - 1
        self.truncated += features.truncated
        self.tokens += len(features.examples.tokens)
        self.unknown += int((features.examples.tokens == tokenizer.unk_id).sum())

    def report(self, max_length: int, name: str = "Input", only_trouble: bool = False) -> None:
        if self.truncated or not only_trouble:
            log = logger.warning if self.truncated else logger.info
            log(f"{name}: {self.truncated:,} of {self.records:,} texts truncated to {max_length} tokens.")
        warn_of_unknown(self.unknown, self.tokens, name)


def warn_of_unknown(unknown: int, tokens: int, name: str = "Input") -> None:
    if unknown > _HIGH_UNKNOWN_SHARE * tokens:
        logger.warning(
            f"{name}: {unknown / tokens:.0%} of the tokens are unknown to this model. "
            "One made for this language, or a multilingual one, should do better."
        )
