import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_jax.data.examples import NO_TARGET, bounds_of
from bert_jax.data.labelled import QuestionRecord
from bert_jax.data.packing import Shape, Slots, fill_rows, pack
from bert_jax.tasks.answering import QuestionAnswering
from tests.tasks.planted import loaded, tokenizer


def reader(kind="wordpiece", **settings):
    return QuestionAnswering(tokenizer(kind), (), {"max_length": 64} | settings)


def question(context, answer=None):
    return QuestionRecord("who ?", context, ((answer, context.index(answer)),) if answer else ())


def oracle(features):
    """The logits of a model that has learnt the targets."""
    targets = features.examples.targets
    return Slots(None, 9.0 * (targets[targets != NO_TARGET, None] & [1, 2] > 0))


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
@pytest.mark.parametrize(
    ("context", "answer"),
    [
        ("paris is in it", "paris"),
        ("  paris is in it", "paris"),
        ("it is in paris", "in paris"),
        ("the é of bob .", "é of bob"),
        ("the of " * 30 + "ann bob" + " to it" * 9, "ann bob"),
    ],
)
def test_the_targets_decode_to_the_answer(kind, context, answer):
    task, records = reader(kind, max_length=24), [question(context, answer)]
    features = task.encode(records, training=True)
    [found] = task.predict(records, features, oracle(features), 1)
    assert (found["answer"], found["start"]) == (answer, context.index(answer))


def test_a_trained_model_finds_an_answer_in_a_late_window():
    context = "the of and " * 40 + "rome at it"
    model = loaded("qa2")
    assert len(model.task.encode([question(context)]).examples) > 2
    assert model.predict([{"question": "who ?", "context": context}])[0]["answer"] == "rome"


def test_the_threshold_decides_between_a_span_and_no_answer():
    records = [question("ann is")]
    logits = Slots(None, np.array([[2.0, 2.0], [1.0, 1.5], [0.0, 0.0]]))  # no answer leads by 1.5

    def answer(**settings):
        task = reader(**settings)
        return task.predict(records, task.encode(records), logits, 1)[0]["answer"]

    assert [answer(), answer(no_answer_threshold=1.6), answer(no_answer_threshold=1.4)] == ["ann", "ann", ""]


def test_an_answer_ends_after_it_starts_and_is_not_too_long():
    task, records = reader(max_answer_length=2), [question("ann bob in rome")]
    logits = Slots(None, np.array([[0, 0], [-1, 9], [8, 0], [0, 2], [0, 7]], np.float32))
    assert task.predict(records, task.encode(records), logits, 1)[0]["answer"] == "bob in"


def test_the_loss_is_each_windows_own_cross_entropy():
    records = [question("ann bob is", "ann bob"), question("it is in the of"), question("at rome", "rome")]
    examples = reader().encode(records, training=True).examples
    logits = np.random.default_rng(0).normal(size=(examples.target_counts.sum(), 2)).astype(np.float32)
    windows = np.split(logits, bounds_of(examples.target_counts)[1:-1])
    right = [(1, 2), (0, 0), (2, 2)]  # 0 is the window's first token, and the context follows
    expected = -np.mean([log_softmax(x, 0)[places, [0, 1]] for x, places in zip(windows, right, strict=True)])

    batch = pack(
        examples, fill_rows(examples, 16), Shape(rows=1, length=16, example_slots=4, target_slots=16)
    )
    assert len(batch.tokens) == 2  # one shard holds two windows
    in_slots = Slots(None, np.vstack([[[5.0, 5.0]], logits])[batch.target_ids])
    found = jax.jit(jax.vmap(reader().objective(None).of_logits))(in_slots, batch).sum()
    assert found == pytest.approx(expected, rel=1e-5)
