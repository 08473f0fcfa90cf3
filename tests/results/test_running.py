"""Studies that go by their own results, with made-up losses in place of training."""

import numpy as np
import pytest

from bert_jax.results.api import table
from bert_jax.results.running import run_study
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.loading import load_study
from bert_jax.studies.manifest import write_manifest
from bert_jax.studies.planning import Planner
from tests.corpora import write_stories
from tests.results import fakes

STUDY = """
from bert_jax.studies.definition import new_study

def get_config(scale):
    study = new_study()
    study.corpus, study.pretrain.train.steps = "stories.jsonl", 10
    study.arms = {{"adamw": {{"train.optimizer": "adamw"}}, "muon": {{"train.optimizer": "muon"}}}}
    {more}
    return study
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the table's losses by arm, and the optimiser, rate and seed of each run that was launched."""
    monkeypatch.chdir(tmp_path)
    write_stories(tmp_path / "stories.jsonl", 30)

    def run(more, loss, wait=True):
        launched = set()

        def launch(launcher, wait):
            cells = launcher.planner.cells()
            for cell in cells:
                train = cell.pretrain.config.train
                launched.add(key := (train.optimizer, train.learning_rate, cell.seed))
                if wait:
                    fakes.pretraining(cell.pretrain.folder, cell.seed, mlm_loss=loss(*key))
            return write_manifest(launcher.planner, cells)

        monkeypatch.setattr(Launcher, "launch", launch)
        (tmp_path / "mine.py").write_text(STUDY.format(more=more))
        study = load_study("mine.py", "demo")
        run_study(Launcher(Planner(study, study, tmp_path / "out")), wait)
        return {row.arm: row for row in table("out").rows if row.metric == "mlm_loss"}, launched

    return run


@pytest.mark.parametrize(
    ("effect", "noise", "seeds", "reading"),
    [
        (0.5, 0.01, 3, "higher"),
        (0, 0.001, 3, "within margin"),
        (0.03, 0.01, 5, "higher"),
        (0, 1, 10, "can't tell"),
    ],
)
def test_seeds_are_added_until_the_answer_is_clear(run, effect, noise, seeds, reading):
    def loss(optimizer, rate, seed):
        return 4 + (optimizer == "muon") * (effect + noise * (seed % 3 - 1))

    rows, launched = run("study.seeds = 'auto'", loss)
    assert (rows["muon"].n, rows["muon"].reading, len(launched)) == (seeds, reading, 2 * seeds)


def test_each_arm_is_compared_at_its_own_best_point_on_other_seeds(run):
    def loss(optimizer, rate, seed):
        return 4 + abs(np.log10(rate / {"adamw": 0.001, "muon": 0.01}[optimizer]))

    rows, launched = run("study.grid = {'train.learning_rate': [0.001, 0.01, 0.1]}", loss)
    assert [(row.n, row.mean) for row in rows.values()] == [(3, 4), (3, 4)]
    assert {key[:2] for key in launched if key[2] < 3} == {("adamw", 0.001), ("muon", 0.01)}
    assert {seed for *_, seed in launched} == {0, 1, 2, 1000, 1001, 1002} and len(launched) == 18 + 6
    assert "edge (learning_rate=0.001)" in rows["adamw"].caveats[0] and not rows["muon"].caveats


@pytest.mark.parametrize(
    ("more", "seeds"),
    [("study.seeds = 'auto'", {0, 1, 2}), ("study.grid = {'masking.rate': [0.1, 0.2]}", {1000, 1001, 1002})],
)
def test_nothing_is_decided_before_the_jobs_have_ended(run, more, seeds):
    assert {seed for *_, seed in run(more, None, wait=False)[1]} == seeds
