import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from bert_jax.data.labelled import TextRecord
from bert_jax.data.packing import Slots
from bert_jax.tasks import classification
from bert_jax.tasks.catalogue import NamedTask
from tests.tasks.planted import tokenizer


def task_for(name, labels):
    records = [TextRecord("it is", label=label) for label in labels]
    return NamedTask.find(name).for_training(records, tokenizer("wordpiece"), {"max_length": 8}), records


@pytest.mark.parametrize(
    ("name", "labels", "f1", "named"),
    [
        ("classify", ["defect"] + ["sound"] * 9, 0, "defect"),
        ("classify", ["fine"] * 9 + ["spam"], 2 / 11, "spam"),
        ("classify", ["bad"] * 12 + ["good"] * 13, 26 / 38, None),
        ("glue/sst2", ["negative"] + ["positive"] * 9, 18 / 19, None),
    ],
)
def test_f1_of_a_model_that_always_says_the_second_class(name, labels, f1, named):
    task, records = task_for(name, labels)
    scores = task.score(records, task.encode(records), Slots(np.tile([0.0, 1.0], (len(labels), 1)), None))
    assert scores.metrics["f1"] == pytest.approx(f1)
    assert scores.caveats == ((f"f1 is that of {named!r}, the rare class.",) if named else ())
    assert task.saved_settings == {"max_length": 8, "pairs": False}


def test_a_part_is_scored_on_the_class_of_the_whole():
    task, records = task_for("classify", ["a"] * 2 + ["b"] * 8)
    scores = task.score(records, task.encode(records), Slots(np.tile([0.0, 1.0], (10, 1)), None))
    assert scores.of_part(np.arange(3))["f1"] == 0


def test_joined_labels_are_trained_as_several():
    task, records = task_for("classify", ["late", "late; rude", "rude"])
    flags = task.encode(records, training=True).examples.take(np.arange(3)).labels
    assert (task.name, task.labels, flags.tolist()) == (
        "multilabel",
        ("late", "rude"),
        [[1, 0], [1, 1], [0, 1]],
    )


def test_memory_follows_the_labels_present():
    task, records = task_for("classify", [(f"c{number}",) for number in range(4000)])
    tracemalloc.start()
    task.check_labels(records)
    task.encode(records, training=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 / 2


@pytest.mark.parametrize("several", [False, True])
def test_scoring_in_parts_gives_scikit_learns_scores(monkeypatch, several):
    rng = np.random.default_rng(0)
    logits, gold = rng.normal(size=(50, 11)), rng.random((50, 11)) < 0.4 if several else np.arange(50) % 11
    task, records = task_for(
        "classify", [tuple(map(str, np.flatnonzero(x))) if several else str(x) for x in gold]
    )
    features, sizes = task.encode(records), []

    def run(examples):
        sizes.append(len(examples))
        return Slots(logits[sum(sizes[:-1]) : sum(sizes)], None)

    monkeypatch.setattr(classification, "_LOGITS_AT_ONCE", 110)
    found = task.score(records, features, task.outputs_to_score(run, features.examples)).metrics
    predicted = logits > 0 if several else logits.argmax(-1)
    assert max(sizes) <= 10
    assert found["macro_f1"] == pytest.approx(f1_score(gold, predicted, average="macro"))
    assert found["accuracy"] == pytest.approx(accuracy_score(gold, predicted))
