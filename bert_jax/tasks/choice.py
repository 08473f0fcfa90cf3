"""Multiple choice: each option is read with the context, and the options compete in one softmax."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bert_jax.data.examples import assemble, bounds_of, ranges
from bert_jax.data.labelled import read_choices
from bert_jax.data.packing import Slots
from bert_jax.errors import UserError
from bert_jax.models.model import Transformer
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores, ranked, softmax
from bert_jax.tasks.objective import TaskLoss

_BLANK = re.compile(r"(?<!\w)_+(?!\w)")


class MultipleChoice(Task):
    name = "choice"
    input_shape = "choice"
    headline = "accuracy"
    num_outputs = 1
    read = staticmethod(read_choices)

    def objective(self, model: Transformer) -> TaskLoss:
        return TaskLoss(model, joint_loss=_choice_loss)

    def check_labels(self, records: Records) -> None:
        for record in records:
            if record.label is None:
                raise UserError(f"{record.where} does not say which option is right. Use a file that does.")

    def encode(self, records: Records, training: bool = False) -> Features:
        counts = np.array([len(record.options) for record in records])
        contexts = self.tokenize([record.context for record in records])
        starts, lengths = contexts.starts.repeat(counts), contexts.lengths.repeat(counts)
        endings = self.tokenize([_complete(x.question, option) for x in records for option in x.options])
        # The context gives way first: only the endings tell options apart.
        budget = self.budget(pairs=True)
        kept = np.minimum(lengths, np.maximum(budget - endings.lengths, budget // 4))
        second = replace(endings, lengths=np.minimum(endings.lengths, budget - kept))
        examples = assemble(self.tokenizer.template, replace(contexts, starts=starts, lengths=kept), second)
        if training:
            option = ranges(0 * counts, counts)
            is_right = option == np.repeat([record.label for record in records], counts)
            examples = replace(examples, labels=np.stack([option == 0, is_right], axis=1).astype(np.int32))
        bounds, cut = bounds_of(counts), lengths + endings.lengths > budget
        return Features(examples, bounds, int(np.logical_or.reduceat(cut, bounds[:-1]).sum()))

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        predictions = []
        by_question = np.split(logits.examples[:, 0], features.record_bounds[1:-1])
        for record, scores in zip(records, by_question, strict=True):
            best = ranked(range(len(scores)), softmax(scores), top_k)
            predictions.append(best | {"option": record.options[best["label"]]})
        return predictions

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        gold = np.array([record.label for record in records])
        predicted = [best["label"] for best in self.predict(records, features, logits, 1)]
        return item_scores(_choice_metrics, gold, np.array(predicted))


def _choice_metrics(gold: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    majority = np.bincount(gold).max() / len(gold)
    return {"accuracy": float((gold == predicted).mean()), "majority_accuracy": float(majority)}


def _complete(question: str, option: str) -> str:
    """The option goes in the question's blank, if it has one."""
    parts = _BLANK.split(question, maxsplit=1)
    return option.join(parts) if len(parts) == 2 else f"{question} {option}".strip()


def _choice_loss(logits: Array, labels: Array, real: Array) -> Array:
    """`labels` [options, 2] says which option opens a question, and which is right."""
    opens, is_right = labels.T
    question, size = jnp.where(real, jnp.cumsum(opens), 0), len(labels) + 1
    scores = logits[:, 0] - jax.ops.segment_max(jax.lax.stop_gradient(logits[:, 0]), question, size)[question]
    totals = jax.ops.segment_sum(jnp.exp(scores), question, size)[question]
    return ((jnp.log(totals) - scores) * is_right).sum() / opens.sum()
