"""What qualifies a score reaches every format."""

import json
import shutil

import pytest

from bert_jax.results.api import table
from tests.results import fakes
from tests.results.fakes import amend, study

SCORES = {"base": [0.7, 0.71, 0.73], "a": [0.8, 0.82, 0.81]}
OVERLAP = "3 test rows are also in the training data."


def every_format(paths, folder):
    results = table(paths)
    shown = {style: results.format(style) for style in ("text", "markdown", "latex", "csv", "json")}
    shown["report"] = results.report(folder / "report.html")[0].read_text()
    return {style: " ".join(text.split()) for style, text in shown.items()}


def words(paths):
    return " ".join(table(paths).format().split())


def test_a_runs_caveats_are_said_once_and_stay_with_their_scores(tmp_path):
    reused = {"1-0": "Made by earlier code."}
    folder = study(tmp_path / "study", tasks={"sst2": SCORES, "rte": SCORES, "mrpc": SCORES}, caveats=reused)
    amend(folder, "*-sst2-*", caveats=[OVERLAP])
    amend(folder, "*-rte-*", notes=["Scores are on the dev data.", OVERLAP])
    shown = every_format(folder, tmp_path)
    for style, text in shown.items():
        assert OVERLAP in text and "Made by earlier code." in text and "on the dev data" not in text
        assert style in ("csv", "json") or text.count(OVERLAP) == 1
    assert f"Every arm, on sst2 and rte: {OVERLAP}" in shown["text"] and "a: Made by" in shown["text"]
    caveats = {(x["arm"], x["metric"]): x["caveats"] for x in json.loads(shown["json"])}
    assert caveats["base", "sst2/accuracy"] == [OVERLAP] and caveats["base", "mrpc/accuracy"] == []
    assert caveats["a", "mrpc/accuracy"] == caveats["a", "mlm_loss"] == ["Made by earlier code."]


def test_runs_of_different_code_are_never_pooled_in_silence(tmp_path):
    folder = study(tmp_path, SCORES)
    amend(folder, "?-?", provenance={"code": "aaa"})
    amend(folder, "*-sst2-*", provenance={"code": "fff"})
    assert "code" not in words(folder)
    amend(folder, "1-2", provenance={"code": "bbb"})
    assert "a: Pretraining runs in this table differ in their code, and these scores pool" in words(folder)
    assert "Fine-tuning runs" not in words(folder) and all(row.caveats for row in table(folder).rows)


def test_the_same_settings_under_other_code_are_another_arm(tmp_path):
    old = study(tmp_path / "old", SCORES)
    new = shutil.copytree(old, tmp_path / "new")
    amend(new, "*-sst2-*", provenance={"code": "fff"})
    assert {row.arm: row.n for row in table([old, new]).rows} == {
        f"{folder}/{arm}": 3 for folder in ("old", "new") for arm in SCORES
    }
    assert "old/base and old/a, on sst2: Fine-tuning runs in this table differ" in words([old, new])


@pytest.mark.parametrize("baseline", ["base", "a"])
def test_an_own_masking_function_is_described_by_its_measured_share(tmp_path, baseline):
    study(tmp_path, SCORES, pretrain={"a": {"settings": {"masking.function": "own.py:choose"}}})
    assert "own masking" in table(tmp_path, baseline).format()
    amend(tmp_path, "?-?", data={"target_share": 0.602})
    text = " ".join(table(tmp_path, baseline).format().split())
    assert text.count("60% masking (measured)") == 1 and ("15% masking" in text) == (baseline == "base")


def test_control_characters_in_names_stay_text(tmp_path):
    scores = {"base\x1b[2J": SCORES["base"], "a\x07\x9b": SCORES["a"]}
    folder = study(tmp_path / "study", tasks={"task\x1b": scores}, name="study\x1b")
    for text in every_format(folder, tmp_path).values():
        assert text.isprintable()
    assert r"base\x1b[2J" in words(folder)
    assert len(fakes.plots(tmp_path / "report.html")) == 2


def test_every_metric_of_an_objective_reaches_the_table(tmp_path):
    own = {"rtd_loss": 0.3, "sop_accuracy": 0.9, "train_rtd_loss": 0.2, "train_aux/kl": 0.4}
    study(tmp_path / "a", SCORES, pretrain={"a": own})
    assert own.keys() <= {row.metric for row in table(tmp_path / "a").rows if row.arm == "a"}
    assert [name for name in own if name not in words(tmp_path / "a")] == ["train_rtd_loss"]

    run, metrics = fakes.pretraining(tmp_path / "run"), own | {"tokens_per_second": 9.0}
    fakes.write(run / "result.json", json.loads((run / "result.json").read_text()) | {"metrics": metrics})
    assert all("rtd" in text for text in every_format(run, tmp_path).values())
