import numpy as np
import pytest

import bert_jax
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.labelled import TextRecord
from bert_jax.data.labelled.conll import words_record
from bert_jax.errors import UserError
from bert_jax.models.model import Slots
from bert_jax.tasks.tagging import Tagging
from tests.tasks.planted import loaded, tokenizer, write

BIO = ("O", "B-LOC", "B-PER", "I-LOC", "I-PER")


def tagger(labels=BIO, kind="wordpiece", max_length=64):
    return Tagging(tokenizer(kind), tuple(labels), {"max_length": max_length})


def sentence(words, tags, line=1):
    return words_record(words.split(" "), tags.split(), None, f"a.conll:{line}")


def saying(task, tags):
    """The logits of a model that gives these tags."""
    return Slots(None, 9.0 * np.eye(len(task.labels))[[task.labels.index(tag) for tag in tags.split()]])


def test_an_entity_far_past_the_first_window_is_found_and_scored(tmp_path):
    model, words = loaded("tag"), ["the", "of", "and"] * 13 + ["Paris"]
    assert model.max_length == 16
    text = " ".join(words)
    [entity] = model.predict([text])[0]["entities"]
    assert (entity["label"], text[entity["start"] : entity["end"]]) == ("LOC", "Paris")
    data = write(tmp_path / "long.jsonl", [{"tokens": words, "tags": ["O"] * 39 + ["B-LOC"]}])
    assert bert_jax.evaluate("tag", model, data)["f1"] == 1


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_each_word_is_one_target_whatever_the_windows(kind):
    tags = "B-PER I-PER O B-LOC O O " * 5
    task, record = tagger(kind=kind, max_length=8), sentence(" ".join(["ann annbob in paris é it"] * 5), tags)
    examples = task.encode([record], training=True).examples
    assert examples.lengths.max() == 8
    assert [task.labels[tag] for tag in examples.targets if tag != NO_TARGET] == tags.split()


def test_a_word_without_tokens_does_not_take_the_next_words_tag():
    task, record = tagger(), sentence("in \u00ad paris", "O O B-LOC")
    examples = task.encode([record], training=True).examples
    assert [task.labels[tag] for tag in examples.targets if tag != NO_TARGET] == ["O", "B-LOC"]
    assert task.score([record], task.encode([record]), saying(task, "O B-LOC")).metrics["f1"] == 1


@pytest.mark.parametrize(
    "said",
    [
        "B-PER I-PER O B-LOC",
        "I-PER I-PER O I-LOC",
        "B-PER E-PER O S-LOC",
        "B-PER L-PER O U-LOC",
        "PER PER O LOC",
    ],
)
def test_a_model_may_use_any_scheme(said):
    task, gold = tagger(dict.fromkeys(said.split())), [sentence("ann bob in paris", "B-PER I-PER O B-LOC")]
    task.check_labels(gold)
    metrics = task.score(gold, task.encode(gold), saying(task, said)).metrics
    assert (task.headline, metrics["f1"], metrics["accuracy"]) == ("f1", 1, 1)

    raw = [TextRecord(" Ann  Bob in\tParis")]
    [found] = task.predict(raw, task.encode(raw), saying(task, said), 1)
    spans = [
        (entity["text"], entity["label"], entity["start"], entity["end"]) for entity in found["entities"]
    ]
    assert spans == [("Ann  Bob", "PER", 1, 9), ("Paris", "LOC", 13, 18)]


def test_parts_of_speech_are_not_joined():
    task, raw = tagger(["NOUN", "VERB"]), [TextRecord("ann bob is")]
    [found] = task.predict(raw, task.encode(raw), saying(task, "NOUN NOUN VERB"), 1)
    assert [entity["text"] for entity in found["entities"]] == ["ann", "bob", "is"]
    assert task.headline == "accuracy"


@pytest.mark.parametrize(("labels", "common", "rare"), [(BIO, "B-PER", "B-ORG"), (["NN", "VB"], "NN", "UH")])
def test_a_rare_tag_that_the_model_lacks_is_reported_and_counts_as_an_error(labels, common, rare, caplog):
    task, records = tagger(labels), [sentence("ann", common)] * 99 + [sentence("bob", rare, line=7)]
    task.check_labels(records)
    assert f"a.conll:7: Unknown tag {rare!r}" in caplog.text
    metrics = task.score(records, task.encode(records), saying(task, f"{common} " * 100)).metrics
    assert metrics[task.headline] == pytest.approx(0.99)


@pytest.mark.parametrize("tags", ["NN VB", "B-ORG O", "1 0"])
def test_data_with_other_tags_is_refused(tags):
    with pytest.raises(UserError, match=r"a\.conll:1: Unknown tag"):
        tagger().check_labels([sentence("ann is", tags)])


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ("O B-PER M-PER E-PER S-LOC", "B-PER M-PER E-PER O S-LOC"),
        ("b-loc b-per i-per o", "b-per i-per i-per o b-loc"),
    ],
)
def test_a_model_of_another_scheme_or_case_finds_whole_entities(labels, said):
    task, records = tagger(labels.split()), [sentence("the of and it Paris", "B-PER I-PER I-PER O B-LOC")]
    task.check_labels(records)
    given = records, task.encode(records), saying(task, said)
    assert [entity["text"] for entity in task.predict(*given, 1)[0]["entities"]] == ["the of and", "Paris"]
    assert (task.headline, task.score(*given).metrics["f1"]) == ("f1", 1)


def test_too_many_tags_are_refused():
    records = [sentence("the", f"t{number}") for number in range(5001)]
    with pytest.raises(UserError, match="up to 5,000 different tags, not 5,001"):
        Tagging.for_training(records, tokenizer("wordpiece"), {})
