"""Extractive question answering: the start and end of a span of the context, or no answer."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from bert_jax import metrics
from bert_jax.config.sections import LONGEST_ANSWER
from bert_jax.data.examples import NO_TARGET, Slices, assemble, bounds_of, ranges
from bert_jax.data.labelled import read_questions
from bert_jax.data.packing import Batch, Slots
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores, softmax
from bert_jax.tasks.windows import cover
from bert_jax.tokenization import Tokenizer

# A window's targets are its first token, which stands for "not here", and its context. Their values:
_IS_START, _IS_END = 1, 2


class _Answer(NamedTuple):
    start: int  # characters
    end: int
    probability: float
    null_probability: float
    null_margin: float  # the logits of "no answer" less those of this span


class QuestionAnswering(Task):
    name = "qa"
    classifier = "token"
    input_shape = "question"
    default_length = 384
    headline = "f1"
    num_outputs = 2
    read = staticmethod(read_questions)

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        may_abstain = not all(record.answers for record in records)
        return cls(tokenizer, (), settings | ({"no_answer_threshold": 0.0} if may_abstain else {}))

    @staticmethod
    def loss(logits: Slots, batch: Batch) -> Array:
        owners = jnp.where(batch.target_ids > 0, batch.example_ids.ravel()[batch.target_places], -1)
        member = (batch.slot_ids[:, None] == owners)[..., None]
        gold = member & (batch.targets[:, None] & jnp.array([_IS_START, _IS_END]) > 0)
        totals = jax.nn.logsumexp(jnp.where(member, logits.targets, -1e9), axis=1)
        losses = totals - jnp.where(gold, logits.targets, 0).sum(1)
        return batch.example_mean(losses.mean(-1))

    def encode(self, records: Records, training: bool = False) -> Features:
        """`alignment` holds, for each window, the character spans [tokens, 2] of its context."""
        template = self.tokenizer.template
        numbers: dict[str, int] = {}  # many questions share a context
        context_of = np.array([numbers.setdefault(record.context, len(numbers)) for record in records])
        contexts = self.tokenizer.encode(list(numbers), spans=True)
        assert contexts.spans is not None
        questions = self.tokenize([record.question.strip() for record in records])
        budget = self.budget(pairs=True)
        asked = np.minimum(questions.lengths, budget // 2)

        windows = cover(np.diff(contexts.bounds)[context_of], budget - asked, self.settings)
        starts = contexts.bounds[context_of][windows.text] + windows.start
        question = replace(questions, starts=questions.starts[windows.text], lengths=asked[windows.text])
        examples = assemble(template, question, Slices(contexts.ids, starts, windows.length))
        spans = [
            contexts.spans[start:end] for start, end in zip(starts, starts + windows.length, strict=True)
        ]

        targets = np.full(len(examples.tokens), NO_TARGET, np.int32)
        context_places = examples.bounds[1:] - len(template.suffix) - windows.length
        targets[examples.bounds[:-1]] = targets[ranges(context_places, windows.length)] = 0
        for window, number in enumerate(windows.text if training else ()):
            found = _answer_tokens(
                records[number].answers,
                spans[window],
                windows.start[window] == 0,
                window + 1 == windows.text_bounds[number + 1],
            )
            first, last = (
                context_places[window] + found if found is not None else [examples.bounds[window]] * 2
            )
            targets[first] |= _IS_START
            targets[last] |= _IS_END
        truncated = int((asked < questions.lengths).sum())
        return Features(replace(examples, targets=targets), windows.text_bounds, truncated, spans)

    def _answers(self, features: Features, logits: Slots) -> list[_Answer]:
        longest = self.settings.get("max_answer_length", LONGEST_ANSWER)
        bounds = bounds_of(features.examples.target_counts)
        answers = []
        for first, end in zip(features.record_bounds[:-1], features.record_bounds[1:], strict=True):
            best, null = (-1e9, 0, 0, 0.0), (np.inf, 1.0)
            for window in range(first, end):
                scores = logits.targets[bounds[window] : bounds[window + 1]].T
                spans = features.alignment[window]
                starts, ends = softmax(scores)
                # The context has no answer only if no window has one.
                null = min(null, (scores[:, 0].sum(), starts[0] * ends[0]))
                if len(spans):
                    ahead = np.pad(scores[1, 1:], (0, min(longest, len(spans)) - 1), constant_values=-np.inf)
                    sums = scores[0, 1:, None] + sliding_window_view(ahead, min(longest, len(spans)))
                    start, extent = divmod(int(sums.argmax()), sums.shape[1])
                    chance = starts[1 + start] * ends[1 + start + extent]
                    best = max(
                        best, (sums.max(), int(spans[start, 0]), int(spans[start + extent, 1]), chance)
                    )
            answers.append(
                _Answer(best[1], best[2], float(best[3]), float(null[1]), float(null[0] - best[0]))
            )
        return answers

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        threshold = self.settings.get("no_answer_threshold", np.inf)
        return [
            {"answer": "", "start": 0, "end": 0, "score": found.null_probability}
            if found.null_margin > threshold
            else {
                "answer": record.context[found.start : found.end],
                "start": found.start,
                "end": found.end,
                "score": found.probability,
            }
            for record, found in zip(records, self._answers(features, logits), strict=True)
        ]

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        gold, contexts = _gold(records)
        predicted = [found["answer"] for found in self.predict(records, features, logits, 1)]
        scores = item_scores(metrics.squad_metrics, gold, predicted, contexts)
        if all(gold) or "no_answer_threshold" in self.settings:
            return scores
        caveat = (
            f"{sum(not answers for answers in gold)} of {len(gold)} questions have no answer, but this model "
            "always gives one. If it was trained to abstain, use it with --no-answer-threshold 0."
        )
        return scores._replace(caveats=(caveat,))

    def calibrate(self, records: Records, features: Features, logits: Slots) -> dict[str, Any]:
        if "no_answer_threshold" not in self.settings:
            return {}
        gold, contexts = _gold(records)
        answers = self._answers(features, logits)
        spans = [context[found.start : found.end] for context, found in zip(contexts, answers, strict=True)]
        margins = [found.null_margin for found in answers]
        return {"no_answer_threshold": metrics.best_no_answer_threshold(gold, spans, margins, contexts)}


def _gold(records: Records) -> tuple[list[list[str]], list[str]]:
    """Each question's accepted answers, and its context."""
    return [[text for text, _ in x.answers] for x in records], [x.context for x in records]


def _answer_tokens(
    answers: tuple[tuple[str, int], ...], spans: np.ndarray, opens: bool, closes: bool
) -> np.ndarray | None:
    """The first and last token of the first answer, if all of it is in this window of the context."""
    if not answers or not len(spans):
        return None
    text, start = answers[0]
    start, end = start + len(text) - len(text.lstrip()), start + len(text.rstrip())
    inside = np.flatnonzero((spans[:, 1] > start) & (spans[:, 0] < end))
    whole = (opens or spans[0, 0] <= start) and (closes or spans[-1, 1] >= end)
    return inside[[0, -1]] if whole and len(inside) else None
