"""Chooses the tokens to predict, and hides them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from bert_jax.config.references import load_reference, located
from bert_jax.config.sections import MaskingConfig
from bert_jax.data.examples import NO_TARGET, Examples, bounds_of
from bert_jax.data.randomness import address, below, uniform
from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer

_ORDER, _ROUNDING, _SPAN, _ACTION, _REPLACEMENT = range(5)

# Gives examples their targets. Each one's depend on its own tokens and its uint64 key alone.
TargetMaker = Callable[[Examples, np.ndarray], Examples]


def target_maker(objective: str, config: MaskingConfig, tokenizer: Tokenizer) -> TargetMaker:
    if objective == "next-token":
        is_ordinary = _is_ordinary(tokenizer)
        return lambda examples, keys: _with_next_tokens(examples, is_ordinary)
    return (OwnMasker if config.function else Masker)(config, tokenizer)


def _is_ordinary(tokenizer: Tokenizer) -> np.ndarray:
    """bool [vocab]: false for the special tokens."""
    is_ordinary = np.ones(tokenizer.vocab_size, bool)
    is_ordinary[tokenizer.special_ids] = False
    return is_ordinary


def _with_next_tokens(examples: Examples, is_ordinary: np.ndarray) -> Examples:
    following = np.roll(examples.tokens, -1)
    targets = np.where(is_ordinary[following], following, NO_TARGET)
    targets[examples.bounds[1:] - 1] = NO_TARGET
    return replace(examples, targets=targets)


class Masker:
    def __init__(self, config: MaskingConfig, tokenizer: Tokenizer) -> None:
        self.config, self.tokenizer, self.mask_id = config, tokenizer, tokenizer.mask_id
        self.is_ordinary = _is_ordinary(tokenizer)
        self.ordinary_ids = np.flatnonzero(self.is_ordinary)

    def __call__(self, examples: Examples, keys: np.ndarray) -> Examples:
        """Masks each example. Its mask depends on its tokens and its uint64 key alone."""
        token_keys = address(np.repeat(keys, examples.lengths), examples.positions)
        chosen = self._choose(examples, keys, token_keys)
        tokens, targets = examples.tokens.copy(), np.full_like(examples.tokens, NO_TARGET)
        targets[chosen] = tokens[chosen]

        action = uniform(token_keys[chosen], _ACTION)
        tokens[chosen[action < self.config.mask]] = self.mask_id
        swapped = chosen[action >= self.config.mask + self.config.keep]
        tokens[swapped] = self.ordinary_ids[below(len(self.ordinary_ids), token_keys[swapped], _REPLACEMENT)]
        return replace(examples, tokens=tokens, targets=targets)

    def _choose(self, examples: Examples, keys: np.ndarray, token_keys: np.ndarray) -> np.ndarray:
        """Takes units (tokens, words or spans) in random order until each example has its share.

        The unit that crosses the share is taken with the probability that keeps the mean rate exact.
        The first is always taken, so that every example has a target.
        """
        ordinary = self.is_ordinary[examples.tokens]
        candidates = np.flatnonzero(ordinary)
        owners = examples.owners[candidates]
        opens_unit = self._opens_unit(examples, ordinary, token_keys)[candidates]
        heads = np.flatnonzero(opens_unit)
        sizes = np.diff(heads, append=len(candidates))

        draws = address(token_keys[candidates[heads]], _ORDER)
        order = np.argsort(owners[heads].astype(np.uint64) << 40 | draws >> 24)
        owner, size = owners[heads][order], sizes[order]
        available = np.bincount(owners, minlength=len(examples))
        before = np.cumsum(size) - size - bounds_of(available)[owner]
        crossing = before + size * uniform(keys, _ROUNDING)[owner]
        taken = np.empty(len(heads), bool)
        taken[order] = (crossing < self.config.rate * available[owner]) | (before == 0)
        return candidates[np.repeat(taken, sizes)]

    def _opens_unit(self, examples: Examples, ordinary: np.ndarray, token_keys: np.ndarray) -> np.ndarray:
        if self.config.unit == "token":
            return ordinary
        opens = self.tokenizer.word_starts[examples.tokens]
        if self.config.unit == "span":
            opens &= uniform(token_keys, _SPAN) < 1 / self.config.span_words
        opens[1:] |= ~ordinary[:-1]
        opens[examples.bounds[:-1]] = True
        return opens


class OwnMasker(Masker):
    """The targets are those that the user's `choose(tokens, rng, tokenizer)` marks in each example."""

    def __init__(self, config: MaskingConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        self.function = load_reference(str(config.function))
        file, _, self.name = str(config.function).rpartition(":")
        self.file = Path(file).resolve()

    def _choose(self, examples: Examples, keys: np.ndarray, token_keys: np.ndarray) -> np.ndarray:
        tokens, chosen = examples.tokens.copy(), np.empty(len(examples.tokens), bool)
        bounds = examples.bounds.tolist()
        for start, end, key in zip(bounds, bounds[1:], keys.tolist(), strict=False):
            try:
                marks = np.asarray(
                    self.function(tokens[start:end], np.random.default_rng(key), self.tokenizer)
                )
            except Exception as error:
                raise located(error, self.file) from None
            if marks.dtype != bool or marks.shape != (end - start,):
                line = getattr(getattr(self.function, "__code__", None), "co_firstlineno", 1)
                raise UserError(
                    f"{self.file}:{line}: {self.name} returned {marks.dtype} of shape {marks.shape} for "
                    f"{end - start} tokens. Return one bool for each token."
                )
            chosen[start:end] = marks
        return np.flatnonzero(chosen & self.is_ordinary[examples.tokens])
