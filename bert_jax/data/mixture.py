"""The text that a run draws its examples from: one corpus, or several with one tokenizer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bert_jax.data.corpus import Corpus, CorpusPart

if TYPE_CHECKING:
    from bert_jax.tokenization import Tokenizer


@dataclass(frozen=True)
class Member:
    """Training text with a weight, an order and epochs of its own. No example reaches outside it."""

    name: str
    identity: str
    text: CorpusPart


@dataclass(frozen=True)
class Mixture:
    identity: str
    corpora: list[Corpus]  # their training parts are the members' text, whole or in stretches
    members: list[Member]

    @classmethod
    def of(cls, corpus: Corpus, name: str = "the corpus") -> "Mixture":
        return cls(corpus.identity, [corpus], [Member(name, corpus.identity, corpus.train)])

    @property
    def tokenizer(self) -> "Tokenizer":
        return self.corpora[0].tokenizer

    @property
    def token_counts(self) -> np.ndarray:
        """int64 [vocab], in all the training text, unweighted."""
        return np.sum([corpus.token_counts for corpus in self.corpora], axis=0)
