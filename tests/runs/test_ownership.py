"""Which runs a command takes for its own."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import bert_jax
from bert_jax.backend import hardware
from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError
from bert_jax.runs.execute import execute
from bert_jax.runs.first_release import first_identity
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import plan_pretraining
from bert_jax.studies.folders import Folders
from tests.corpora import TINY_RUN, write_stories
from tests.toy_study import write_animals

SETTINGS = TINY_RUN | {"train.steps": 4, "train.checkpoint_every": 2, "model.num_layers": 1}
OWN = {"masking.function": "own.py:choose"}
CHOOSE = """from helper import RATE
def choose(tokens, rng, tokenizer):
    return rng.random(len(tokens)) < RATE
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_stories(tmp_path / "stories.jsonl")
    write_animals(tmp_path / "animals.csv")
    Path("own.py").write_text(CHOOSE)
    set_rate(0.2)


def set_rate(rate):
    Path("helper.py").write_text(f"RATE = {rate}\n")


def pretrain(settings, out="run", corpus="stories.jsonl", **options):
    return bert_jax.pretrain(corpus, "bert-tiny", out, settings=SETTINGS | settings, **options)


def plan(settings=OWN, reuse=False):
    return replace(
        plan_pretraining(["stories.jsonl"], "bert-tiny", [SETTINGS, settings], Columns()), reuse=reuse
    )


def result(out="run"):
    return json.loads(Path(out, "result.json").read_text())


def interrupt(out="run"):
    Path(out, "result.json").unlink()
    for part in ("model", "checkpoints/4"):
        shutil.rmtree(Path(out, part), ignore_errors=True)


def test_an_edit_to_an_imported_module_makes_another_run():
    old = pretrain(OWN)
    set_rate(0.6)
    with pytest.raises(UserError, match=r"other code \(changed since: helper\.py\).*--reuse"):
        pretrain(OWN)
    reused = pretrain(OWN, reuse=True)
    assert "--reuse" in reused.pop("caveats")[0] and reused == old
    assert pretrain(OWN, out="new")["train_mlm_loss"] != old["train_mlm_loss"]
    assert result("new")["identity"] != result()["identity"]
    assert "differ in their code" in bert_jax.table(["run", "new"]).format()

    interrupt()
    assert "resumed with --reuse" in pretrain(OWN, reuse=True)["caveats"][0]
    assert "--reuse" in bert_jax.table("run").format()
    for rate in (0.6, 0.2):  # it is now the work of neither
        set_rate(rate)
        with pytest.raises(UserError, match="other code"):
            pretrain(OWN)


def test_a_worker_refuses_a_plan_that_other_code_made():
    planned = plan({})
    with pytest.raises(UserError, match=r"x\.py has changed since the run was planned"):
        execute(replace(planned, package_code=planned.package_code | {"x.py": "1"}), Path("run"), "")


def test_a_run_without_its_model_trains_again():
    def finetune():
        given = {
            "dev": "animals.csv",
            "test": "more.csv",
            "settings": {"train.steps": 4, "train.checkpoint_every": 2},
        }
        return bert_jax.finetune("classify", "run", "train.csv", "tuned", **given)

    for name, word in (("train", "night"), ("more", "barn")):
        Path(f"{name}.csv").write_text(Path("animals.csv").read_text().replace("the ", f"{word} "))
    for out, run in (("run", lambda: pretrain({})), ("tuned", finetune)):
        run()
        weights = Path(out, "model/model.safetensors").read_bytes()
        shutil.rmtree(Path(out, "model"))
        run()
        assert Path(out, "model/model.safetensors").read_bytes() == weights


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
def test_a_run_keeps_its_precision_on_another_processor(stage, monkeypatch):
    settings = {"precision": "auto", "train.steps": 4, "train.checkpoint_every": 2}

    def run():
        if stage == "pretrain":
            return pretrain(settings)
        return bert_jax.finetune("classify", "start", "animals.csv", "run", settings=settings)

    pretrain({}, "start")
    monkeypatch.setattr(hardware, "_multiplies_bfloat16", lambda: False)
    run()
    interrupt()
    monkeypatch.setattr(hardware, "_multiplies_bfloat16", lambda: True)
    run()
    assert result()["provenance"]["precision"] == "float32"


def work_in(planned, name="arm"):
    """Begins the plan's run in a study's folder, without training."""
    folder = RunFolder(Folders(Path("study")).place(planned, name).folder, planned)
    with folder.claim({}):
        (folder.path / "metrics.jsonl").write_text("{}\n")
    return folder.path


def test_a_study_takes_no_run_that_two_codes_worked_on():
    first = work_in(plan())
    set_rate(0.6)
    assert work_in(plan(reuse=True)) == first
    second = work_in(plan())
    set_rate(0.2)
    third = work_in(plan())
    assert len({first, second, third}) == 3 and work_in(plan()) == third


def test_reuse_takes_no_run_of_another_file_with_the_same_function_name():
    first = work_in(plan())
    Path("rival.py").write_text(CHOOSE.replace("< RATE", "> RATE"))
    assert work_in(plan({"masking.function": "rival.py:choose"}, reuse=True)) != first


def test_the_first_release_named_a_run_with_an_own_function_like_this():
    assert first_identity(plan()) == "c199c470fd3ca602"  # as commit 1d3844b gave it
