"""The masked examples of any pretraining step, from the step's number alone."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from bert_jax.config.sections import InputFormat, MaskingConfig, PretrainConfig
from bert_jax.data.corpus import Corpus, CorpusPart
from bert_jax.data.examples import Examples, bounds_of
from bert_jax.data.formats import INDEX_COLUMNS, Format
from bert_jax.data.masking import Masker
from bert_jax.data.randomness import address, permute, shuffled, stream
from bert_jax.errors import UserError
from bert_jax.storage import atomic, cache_dir, digest
from bert_jax.tokenization import Tokenizer

_INDEX_VERSION = 2
_WINDOW_STEPS = 16


class Draw(NamedTuple):
    """A step's examples before any token is read, so that each host can read only its share."""

    lengths: np.ndarray
    take: Callable[[np.ndarray], Examples]


class PretrainingData:
    """Steps hold batch_size × max_length tokens, give or take an example, whatever the format."""

    def __init__(self, corpus: Corpus, config: PretrainConfig) -> None:
        data = config.data
        _require_known_tokens(corpus)
        self.config = config
        self.format = Format(corpus.train, data.format, data.max_length, corpus.tokenizer.template)
        self.masker = Masker(config.masking, corpus.tokenizer)
        self.index, self.num_tokens = _cached_index(
            self.format, [corpus.identity, data.format, data.max_length]
        )
        if data.max_tokens is not None and data.max_tokens < self.num_tokens:
            self.index = _sample(self.index, data.max_tokens / self.num_tokens)
            self.num_tokens = int(self.format.lengths(self.index).sum())

        if config.nsp:
            _require_true_pairs(self.index)

        self.tokens_per_step = config.train.batch_size * data.max_length
        steps_per_epoch = self.num_tokens / self.tokens_per_step
        self.steps = config.train.steps or math.ceil((config.train.epochs or 0) * steps_per_epoch)
        self.epochs = self.steps / steps_per_epoch
        self._window = functools.lru_cache(maxsize=1)(self._find_window)

    def examples(self, step: int, seed: int) -> Examples:
        drawn = self.draw(step, seed)
        return drawn.take(np.arange(len(drawn.lengths)))

    def draw(self, step: int, seed: int) -> Draw:
        indices, epochs, steps = self._window(step // _WINDOW_STEPS, seed)
        mine = steps == step % _WINDOW_STEPS
        masking = self.config.masking
        copies = epochs[mine] % masking.copies if masking.mode == "static" else epochs[mine]
        keys = address(stream("mask", seed), indices[mine], copies)
        rows = self.index[indices[mine]]
        return Draw(
            self.format.lengths(rows), lambda some: self.masker(self.format.examples(rows[some]), keys[some])
        )

    def _find_window(self, window: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A window of steps takes a fixed stretch of the shuffled examples and shares it out by tokens.

        Returns each example's index, epoch, and step within the window.
        """
        size = len(self.index)
        first, end = (
            w * _WINDOW_STEPS * self.tokens_per_step * size // self.num_tokens for w in (window, window + 1)
        )
        indices, epochs = shuffled(first, end, size, seed)
        bounds = bounds_of(self.format.lengths(self.index[indices]))
        steps, place = (bounds[:-1] + bounds[1:]) * _WINDOW_STEPS // (2 * bounds[-1]), np.arange(len(indices))
        # At batch size 1, a long example could straddle a step and leave it empty.
        steps = np.minimum.accumulate(steps - place) + place
        return indices, epochs, np.maximum(steps, _WINDOW_STEPS - len(indices) + place)


def heldout_examples(
    part: CorpusPart, tokenizer: Tokenizer, name: InputFormat, max_length: int, max_tokens: int
) -> Examples:
    """Held-out examples under BERT's masking. No training setting or seed changes them."""
    layout = Format(part, name, max_length, tokenizer.template)
    index = np.concatenate(list(layout.index()))
    index = _sample(index, max_tokens / layout.lengths(index).sum())
    keys = address(stream("held-out mask"), index[:, 0])
    masked = Masker(MaskingConfig(), tokenizer)(layout.examples(index), keys)
    if not masked.target_counts.any():
        raise UserError(
            "The text to score has only tokens that the tokenizer doesn't know. Check its language."
        )
    return masked


def _require_known_tokens(corpus: Corpus) -> None:
    unknown_id = corpus.tokenizer.unk_id
    share = 0 if unknown_id is None else corpus.token_counts[unknown_id] / corpus.token_counts.sum()
    if share > 0.5:
        raise UserError(
            f"{share:.0%} of the corpus's tokens are unknown to the tokenizer. Choose a model made for this "
            "language, or train a tokenizer with a larger tokenizer.vocab_size."
        )


def _require_true_pairs(index: np.ndarray) -> None:
    is_random = _sample(index, 1000 / len(index))[:, 4]
    if len(is_random) >= 20 and is_random.mean() > 0.9:
        raise UserError(
            "NSP has next to no true pairs to learn from: nearly every document is a single sentence. "
            "Check how the corpus was split into documents, or set nsp=false."
        )


def _sample(index: np.ndarray, share: float) -> np.ndarray:
    count = min(len(index), max(1, round(share * len(index))))
    return index[np.sort(permute(np.arange(count), len(index), stream("sample")))]


def _cached_index(layout: Format, identity: list[object]) -> tuple[np.ndarray, int]:
    """The memory-mapped index and its number of tokens, which the file's last row holds."""

    def blocks() -> Iterator[np.ndarray]:
        tokens = 0
        for block in layout.index():
            tokens += int(layout.lengths(block).sum())
            yield block
        yield np.full((1, INDEX_COLUMNS), tokens)

    path = cache_dir("examples") / digest([_INDEX_VERSION, *identity])
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with atomic(path) as draft, draft.open("wb") as file:
                file.writelines(block.astype("<i8").tobytes() for block in blocks())
    rows = np.asarray(np.memmap(path, "<i8", "r")).reshape(-1, INDEX_COLUMNS)
    return rows[:-1], int(rows[-1, 0])
