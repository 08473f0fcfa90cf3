"""Arms that branch from a trunk, and scored snapshots."""

import json
from pathlib import Path

import pytest

import bert_jax
from bert_jax.studies.loading import study_config
from tests.daily.study import BRANCHED, pretraining, weights
from tests.results import fakes


def test_branches_take_over_their_own_seeds_trunk(results, branched):
    plain, runs = pretraining(results), pretraining(branched)
    for seed in (0, 1):
        trunk, branch = runs.path["low", seed], runs.path["high", seed]
        assert weights(trunk) == weights(plain.path["low", seed])
        assert weights(branch) not in (weights(trunk), weights(plain.path["high", seed]))
        assert sorted(x.name for x in Path(branch, "snapshots").iterdir()) == ["4", "6"]
        logs = [Path(run, "metrics.jsonl").read_text().splitlines() for run in (trunk, branch)]
        assert [[line for line in log if json.loads(line)["step"] <= 3] for log in logs] == [logs[0][:2]] * 2
    late = {
        row.arm for row in branched.rows if any("late switch: the first 3 of 6" in x for x in row.caveats)
    }
    assert late == {"high"} and "late switch" in str(branched)


def test_a_branch_that_changes_nothing_ends_as_its_trunk(branched, tmp_path):
    """It would not without the trunk's optimiser and place in the data, or with another seed's."""
    study = study_config("mine.py", "demo")
    study.arms, study.tasks = (
        {"low": study.arms["low"], "same": study.arms["low"] | {"masking.copies": 3}},
        {},
    )
    runs = pretraining(bert_jax.run(study, tmp_path / "out", **BRANCHED | {"tasks": None}))
    for seed in (0, 1):
        trunk, branch = runs.path["low", seed], runs.path["same", seed]
        assert trunk != branch and weights(trunk) == weights(branch)


def test_a_study_ends_if_its_trunk_diverges(home, tmp_path):
    settings = {"train.learning_rate": 1e30}
    found = bert_jax.run("mine.py", tmp_path / "out", seeds=1, branch_at=0.5, settings=settings)
    assert list(pretraining(found).state) == ["diverged", "waiting"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.mlp_size": 64}, "changes model.mlp_size"),
        ({"train.optimizer": "muon"}, "changes train.optimizer"),
        ({"corpus": "mine.txt"}, "would not have the trunk's tokenizer"),
        ({"train.steps": 3}, "can't branch after 3 of its 3 steps"),
    ],
)
def test_an_arm_that_cannot_take_over_is_refused(home, change, message):
    Path("mine.txt").write_text("Some other text. And more of it.")
    study = study_config("mine.py", "demo")
    study.arms["high"], study.branch_at = change, "decay"
    with pytest.raises(bert_jax.UserError, match=message):
        bert_jax.run(study, "refused")
    assert not Path("refused").exists()


def test_snapshots_are_scored_and_plotted_against_tokens(branched, tmp_path):
    runs = branched.runs().query("stage == 'probe'").fillna({"snapshot": 6})
    assert runs.groupby("snapshot").path.nunique().to_dict() == {2: 2, 4: 4, 6: 4}  # step 2 is the trunk's
    for run in runs.query("snapshot < 6").itertuples():
        start = json.loads(Path(run.path, "config.json").read_text())["start"]
        assert start.endswith(f"snapshots/{run.snapshot:.0f}") and f"seed{run.seed}" in start
    (axes,) = branched.figures()["snapshots"].axes
    for line, arm in zip(axes.lines, ("low", "high"), strict=True):
        means = runs[runs.arm == arm].groupby("snapshot")[["tokens", "accuracy"]].mean()
        assert line.get_xdata() == pytest.approx(means.tokens.to_numpy())
        assert line.get_ydata() == pytest.approx(100 * means.accuracy.to_numpy())
    branched.report(tmp_path / "report.html")
    assert any({"tokens seen", "probe/accuracy (points)"} <= x for x in fakes.plots(tmp_path / "report.html"))
