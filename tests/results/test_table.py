import csv
import io
import json

import pytest

from bert_jax.errors import UserError
from bert_jax.results.render import FORMATS
from bert_jax.results.table import build_table
from bert_jax.storage import write_json


def fake_study(folder, scores, data="dev-data"):
    """`scores`: arm -> for each seed, its fine-tuning accuracies; None is a diverged run."""
    cells = []
    for number, (arm, by_seed) in enumerate(scores.items()):
        for seed, repeats in enumerate(by_seed):
            names = [f"{number}-{seed}-{repeat}" for repeat in range(len(repeats))]
            cells.append({"arm": arm, "seed": seed, "pretrain": None, "finetune": {"sst2": names}})
            for name, score in zip(names, repeats, strict=True):
                metrics = {"accuracy": score, "majority_accuracy": 0.5, "examples": 9}
                result = {"headline": "accuracy", "metrics": metrics, "provenance": {"inputs": {"dev": data}}}
                file, content = (
                    ("failure.json", {"message": "NaN"}) if score is None else ("result.json", result)
                )
                write_json(folder / name / file, {"format_version": 1} | content)
    texts = {"name": "test", "scale": "demo", "question": "Why?", "paper_source": "a paper", "notes": []}
    paper = {"same": {"sst2/accuracy": 0.925, "race/accuracy": 0.6}}
    write_json(
        folder / "study.json",
        texts | {"format_version": 1, "metrics": {"sst2": []}, "paper": paper, "cells": cells},
    )
    return folder


SCORES = {
    "base": [[0.5, 0.7], [0.7], [0.8]],
    "better": [[0.65], [0.76], [0.84]],
    "same": [[0.62], [0.69], [0.79]],
    "unlucky": [[0.9, None], [0.9], [None]],
    "no-pretraining": [[0.58], [0.72], [0.75]],
}


def test_rows_by_hand(tmp_path):
    rows = {
        row["arm"]: row for row in json.loads(FORMATS["json"](build_table([fake_study(tmp_path, SCORES)])))
    }
    common = {"metric": "sst2/accuracy", "n": 3, "paper": None}
    assert rows["base"] == pytest.approx(
        common | {"arm": "base", "mean": 0.7, "sd": 0.1, "delta": None, "ci_low": None, "ci_high": None}
    )
    # The differences are 0.05, 0.06 and 0.04; t(2) is 4.3027.
    assert [rows["better"][key] for key in ("delta", "ci_low", "ci_high")] == pytest.approx(
        [0.05, 0.02516, 0.07484], abs=1e-5
    )
    assert rows["same"]["paper"] == 0.925
    assert (rows["unlucky"]["n"], rows["unlucky"]["ci_low"]) == (1, None)


def test_the_text_says_what_the_numbers_support(tmp_path):
    text = " ".join(FORMATS["text"](build_table([fake_study(tmp_path, SCORES)])).split())
    assert "better is higher on sst2/accuracy than base" in text
    assert "same can't be told apart from base" in text
    assert "2 diverged run(s) of unlucky" in text
    assert "base is not clearly above no-pretraining" in text
    assert "(majority class) 0.5000" in text and "test at demo scale" in text


def test_a_task_that_pretraining_does_not_help_gives_no_verdict(tmp_path):
    scores = SCORES | {"no-pretraining": [[0.95], [0.96], [0.97]]}
    text = " ".join(FORMATS["text"](build_table([fake_study(tmp_path, scores)])).split())
    assert "On sst2/accuracy, no arm is above no-pretraining" in text and "better is higher" not in text


def test_another_baseline(tmp_path):
    study = fake_study(tmp_path, SCORES)
    assert build_table([study], "better").rows[0].delta == pytest.approx(-0.05)
    with pytest.raises(UserError, match="Did you mean 'better'"):
        build_table([study], "beter")


def test_scores_on_other_data_are_not_subtracted(tmp_path):
    studies = [
        fake_study(tmp_path / name, {"base": SCORES["base"]}, data)
        for name, data in zip("abc", "xxy", strict=True)
    ]
    assert [(row.arm, row.delta) for row in build_table(studies).rows] == [
        ("a/base", None),
        ("b/base", 0),
        ("c/base", None),
    ]


def test_names_stay_text(tmp_path):
    name = r"=<b>|a_b 5%\x"
    table = build_table([fake_study(tmp_path, {name: SCORES["base"], "other": SCORES["same"]})])
    assert next(csv.DictReader(io.StringIO(FORMATS["csv"](table))))["arm"] == "'" + name
    assert r"=\textless{}b\textgreater{}\textbar{}a\_b 5\%\textbackslash{}x" in FORMATS["latex"](table)
    assert r"| =\<b\>\|a_b 5%\\x |" in FORMATS["markdown"](table)
