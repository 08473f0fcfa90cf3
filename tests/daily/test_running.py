"""Running a study from Python, and finding its runs."""

import json
import runpy
import sys
from pathlib import Path

import pytest

import bert_jax
from bert_jax.studies.loading import study_config
from tests.commands import launch, output_of
from tests.daily.study import stamps


def test_run_returns_the_table_which_displays_in_a_notebook(results):
    assert results.rows == bert_jax.table("first").rows and {row.n for row in results.rows} == {2}
    page = results._repr_html_()
    assert "<td>high</td>" in page and "Does &lt;more&gt; masking" in page
    assert results.figures()["differences"]._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(bert_jax.UserError, match="Did you mean 'seeds'"):
        bert_jax.run("mine.py", out="first", seed=3)
    with pytest.raises(bert_jax.UserError, match="settings must be a dict"):
        bert_jax.run("mine.py", out="first", settings=["train.steps=3"])
    assert "8 runs to do" in bert_jax.dry_run("mine.py", out="first", seeds=3)


def test_a_tilde_is_the_home_folder(results, copy, monkeypatch):
    monkeypatch.setenv("HOME", str(copy.parent))
    assert bert_jax.run("mine.py", "~/first").rows == bert_jax.table("~/first").rows == results.rows
    assert not Path("~").exists()


def test_runs_have_their_settings_and_metrics(results):
    runs = results.runs()
    assert len(runs) == 16 == len(stamps("first")) and set(runs.state) == {"finished"}
    assert [x for x in runs if "." in x] == ["masking.rate", "finetune.train.learning_rate"]
    assert runs.groupby("arm")["masking.rate"].agg(set).to_dict() == {"low": {0.2}, "high": {0.4}}
    for run in runs.to_dict("records"):
        metrics = json.loads(Path(run["path"], "result.json").read_text())["metrics"]
        assert {name: run[name] for name in metrics} == pytest.approx(metrics, nan_ok=True)
    chosen = runs.query("stage == 'animal' and chosen")
    means = {row.arm: row.mean for row in results.rows if row.metric == "animal/accuracy"}
    assert len(chosen) == 4 and chosen.groupby("arm").accuracy.mean().to_dict() == pytest.approx(means)


def test_status_shows_settings_and_scores(results):
    rate = "finetune.train.learning_rate"
    lines = {line.split()[-1]: " ".join(line.split()) for line in output_of("status", "first").splitlines()}
    for run in results.runs().to_dict("records"):
        expected = {
            "pretrain": f"mlm_loss {run['mlm_loss']:.3f} masking.rate={run['masking.rate']}",
            "animal": f"accuracy {100 * run['accuracy']:.1f} {rate}={run[rate]}",
            "probe": f"accuracy {100 * run['accuracy']:.1f}",
        }
        assert expected[run["stage"]] in lines[run["path"]]


def test_a_subset_hides_nothing_unless_its_settings_differ(results, copy, caplog):
    for subset in ({"arms": ["high"]}, {"tasks": "probe"}, {"arms": "low", "tasks": "animal", "seeds": 1}):
        assert bert_jax.run("mine.py", out=copy, **subset).rows == results.rows == bert_jax.table(copy).rows
    guide = (copy / "definition/HOW_TO_RERUN.txt").read_text()
    assert "run mine.py --out first\n" in guide and "--arms high\n" in guide
    more = bert_jax.run("mine.py", out=copy, arms="high", tasks="probe", seeds=3)
    sizes = {(row.arm, row.metric): row.n for row in more.rows}
    assert [sizes["low", "probe/accuracy"], sizes["high", "probe/accuracy"], sizes["high", "average"]] == [
        2,
        3,
        2,
    ]
    with caplog.at_level("WARNING", "bert_jax"):
        other = bert_jax.run(
            "mine.py", copy, arms="high", tasks="probe", seeds=1, settings={"train.steps": 2}
        )
    assert {row.arm for row in other.rows} == {"high"} and "runs of low, animal had other" in caplog.text


def test_a_setting_that_a_task_overrides_is_named(results, caplog):
    sentence = "On animal, study.finetune's train.learning_rate=0.5 gives way to the task's grid"
    assert sentence in results.format("markdown")
    study = study_config("mine.py", "demo")
    study.tasks["animal"].update(settings={"train.epochs": 1})
    with caplog.at_level("WARNING", "bert_jax"):
        bert_jax.dry_run(study, "unused")
        del study.tasks["animal"]
        bert_jax.dry_run(study, "unused", settings={"finetune.train.warmup": 0})
    assert "train.steps=4 gives way to the task's own train.epochs=1" in caplog.text
    assert "On probe, finetune.train.warmup has no effect" in caplog.text


def test_a_script_with_its_own_function_is_told_to_guard_the_call(home):
    Path("unguarded.py").write_text(
        "import bert_jax\ndef choose(tokens, rng, tokenizer):\n    return tokens % 2 == 0\n"
        "bert_jax.run('mine.py', 'unguarded', settings={'masking.function': choose})"
    )
    with pytest.raises(bert_jax.UserError, match="put the call under `if __name__"):
        runpy.run_path("unguarded.py")


@pytest.mark.system
def test_a_script_needs_no_guard_for_its_workers(home):
    Path("script.py").write_text(
        "import bert_jax\nprint('once')\n"
        "print(bert_jax.run('mine.py', 'scripted', seeds=1, workers=2, tasks='probe', branch_at=0.5))"
    )
    done = launch(home, "script.py", program=[sys.executable], PYTHONPATH=Path(bert_jax.__file__).parents[1])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("once") == 1 and "late switch" in done.stdout
