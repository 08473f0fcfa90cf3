"""Hub data sets, read from local folders that have the hub's layout and columns."""

import json
from pathlib import Path

import pytest

from bert_jax.data.labelled import Columns, read_choices, read_glue, read_questions, read_tagged, read_texts
from bert_jax.data.labelled.glue import GLUE, glue_part
from bert_jax.errors import UserError
from bert_jax.studies.public_data import public_task

datasets = pytest.importorskip("datasets")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `datasets` prefers a folder of the same name to the hub
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def write(name, config, splits, **features):
        for split, rows in splits.items():
            dataset = datasets.Dataset.from_list(rows)
            for column, feature in features.items():
                dataset = dataset.cast_column(column, feature)
            dataset.to_parquet(f"{name}/{config}/{split}-00000-of-00001.parquet")
        files = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        card = json.dumps({"configs": [{"config_name": config, "data_files": files}]})
        Path(name, "README.md").write_text(f"---\n{card}\n---\n")

    return write


@pytest.mark.parametrize(
    ("task", "part", "expected"),
    [
        ("mnli", "dev_mismatched", "mnli@v1:validation_mismatched"),
        ("mnli", "test", "mnli@v1:test_matched"),
        ("mnli", "test_mismatched", "mnli@v1:test_mismatched"),
        ("mnli", "diagnostic", "ax@v1:test"),
        ("rte", "test", "rte@v1:test"),
    ],
)
def test_glues_other_parts(task, part, expected):
    assert glue_part(GLUE[task], "hf:nyu-mll/glue@v1:train", part) == f"hf:nyu-mll/glue/{expected}"


def test_glue(publish):
    def rows(*labels):
        return [{"premise": "a", "hypothesis": "b", "label": label, "idx": 0} for label in labels]

    names = datasets.ClassLabel(names=["entailment", "neutral", "contradiction"])
    publish("nyu-mll/glue", "mnli", {"validation_matched": rows(2, 0), "test_matched": rows(-1)}, label=names)
    for records in (
        read_glue("mnli", "hf:nyu-mll/glue", "dev", Columns()),
        read_texts("hf:nyu-mll/glue/mnli:validation_matched", Columns(), "classify"),
        read_texts("nyu-mll/glue/mnli/validation_matched-*.parquet", Columns(), "classify"),
    ):
        assert [(record.pair, record.label) for record in records] == [
            ("b", "contradiction"),
            ("b", "entailment"),
        ]
    assert read_glue("mnli", "hf:nyu-mll/glue/mnli", "test", Columns())[0].label is None
    with pytest.raises(UserError, match="has no labels"):
        read_texts("hf:nyu-mll/glue/mnli:test_matched", Columns(), "classify")
    with pytest.raises(UserError, match="validation_matched"):
        read_texts("hf:nyu-mll/glue/mnli:dev", Columns(), "classify")


def test_squad(publish):
    answers = {"text": ["b"], "answer_start": [2]}
    row = {"id": "1", "title": "T", "context": "a b", "question": "q", "answers": answers}
    publish("rajpurkar/squad", "plain_text", {"train": [row]})
    assert read_questions("hf:rajpurkar/squad:train", Columns())[0].answers == (("b", 2),)


def test_race(publish):
    row = {"example_id": "high1.txt", "article": "c", "answer": "C", "question": "q", "options": [*"wxyz"]}
    publish("ehovy/race", "all", {"test": [row]})
    [record] = read_choices("hf:ehovy/race/all:test", Columns())
    assert (record.context, record.options[record.label]) == ("c", "y")


def test_lists_of_class_ids_become_tags(publish):
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER"]))
    row = {"tokens": ["Ann", "ran"], "pos_tags": [3, 4], "ner_tags": [1, 0]}
    publish("someone/ner", "default", {"train": [row]}, ner_tags=tags)
    assert read_tagged("hf:someone/ner:train", Columns())[0].tags == ("B-PER", "O")


def test_the_split_must_be_named():
    with pytest.raises(UserError, match=":SPLIT"):
        read_questions("hf:rajpurkar/squad", Columns())


def test_the_bundled_studies_copy_of_conll_gets_its_tags_names(publish):
    task = public_task("ner")
    row = {"tokens": [*"abcdefghi"], "pos_tags": [0] * 9, "ner_tags": [*range(9)]}
    publish(task["train"].split(":")[1], "default", {"train": [row]})
    [record] = read_tagged(task["train"], Columns())
    assert " ".join(record.tags) == "O B-PER I-PER B-ORG I-ORG B-LOC I-LOC B-MISC I-MISC"


def test_a_revision_reaches_the_hub(monkeypatch):
    asked, rows = [], [{"sentence": "a", "label": 0}, {"sentence": "b", "label": 1}]

    def load_dataset(repository, config, split, revision, streaming):
        asked.append((repository, config, split, revision))
        return datasets.Dataset.from_list(rows)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    read_glue("sst2", "hf:nyu-mll/glue@v1", "dev", Columns())
    read_texts("hf:nyu-mll/glue/sst2@v1:validation", Columns(), "classify")
    assert asked == [("nyu-mll/glue", "sst2", "validation", "v1")] * 2
