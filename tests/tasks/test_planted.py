"""Each task learns its planted problem, and the saved model says the same as the run."""

import logging

import numpy as np
import pytest

import bert_jax
from tests.tasks.planted import NAMES, PROBLEMS, loaded, rows, trained

BLANKS = ["", "  ", "\u200b\u00ad"]  # the last is not empty, but has no tokens


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_problem_is_learnt_and_scored_the_same_after_reloading(name):
    run, model = trained(name), loaded(name)
    assert run.metrics[model.task.headline] > 0.9
    again = bert_jax.evaluate(run.task, model, run.test)
    assert again["examples"] == 40
    assert again.pop("caveats", None) == run.metrics.get("caveats")
    assert again == pytest.approx({metric: run.metrics[metric] for metric in again}, rel=1e-3)


def inputs(name):
    return [" ".join(row["tokens"]) if "tokens" in row else row for row in rows(name, 40, seed=1)]


def share_right(name, is_right):
    return np.mean(list(map(is_right, rows(name, 40, seed=1), loaded(name).predict(inputs(name)))))


@pytest.mark.parametrize("name", ["classify", "pairs", "choice", "linear"])
def test_predicted_labels_are_those_that_were_scored(name):
    right = share_right(name, lambda row, found: row["label"] == found["label"])
    assert right == pytest.approx(trained(name).metrics["accuracy"])


def test_predicted_label_lists_are_those_that_were_scored():
    right = share_right("multilabel", lambda row, found: sorted(row["labels"]) == sorted(found["label"]))
    assert right == pytest.approx(trained("multilabel").metrics["accuracy"])


def test_scores_come_back_on_their_own_scale():
    assert share_right("regress", lambda row, found: abs(row["score"] - found["score"]) < 30_000) == 1


@pytest.mark.parametrize("name", ["qa", "qa2"])
def test_predicted_answers_are_those_that_were_scored(name):
    def is_right(row, found):
        return row["answer"] == found["answer"] == row["context"][found["start"] : found["end"]]

    assert share_right(name, is_right) == pytest.approx(trained(name).metrics["exact_match"])
    assert ("no_answer_threshold" in loaded(name).bundle.settings) == (name == "qa2")


@pytest.mark.parametrize("name", ["tag", "bilstm"])
def test_predicted_entities_are_the_planted_ones(name):
    def is_right(row, found):
        planted = [(word, NAMES[word]) for word in row["tokens"] if word in NAMES]
        return planted == [(entity["text"], entity["label"]) for entity in found["entities"]]

    assert share_right(name, is_right) > 0.9


@pytest.mark.parametrize("name", ["classify", "multilabel", "regress", "linear"])
def test_blank_texts_get_a_finite_prediction(name):
    found = loaded(name).predict(BLANKS)
    assert len(found) == 3
    assert all(np.isfinite(each["score"]).all() for each in found)


@pytest.mark.parametrize("name", ["tag", "bilstm"])
def test_blank_texts_have_no_entities(name):
    assert loaded(name).predict(BLANKS) == [{"entities": []}] * 3
    found = loaded(name).predict([*BLANKS, "to the bob of it"])
    assert [len(each["entities"]) for each in found] == [0, 0, 0, 1]


def test_blank_contexts_questions_and_options():
    found = loaded("qa").predict([("who ?", blank) for blank in BLANKS] + [("", "bob")])
    assert [each["answer"] for each in found] == ["", "", "", "bob"]
    [found] = loaded("choice").predict([{"options": BLANKS}])
    assert found["score"] == pytest.approx(1 / 3, abs=1e-4)


@pytest.mark.parametrize("name", ["pairs", "regress", "qa"])
def test_an_export_loses_nothing(name, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        loaded(name).export(tmp_path)
    assert not caplog.messages
    exported = bert_jax.load(tmp_path, "float32").predict(inputs(name))
    expected = [found["score"] for found in loaded(name).predict(inputs(name))]
    assert [found["score"] for found in exported] == pytest.approx(expected, rel=1e-4)
