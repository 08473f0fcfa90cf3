"""The examples of any pretraining step, with their targets, from the step's number alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bert_jax.config.references import is_reference
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.corpus import Corpus
from bert_jax.data.example_index import ExampleIndex, sampled
from bert_jax.data.examples import Examples, concatenate, map_arrays
from bert_jax.data.formats import Format
from bert_jax.data.masking import Masker, TargetMaker, target_share
from bert_jax.data.mixture import Member, Mixture
from bert_jax.data.phase import Phase
from bert_jax.data.randomness import address, stream
from bert_jax.data.scored import Sample, sample_of
from bert_jax.errors import UserError

_SEEN_TOKENS = 16_384
_SHARE_STEPS = 32


class Draw(NamedTuple):
    """A step's examples before any token is read, so that each host can read only its share."""

    lengths: np.ndarray
    take: Callable[[np.ndarray], Examples]


class PretrainingData:
    """Steps hold batch_size × their phase's length in tokens, give or take an example, in any format.

    Each phase has its own examples, order, masks and sample under data.max_tokens. Epochs count over both.
    """

    def __init__(
        self, text: Corpus | Mixture, config: PretrainConfig, add_targets: TargetMaker | None = None
    ) -> None:
        self.config, self.mixture = config, text if isinstance(text, Mixture) else Mixture.of(text)
        _require_known_tokens(self.mixture)
        data = config.data
        self._add_targets = add_targets or Masker(config.masking, self.mixture.tokenizer)
        self.long = self._phase("", data.max_length)
        self.short = self._phase("short ", data.short_length) if data.short_length else None
        self.tokens_per_step, self.num_tokens = self.long.tokens_per_step, self.long.num_tokens

        self.steps = config.train.steps or math.ceil((config.train.epochs or 0) * self._steps_per_epoch())
        self.short_steps = min(round(data.short_share * self.steps), self.steps - 1) if self.short else 0
        self._phases = [(self.short, self.short_steps)] if self.short else []
        self._phases.append((self.long, self.steps - self.short_steps))
        self.total_tokens = sum(steps * phase.tokens_per_step for phase, steps in self._phases)
        self.epochs = sum(steps / (phase.num_tokens / phase.tokens_per_step) for phase, steps in self._phases)
        self.member_epochs: list[float] = np.sum([p.epochs(steps) for p, steps in self._phases], 0).tolist()
        if own := config.masking.function or (is_reference(config.objective) and config.objective):
            self._try_own_targets(own)

    def examples(self, step: int, seed: int) -> Examples:
        drawn = self.draw(step, seed)
        return drawn.take(np.arange(len(drawn.lengths)))

    def draw(self, step: int, seed: int) -> Draw:
        phase = self.short if self.short and step < self.short_steps else self.long
        picks = phase.picks(step - self.short_steps * (phase is self.long), seed)
        masking = self.config.masking
        copies = picks.epochs % masking.copies if masking.mode == "static" else picks.epochs
        streams = [stream(phase.stream_name("mask", member), seed) for member in range(len(phase.indexes))]
        keys = address(np.concatenate(streams)[picks.members], picks.indices, copies)

        def take(some: np.ndarray) -> Examples:
            members, indices = picks.members[some], picks.indices[some]
            parts = [
                index.layout.examples(index.rows[indices[members == member]])
                for member, index in enumerate(phase.indexes)
            ]
            if len(parts) > 1:
                parts = [concatenate(parts).take(members.argsort(kind="stable").argsort())]
            return self._add_targets(parts[0], keys[some], step, self.steps)

        return Draw(picks.lengths, take)

    def measured_share(self) -> float:
        """Of the ordinary tokens that are targets, in a sample of steps from the whole run."""
        steps = np.unique(np.linspace(0, self.steps - 1, _SHARE_STEPS).astype(int)).tolist()
        drawn = (self.draw(step, self.config.seed) for step in steps)
        sample = concatenate([each.take(np.arange(min(len(each.lengths), 64))) for each in drawn])
        return target_share(sample, self.mixture.tokenizer)

    def seen_sample(self, max_length: int) -> Sample | None:
        """Text that the run trains on more than once, if any, laid out as held-out text is.

        Under data.max_tokens, its examples are no longer than those that are trained on.
        """
        repeated = [member for member, epochs in enumerate(self.member_epochs) if epochs > 1]
        count = _SEEN_TOKENS // (max_length * max(1, len(repeated)))
        return sample_of([self._seen_rows(member, max(1, count), max_length) for member in repeated])

    def _seen_rows(self, member: int, count: int, max_length: int) -> tuple[Format, np.ndarray]:
        phase, steps = max(self._phases, key=lambda each: each[0].epochs(each[1])[member])
        index, epochs = phase.indexes[member], phase.epochs(steps)[member]
        # After a whole epoch any example will do, so all seeds can be scored on the same ones.
        seed, known = (
            (0, len(index)) if epochs > 1 else (self.config.seed, math.ceil(epochs * len(index) / 2))
        )
        rows = index.rows[phase.order(member, 0, min(4 * count, known), seed)[0]]
        rows = rows[np.argsort(rows[:, 4], kind="stable")[:count]]  # a true pair is the longer stretch
        template = self.mixture.tokenizer.template
        layout = Format(self.mixture.members[member].text, "doc-sentences", max_length, template)
        if epochs > 1 and self.config.data.max_tokens is None:
            return layout, layout.sentences_from(rows[:, 0])
        return layout, layout.sentences_from(
            rows[:, 0], rows[:, 0] + rows[:, 1] + rows[:, 3] * (1 - rows[:, 4])
        )

    def _phase(self, name: str, length: int) -> Phase:
        data, members = self.config.data, self.mixture.members
        indexes = [self._index(member, length) for member in members]
        tokens = sum(index.num_tokens for index in indexes)
        if data.max_tokens is not None and data.max_tokens < tokens:
            indexes = [index.sample(data.max_tokens / tokens) for index in indexes]
        if self.config.nsp:
            for member, index in zip(members, indexes, strict=True):
                _require_true_pairs(member, index)
        return Phase(name, indexes, data.weights, self.config.train.batch_size * length)

    def _index(self, member: Member, length: int) -> ExampleIndex:
        data = self.config.data
        layout = Format(member.text, data.format, length, self.mixture.tokenizer.template)
        if layout.has_random_pairs and member.text.num_documents < 2:
            raise UserError(
                f"data.format={data.format} draws random segments from other documents, but {member.name} "
                "has only one document to train on. If blank lines part its documents, read the raw text "
                "with --set data.layout=paragraphs (for prepare, --layout paragraphs); if each line is one, "
                "with data.layout=lines. Or use data.format=full-sentences with nsp=false."
            )
        return ExampleIndex.of(layout, (member.identity, data.format, length))

    def _steps_per_epoch(self) -> float:
        long = self.num_tokens / self.tokens_per_step
        if self.short is None:
            return long
        share = self.config.data.short_share
        return 1 / (share * self.short.tokens_per_step / self.short.num_tokens + (1 - share) / long)

    def _try_own_targets(self, own: str) -> None:
        for step in {0, self.short_steps}:
            drawn = self.draw(step, self.config.seed)
            some = np.arange(min(len(drawn.lengths), 256))
            first, again = drawn.take(some), drawn.take(some[::-1]).take(some[::-1])
            if self.config.masking.function and not first.target_counts.any():
                raise UserError(
                    f"{own} chose no target in {len(some)} examples. Return True for the tokens to predict."
                )
            if not np.array_equal(first.lengths, drawn.lengths[some]):
                raise UserError(f"{own} changed the examples' number or lengths. Keep both.")
            same: list[bool] = []
            map_arrays(lambda *pair, same=same: same.append(np.array_equal(*pair)), vars(first), vars(again))
            if not all(same):
                raise UserError(
                    f"{own} chose other targets when asked again, so the run could not be repeated or "
                    "resumed. Take each example's randomness from its own rng or key."
                )


def _require_known_tokens(mixture: Mixture) -> None:
    unknown_id, counts = mixture.tokenizer.unk_id, mixture.token_counts
    share = 0 if unknown_id is None else counts[unknown_id] / counts.sum()
    if share > 0.5:
        raise UserError(
            f"{share:.0%} of the corpus's tokens are unknown to the tokenizer. Choose a model made for this "
            "language, or train a tokenizer with a larger tokenizer.vocab_size."
        )


def _require_true_pairs(member: Member, index: ExampleIndex) -> None:
    is_random = index.rows[sampled(len(index), 1000 / len(index)), 4]
    if len(is_random) >= 20 and is_random.mean() > 0.9:
        raise UserError(
            "NSP has next to no true pairs to learn from: nearly every document is a single sentence. "
            f"Check how {member.name} was split into documents, or set nsp=false."
        )
