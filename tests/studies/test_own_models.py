"""Arms with the user's own checkpoints and pieces."""

import json
from dataclasses import replace

import pytest

import bert_jax
from bert_jax.errors import UserError
from bert_jax.runs.pretrain_plan import step_flops
from bert_jax.studies import preflight
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.loading import load_study
from bert_jax.studies.planning import Planner
from tests.commands import launch
from tests.corpora import TINY_RUN
from tests.toy_study import write_toy_study

SHORT = {"train.steps": 2, "model.num_layers": 1, "train.optimizer": "adamw"}
PIECES = "def squared(x):\n    return x * x\ndef broken(x):\n    return y\n"
OWN = {"model.activation": "own.py:squared"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(write_toy_study(tmp_path, **SHORT))
    (tmp_path / "own.py").write_text(PIECES)
    return tmp_path


def planner_of(home, arms, name="rates.py", scale="demo", dry=False, **fields):
    study = replace(load_study(name, scale), arms=arms, **fields)
    return Planner(study, study, home / "out", dry=dry)


def test_an_arm_has_a_checkpoint_for_each_seed_and_names_their_code(home):
    for seed in range(3):
        settings = TINY_RUN | SHORT | OWN | {"seed": seed}
        bert_jax.pretrain("stories.jsonl", "fast-tiny", f"mine-{seed}", settings=settings)
    arms = {"pattern": {"checkpoint": "mine-{seed}"}, "list": {"checkpoint": ("mine-2", "mine-0", "mine-1")}}
    with pytest.raises(UserError, match=r"own\.py"):
        planner_of(home, arms).cells()
    arms = {name: arm | {"finetune.code": "own.py"} for name, arm in arms.items()}
    manifest = Launcher(planner_of(home, arms)).launch()
    started_from = [
        (cell["arm"], cell["seed"], json.loads((home / "out" / run / "config.json").read_text())["start"])
        for cell in json.loads(manifest.read_text())["cells"]
        for run in cell["finetune"]["animal"]
    ]
    expected = [
        ("pattern", 0, "mine-0"),
        ("list", 0, "mine-2"),
        ("pattern", 1, "mine-1"),
        ("list", 1, "mine-0"),
    ]
    assert started_from == expected
    table = bert_jax.table(manifest)
    assert "checkpoint" not in table.format().lower()  # as it would in the caveat of a single one
    assert {row["n"] for row in json.loads(table.format("json"))} == {2}


@pytest.mark.parametrize("listed", [("a",), ("a", "a")])
def test_each_seed_needs_a_checkpoint_of_its_own(home, listed):
    with pytest.raises(UserError, match="2 seeds need as many different checkpoints"):
        planner_of(home, {"mine": {"checkpoint": listed}}).cells()


def test_a_dry_run_leaves_a_teacher_on_the_hub(home, monkeypatch):
    monkeypatch.setattr("bert_jax.runs.pretrain_plan.locate", pytest.fail)
    arms = {"student": {"objective": "distillation", "teacher": "nobody/teacher"}}
    assert "not checked: nobody/teacher" in Launcher(planner_of(home, arms, dry=True)).dry_run()


@pytest.mark.parametrize(
    ("scale", "key"),
    [("demo", "model.activation"), ("small", "model.activation"), ("paper", "finetune.train.optimizer")],
)
def test_a_broken_piece_is_refused_without_the_corpus(home, monkeypatch, scale, key):
    monkeypatch.setattr(preflight, "_MOST_DRY_BYTES", 0)
    monkeypatch.setattr(preflight.pretrain, "prepare", pytest.fail)
    with pytest.raises(UserError, match=r"own\.py:4: NameError"):
        Launcher(planner_of(home, {"bad": {key: "own.py:broken"}}, "nsp", scale, dry=True, seeds=1)).dry_run()


def test_arms_at_equal_flops_get_steps_by_their_cost(home):
    arms = {"one": {"train.steps": 1000}, "two": {"model.num_layers": 2}, "electra": {"objective": "electra"}}
    cells = planner_of(home, arms, equal="flops", seeds=1, tasks={}).cells()
    one, *others = (cell.pretrain.config for cell in cells)
    for config in others:
        assert config.train.steps != 1000
        assert abs(config.train.steps - 1000 * step_flops(one) / step_flops(config)) <= 0.5


@pytest.mark.system
def test_workers_fine_tune_an_arm_with_own_pieces(home):
    study = (
        (home / "rates.py").read_text().replace('"train.learning_rate": 2e-2', '"model.activation": squared')
    )
    (home / "rates.py").write_text(PIECES + study)
    done = launch(home, "run", "rates.py", "--out", "out", "--arms", "fast", "--seeds", 1, "--workers", 2)
    assert done.returncode == 0, done.stderr
    (tuned,) = home.glob("out/finetune/fast-*")
    assert bert_jax.load(tuned, code="rates.py").bundle.spec.activation.endswith("rates.py:squared")
