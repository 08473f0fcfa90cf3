"""Ideas that the package knows nothing of, each as an arm of one study from files outside it."""

import ast
import json
import shutil
from pathlib import Path

import pytest

import bert_jax
from bert_jax.hub.export import export
from bert_jax.studies.loading import load_study
from tests.commands import output_of
from tests.corpora import TINY_RUN
from tests.hub.toys import make_bundle
from tests.toy_study import table_rows, write_animals

OBJECTIVES = "sentence_order", "electra", "distillation"
RUN = TINY_RUN | {"model.num_layers": 1, "train.steps": 4, "train.optimizer": "adamw"}
STUDY = """
import distillation, electra, own, sentence_order


def get_config(scale):
    study = own.get_config(scale)
    study.corpus, study.seeds, study.tasks = {corpus!r}, 1, {{}}
    study.pretrain = {settings} | {{"heldout.evaluators": study.pretrain.heldout.evaluators}}
    no_decoder = {{"heldout.evaluators": []}}
    study.arms |= {{
        "order": {{"objective": sentence_order.SentenceOrder, "data.format": "consecutive-pair"}},
        "electra": {{"objective": electra.Electra}} | no_decoder,
        "distilled": {{"objective": distillation.Distillation, "teacher": "teacher"}},
    }}
    return study
"""
SEEDED = """
from bert_jax.studies.definition import new_study


def get_config(scale):
    study = new_study()
    study.arms, study.seeds = {"own": {"checkpoint": "model-{seed}"}}, 2
    study.tasks = {"animal": {"task": "classify", "train": "animals.csv", "settings": {"train.steps": 2}}}
    return study
"""


def test_the_manuals_study_names_its_classes_and_functions(own):
    arms = load_study(str(own), "demo").arms
    assert arms["rms-norm"] == {"model.norm": f"{own}:RMSNorm"}
    assert arms["lion"]["train.optimizer"] == f"{own}:lion"


def test_the_manuals_examples_are_short(own):
    pieces = [x for x in ast.parse(own.read_text()).body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
    assert {"relu_squared", "RMSNorm", "ALiBi", "lion"} <= {piece.name for piece in pieces}
    assert max(piece.end_lineno - piece.lineno + 1 for piece in pieces) <= 25


@pytest.mark.system
def test_each_idea_runs_as_an_arm(own, corpus, tmp_path):
    for path in (own, *(Path(bert_jax.__file__).parent / "objectives" / f"{x}.py" for x in OBJECTIVES)):
        shutil.copy(path, tmp_path)
    bert_jax.pretrain(
        corpus, "modernbert-tiny", tmp_path / "teacher", settings=RUN | {"tokenizer.kind": "wordpiece"}
    )
    settings = RUN | {"tokenizer.kind": str(tmp_path / "teacher")}
    (tmp_path / "ideas.py").write_text(STUDY.format(corpus=str(corpus), settings=settings))
    output_of("run", "ideas.py", "--out", "out", folder=tmp_path)

    rows = table_rows(tmp_path, "out")
    own_metrics = {"order": "sop_accuracy", "electra": "rtd_loss", "distilled": "teacher_loss"}
    assert {*own_metrics.items(), ("spot-the-swap", "swap_loss"), ("alibi", "copy_accuracy")} <= rows.keys()
    arms = "baseline", "relu-squared", "rms-norm", "alibi", "lion", "decaying-masks", "order", "distilled"
    assert len({rows[arm, "mlm_loss"]["mean"] for arm in arms}) == len(arms)
    for arm in own_metrics:
        (config,) = tmp_path.glob(f"out/pretrain/{arm}-*/config.json")
        assert json.loads(config.read_text())["objective"].startswith(str(tmp_path))


@pytest.mark.system
def test_an_arm_has_its_own_checkpoint_for_each_seed(tmp_path):
    for seed in (0, 1):
        export(make_bundle(num_layers=1, init_std=0.02 + seed), tmp_path / f"model-{seed}")
    write_animals(tmp_path / "animals.csv")
    (tmp_path / "seeded.py").write_text(SEEDED)
    output_of("run", "seeded.py", "--out", "out", folder=tmp_path)
    assert table_rows(tmp_path, "out")["own", "animal/accuracy"]["n"] == 2
    for seed in (0, 1):
        (model,) = tmp_path.glob(f"out/finetune/own-seed{seed}-*/model/config.json")
        assert json.loads(model.read_text())["encoder"]["init_std"] == 0.02 + seed
