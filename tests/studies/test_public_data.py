from dataclasses import replace

import pytest

from bert_jax.errors import UserError
from bert_jax.studies.definition import Downstream
from bert_jax.studies.loading import load_study
from bert_jax.studies.public_data import with_local_data

FILES = ["wikipedia_en/a", "glue/SST-2/train.tsv", "glue/MRPC/dev.tsv"]
SUBSET = ["pair_subsets/MNLI/train.json", "nli_dev/mnli/dev.jsonl"]


def local(folder, scale, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return with_local_data(load_study("nsp", scale), folder)


def test_what_the_folder_lacks_stays_on_the_hub(tmp_path):
    study = local(tmp_path, "small", *FILES)
    assert study.corpus == (str(tmp_path / "wikipedia_en"),)
    assert study.tasks["sst2"].train == str(tmp_path / "glue/SST-2")
    assert study.tasks["mrpc"].train == study.tasks["mnli"].train == "hf:nyu-mll/glue"


def test_a_subset_is_named_and_never_stands_in_at_paper_scale(tmp_path):
    small = local(tmp_path, "small", *FILES, *SUBSET)
    assert small.tasks["mnli"].dev == str(tmp_path / SUBSET[1]) and not small.tasks["mnli"].as_paper
    assert "trained on a subset" in small.tasks["mnli"].note
    assert local(tmp_path, "paper").tasks["mnli"].train == "hf:nyu-mll/glue"


def test_a_folder_with_none_of_the_data_is_refused(tmp_path):
    with pytest.raises(UserError, match="has none of the study's data"):
        local(tmp_path, "small", "notes.txt")


def test_a_path_can_start_from_the_folder(tmp_path):
    tasks = {"own": Downstream("classify", "{data-dir}/train.csv", "dev.csv")}
    study = replace(load_study("nsp", "small"), corpus=("{data-dir}/books", "notes"), tasks=tasks)
    found = with_local_data(study, tmp_path)
    assert found.corpus == (f"{tmp_path}/books", "notes")
    assert found.tasks["own"].sources == {"train": f"{tmp_path}/train.csv", "dev": "dev.csv"}
    with pytest.raises(UserError, match=r"books\. Name that folder with --data-dir"):
        with_local_data(study, None)
