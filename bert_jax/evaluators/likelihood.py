"""How likely a model finds texts: the pseudo-log-likelihood, or a causal model's log-likelihood.

Salazar et al. 2020 (arXiv 1910.14659) mask each piece in turn. Kauf and Ivanova 2023 (arXiv 2305.10588) hide
its word's later pieces too, which would give it away.
"""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.hardware import compiler_options, is_cpu
from bert_jax.backend.losses import cross_entropy
from bert_jax.backend.runner import Runner
from bert_jax.data.examples import NO_TARGET, Examples, Slices, assemble, bounds_of, ranges, special_count
from bert_jax.data.packing import Batch, Slots
from bert_jax.errors import UserError
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.tasks.checks import warn_of_unknown
from bert_jax.tasks.windows import cover
from bert_jax.tokenization import Encoded

logger = logging.getLogger(__name__)

UNSCORED = -1
_TOKENS_AT_ONCE = 1 << 19  # in masked copies, of which a text has its length squared
_TARGETS_AT_ONCE = 1 << 15


class Likelihoods(NamedTuple):
    """Each is [texts]."""

    log_likelihood: np.ndarray  # in nats
    tokens: np.ndarray


class Scorer:
    """A text past `max_length` is read in overlapping windows, each token where it has most context."""

    def __init__(self, bundle: Bundle, model: Transformer, max_length: int) -> None:
        if not bundle.heads.mlm:
            raise UserError(
                "This model has no masked-language-model head, so it gives no likelihoods. "
                "Choose a pretrained model that has one, or use `probe`."
            )
        self.tokenizer, self.max_length, self._model = bundle.tokenizer, max_length, model
        self.causal = bundle.task == "next-token"
        self._runner = Runner.lasting(model, bundle.params, _target_states)
        template = self.tokenizer.template
        self._template = template if template.prefix else replace(template, prefix=(self.tokenizer.cls_id,))
        self._room = max_length - special_count(self._template, False)

    def score(self, texts: Sequence[str], each_piece: bool = False) -> Likelihoods:
        """With `each_piece`, a word's later pieces stay visible."""
        encoded = self.tokenizer.encode(texts, parse_special=False)
        lengths, places = np.diff(encoded.bounds), np.arange(len(encoded.ids))
        warn_of_unknown(int((encoded.ids == self.tokenizer.unk_id).sum()), len(places))
        if long := int((lengths > self._room).sum()):
            logger.warning(
                f"{long:,} of {len(texts):,} texts are past {self.max_length} tokens, and are scored in "
                "overlapping windows."
            )
        hidden = None if each_piece else _rest_of_word(self.tokenizer.word_numbers(texts), encoded.bounds)
        return Likelihoods(self.sums(encoded, places, hidden), lengths)

    def sums(self, encoded: Encoded, turns: np.ndarray, hidden: np.ndarray | None = None) -> np.ndarray:
        """float64 [texts]: the sum of the scored tokens' log-probabilities.

        A text's tokens with equal `turns` [tokens] are masked together, and those that are UNSCORED never.
        `hidden` [tokens] counts the tokens to mask from each one on. A causal model needs no masks.
        """
        values = np.zeros(len(encoded.ids))
        for tokens, copies in self._copies(encoded, np.minimum(turns, 0) if self.causal else turns, hidden):
            values[tokens] = self._log_probabilities(copies)
        return text_sums(values, encoded.bounds)

    def _copies(
        self, encoded: Encoded, turns: np.ndarray, hidden: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, Examples]]:
        """Blocks of masked copies, one for each window and turn, with their targets' places in `encoded`."""
        windows = cover(np.diff(encoded.bounds), self._room, {"max_length": self.max_length})
        starts = encoded.bounds[windows.text] + windows.start
        window_of = np.arange(len(starts)).repeat(windows.own_end - windows.own_start)
        scored = np.flatnonzero(turns != UNSCORED)
        scored = scored[np.lexsort((turns[scored], window_of[scored]))]
        opens_copy = (np.diff(window_of[scored], prepend=-1) != 0) | (np.diff(turns[scored], prepend=-1) != 0)
        copied, target_bounds = window_of[scored[opens_copy]], np.append(opens_copy.nonzero()[0], len(scored))
        blocks = bounds_of(windows.length[copied])[:-1] // _TOKENS_AT_ONCE
        blocks += target_bounds[:-1] // _TARGETS_AT_ONCE
        edges = [*np.unique(blocks, return_index=True)[1], len(copied)]

        for first, end in itertools.pairwise(edges):
            chosen, tokens = copied[first:end], scored[target_bounds[first] : target_bounds[end]]
            copies = assemble(self._template, Slices(encoded.ids, starts[chosen], windows.length[chosen]))
            offsets, window = tokens - starts[window_of[tokens]], window_of[tokens]
            places = copies.bounds[:-1].repeat(np.diff(target_bounds[first : end + 1]))
            places += len(self._template.prefix) + offsets
            if not self.causal:
                counts = np.minimum(1 if hidden is None else hidden[tokens], windows.length[window] - offsets)
                copies.tokens[ranges(places, counts)] = self.tokenizer.mask_id
            targets = np.full(len(copies.tokens), NO_TARGET, np.int32)
            targets[places - self.causal] = encoded.ids[tokens]
            yield tokens, replace(copies, targets=targets)

    def _log_probabilities(self, copies: Examples) -> np.ndarray:
        """[targets]. A shard has few of them, so the decoder runs afterwards, on full blocks."""
        assert copies.targets is not None
        states, targets = self._runner.start(copies)().targets, copies.targets[copies.target_places]
        size = 128 if is_cpu() else 4096
        spare = -len(targets) % size
        states, labels = np.pad(states, [(0, spare), (0, 0)]), np.pad(targets, (0, spare))
        decode, params = _decoder(self._model), self._runner.params
        losses = [
            decode(params, states[at:][:size], labels[at:][:size]) for at in range(0, len(labels), size)
        ]
        return -np.concatenate(losses)[: len(targets)]


def text_sums(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """[tokens] -> [texts]."""
    return np.bincount(np.arange(len(bounds) - 1).repeat(np.diff(bounds)), values, len(bounds) - 1)


def _rest_of_word(words: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """[tokens]: the number of pieces from each to the end of its word."""
    starts = np.union1d(np.flatnonzero(np.diff(words)) + 1, bounds)
    return starts[1:].repeat(np.diff(starts)) - np.arange(len(words))


def _target_states(model: Transformer, batch: Batch) -> Slots:
    return Slots(None, model.states(batch, examples=False).targets)


@functools.cache
def _decoder(model: Transformer) -> jax.stages.Wrapped:
    def losses(params: Params, states: jax.Array, labels: jax.Array) -> jax.Array:
        return cross_entropy(model.apply({"params": params}, states, method="mlm_logits"), labels)

    return jax.jit(losses, compiler_options=compiler_options())
