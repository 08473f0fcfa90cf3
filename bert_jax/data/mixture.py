"""The text that a run draws its examples from: one corpus, or several with one tokenizer."""

import logging
from dataclasses import dataclass

import numpy as np

from bert_jax.data.corpus import Corpus, CorpusPart
from bert_jax.data.prepare import CorpusRequest, divide, joint_identity, prepare_corpus, source_ranges
from bert_jax.errors import UserError
from bert_jax.storage import digest
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)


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
        return cls(corpus.identity, [corpus], [Member(name, _of(corpus), corpus.train)])

    @property
    def tokenizer(self) -> Tokenizer:
        return self.corpora[0].tokenizer

    @property
    def token_counts(self) -> np.ndarray:
        """int64 [vocab], in all the training text, unweighted."""
        return np.sum([corpus.token_counts for corpus in self.corpora], axis=0)


def _of(corpus: Corpus, *stretch: int) -> str:
    """A member's identity. Other code may have made other tokens of the same text."""
    return digest([corpus.identity, corpus.content, *stretch])


def prepare_mixture(request: CorpusRequest) -> Mixture:
    """All the raw text becomes one corpus, so its tokenizer and held-out part don't depend on the weights."""
    prepared, raw = divide(request)
    corpora = list(prepared.values())
    members = {path: Member(path, _of(corpus), corpus.train) for path, corpus in prepared.items()}
    for path, corpus in prepared.items():
        logger.info("%s: %s.", path if request.paths[1:] else "Corpus", corpus.summary())
    if raw:
        corpora.append(corpus := prepare_corpus(raw))
        whole = Member(", ".join(raw.paths), _of(corpus), corpus.train)
        members |= _stretches(corpus, raw) if raw.apart and raw.paths[1:] else {raw.paths[0]: whole}
    identity = joint_identity([corpus.identity for corpus in corpora])
    # Weights go by the paths' order. Without them, the order is the identity's.
    paths = request.paths if request.apart else members
    return Mixture(identity, corpora, [members[path] for path in paths])


def grouping(request: CorpusRequest) -> str:
    """Which text each weight is for, given the corpora's identity."""
    prepared, raw = divide(request)
    ranges = source_ranges(raw) if raw else {}
    return digest([prepared[path].identity if path in prepared else ranges[path] for path in request.paths])


def _stretches(corpus: Corpus, request: CorpusRequest) -> dict[str, Member]:
    ranges, members = source_ranges(request), {}
    starts = corpus.source_starts(max(end for _, end in ranges.values()))
    for path, (first, end) in ranges.items():
        if starts[first] == starts[end]:
            raise UserError(
                f"{path} has no text to train on: it is empty, or all of it is held out. "
                "Add documents to it, or lower data.heldout_fraction."
            )
        text = corpus.train.between(starts[first], starts[end])
        members[path] = Member(path, _of(corpus, first, end), text)
    return members
