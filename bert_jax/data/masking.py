"""Chooses the tokens to predict, and hides them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bert_jax.config.pieces import broken, call_with
from bert_jax.config.references import blaming, load_reference
from bert_jax.config.schedules import masking_rate
from bert_jax.config.sections import MaskingConfig
from bert_jax.data.examples import NO_TARGET, Examples, bounds_of, ranges
from bert_jax.data.randomness import address, below, uniform
from bert_jax.tokenization import Tokenizer

_ORDER, _ROUNDING, _SPAN, _ACTION, _REPLACEMENT = range(5)

# Gives examples their targets at a step of so many. Each one's depend on its tokens and its uint64 key.
TargetMaker = Callable[[Examples, np.ndarray, int, int], Examples]


def target_share(examples: Examples, tokenizer: Tokenizer) -> float:
    """Of the ordinary tokens, as they were before masking."""
    targets = examples.target_places
    ordinary = _is_ordinary(tokenizer)[examples.tokens]
    ordinary[targets] |= examples.tokens[targets] == tokenizer.mask_id
    return len(targets) / max(1, int(ordinary.sum()))


def _is_ordinary(tokenizer: Tokenizer) -> np.ndarray:
    """bool [vocab]: false for the special tokens."""
    is_ordinary = np.ones(tokenizer.vocab_size, bool)
    is_ordinary[tokenizer.special_ids] = False
    return is_ordinary


def with_next_tokens(examples: Examples, tokenizer: Tokenizer) -> Examples:
    targets = np.concatenate([examples.tokens[1:], examples.tokens[:1]])
    targets[~_is_ordinary(tokenizer).take(targets)] = NO_TARGET
    targets[examples.bounds[1:] - 1] = NO_TARGET
    return replace(examples, targets=targets)


def _ranks(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """uint64 values that sort units by example, and at random within each. Each example has `counts`."""
    return (np.arange(len(counts), dtype=np.uint64) << 40).repeat(counts) | address(keys, _ORDER) >> 24


class Masker:
    def __init__(self, config: MaskingConfig, tokenizer: Tokenizer, fewest: int = 0) -> None:
        """Token masking gives each example the `fewest` targets even where that raises the rate."""
        self.config, self.tokenizer, self.mask_id, self.fewest = config, tokenizer, tokenizer.mask_id, fewest
        self.is_ordinary = _is_ordinary(tokenizer)
        self.ordinary_ids = np.flatnonzero(self.is_ordinary)
        self.function: Any = config.function and load_reference(config.function)

    def __call__(self, examples: Examples, keys: np.ndarray, step: int = 0, steps: int = 1) -> Examples:
        """Masks each example. Its mask depends on its tokens and its uint64 key alone.

        Whether a target is masked, kept or replaced is drawn for each token, also within a word or span.
        """
        token_keys = address(keys.repeat(examples.lengths), examples.positions)
        rate = masking_rate(self.config, step, steps)
        if self.function:
            chosen = self._ask_function(examples, keys, rate=rate, step=step, steps=steps)
        else:
            chosen = self._choose(examples, keys, token_keys, rate)
        tokens, targets = examples.tokens.copy(), np.full_like(examples.tokens, NO_TARGET)
        targets[chosen] = tokens[chosen]

        action = uniform(token_keys[chosen], _ACTION)
        tokens[chosen[action < self.config.mask]] = self.mask_id
        swapped = chosen[action >= self.config.mask + self.config.keep]
        tokens[swapped] = self.ordinary_ids[below(len(self.ordinary_ids), token_keys[swapped], _REPLACEMENT)]
        return replace(examples, tokens=tokens, targets=targets)

    def _choose(
        self, examples: Examples, keys: np.ndarray, token_keys: np.ndarray, rate: float
    ) -> np.ndarray:
        """Takes units (tokens, words or spans) in random order until each example has its share.

        The unit that crosses the share is taken with the probability that keeps the mean rate exact,
        so an example with few units may get no target. Span lengths are geometric, in words.
        """
        ordinary = self.is_ordinary.take(examples.tokens)
        candidates = ordinary.nonzero()[0]
        available = examples.count_in_each(candidates)
        shares, rounding = rate * available, uniform(keys, _ROUNDING)
        if self.config.unit == "token":
            # All units have one size, so the number to take is known, and a sort does for an argsort.
            ranks = _ranks(token_keys[candidates], available)
            whole = shares.astype(np.int64)
            counts = np.maximum(whole + (whole + rounding < shares), self.fewest)
            last = (bounds_of(available)[:-1] + counts - 1).repeat(available)
            return candidates[(ranks <= np.sort(ranks)[last]) & (counts > 0).repeat(available)]

        firsts = self._opens_unit(examples, ordinary, token_keys)[candidates].nonzero()[0]
        heads, sizes = candidates[firsts], np.concatenate([firsts[1:], [len(candidates)]]) - firsts
        units = examples.count_in_each(heads)
        order = _ranks(token_keys[heads], units).argsort()
        size = sizes[order]
        before = size.cumsum() - size - bounds_of(available)[:-1].repeat(units)
        taken = np.empty(len(heads), bool)
        taken[order] = before + size * rounding.repeat(units) < shares.repeat(units)
        chosen = taken.nonzero()[0]
        return ranges(heads[chosen], sizes[chosen])

    def _opens_unit(self, examples: Examples, ordinary: np.ndarray, token_keys: np.ndarray) -> np.ndarray:
        opens = self.tokenizer.word_starts.take(examples.tokens)
        if self.config.unit == "span":
            opens &= uniform(token_keys, _SPAN) < 1 / self.config.span_words
        opens[1:] |= ~ordinary[:-1]
        opens[examples.bounds[:-1]] = True
        return opens

    def _ask_function(self, examples: Examples, keys: np.ndarray, **offered: float) -> np.ndarray:
        """The tokens that the user's `choose(tokens, rng, tokenizer)` marks in each example."""
        marks = []
        with blaming(self.config.function):
            for tokens, key in zip(
                np.split(examples.tokens.copy(), examples.bounds[1:-1]), keys, strict=False
            ):
                rng = np.random.default_rng(int(key))
                own = np.asarray(call_with(self.function, tokens, rng, self.tokenizer, **offered))
                if own.dtype != bool or own.shape != tokens.shape:
                    found = f"{own.dtype} of shape {own.shape} for {len(tokens)} tokens"
                    raise broken(self.function, f"returned {found}. Return one bool for each token.")
                marks += own.tolist()
        return np.flatnonzero(np.array(marks, bool) & self.is_ordinary[examples.tokens])
