"""Several hosts beyond the plain pretraining of tests/runs/test_hosts.py."""

import json

import pytest

from bert_jax.runs.folder import RunFolder
from tests.corpora import write_stories
from tests.hosts import assert_same_losses, command, pretraining, run, start, without_rates
from tests.tasks.planted import PROBLEMS, SETTINGS, encoder, rows, write
from tests.toy_study import write_toy_study

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_sharded_run_in_two_phases_moves_between_hosts(tmp_path, optimizer):
    corpus = write_stories(tmp_path / "stories.jsonl")
    plain = {"train.optimizer": optimizer, "data.short_length": 16, "data.short_share": 0.3}
    thrifty = plain | {"train.shard": True, "train.remat": True}
    jobs = {
        "one": pretraining(corpus, tmp_path / "one", plain),
        "up": pretraining(corpus, tmp_path / "up", plain, host0="SIGTERM"),
    }
    run(jobs, tmp_path, processes=1, devices=1)
    jobs = {
        "up": pretraining(corpus, tmp_path / "up", thrifty),
        "down": pretraining(corpus, tmp_path / "down", thrifty, host0="SIGTERM"),
    }
    assert all("after step 6" in ending for ending in run(jobs, tmp_path)["down"])
    run({"down": pretraining(corpus, tmp_path / "down", plain)}, tmp_path, processes=1, devices=1)
    for name in jobs:
        assert_same_losses(tmp_path / name, tmp_path / "one")


@pytest.mark.parametrize("problem", ["tag", "choice", "bilstm"])
def test_fine_tuning_on_two_hosts_equals_one_device(tmp_path, problem):
    task, _, settings = PROBLEMS[problem]
    settings = SETTINGS | settings | {"train.steps": 12, "train.log_every": 1, "model.head_dropout": 0.2}
    splits = enumerate(("train", "dev", "test"))
    files = {
        split: str(write(tmp_path / f"{split}.jsonl", rows(problem, 64, seed))) for seed, split in splits
    }
    job = files | {"task": task, "model": str(encoder()), "settings": settings}
    endings = run({"job": job | {"out": str(tmp_path / "two")}}, tmp_path)["job"]
    endings += run({"job": job | {"out": str(tmp_path / "one")}}, tmp_path, processes=1, devices=1)["job"]
    assert_same_losses(tmp_path / "two", tmp_path / "one")
    *two, one = map(without_rates, endings)
    assert two == [pytest.approx(one, abs=1e-5)] * 2


def test_a_killed_host_ends_the_other(tmp_path):
    corpus = write_stories(tmp_path / "stories.jsonl")
    started = start({"job": pretraining(corpus, tmp_path / "run", host1="SIGKILL")}, tmp_path, 2, 1)
    try:
        assert all(process.wait(300) for process in started)
    finally:
        for process in started:
            process.kill()
    assert not RunFolder(tmp_path / "run").busy()
    run({"job": pretraining(corpus, tmp_path / "run")}, tmp_path, processes=1)
    assert RunFolder(tmp_path / "run").state() == "finished"


def test_doctor_on_three_hosts(tmp_path):
    small = "--model=bert-tiny", "--set=tokenizer.vocab_size=64", "--set=data.max_length=8"
    printed = run({"job": command(tmp_path, "doctor", "--json", *small)}, tmp_path, processes=3)["job"]
    for report in map(json.loads, printed):
        assert report["hosts"] == 3 and [check["passed"] for check in report["checks"]] == [True] * 3


def test_all_hosts_report_a_checkpoint_that_one_could_not_save(tmp_path):
    small = "--model=bert-tiny", "--set=tokenizer.vocab_size=64", "--set=data.max_length=8"
    job = command(tmp_path, "doctor", *small, host1="disk")  # JAX numbers that host 0
    for text in run({"job": job}, tmp_path, devices=1)["job"]:
        assert "checkpoint: process 0 could not save it" in text and "1 of 3 checks failed" in text


def test_arms_branch_and_score_snapshots_on_two_hosts_as_on_one(tmp_path):
    settings = {"train.steps": 12, "model.num_layers": 1, "train.snapshot_every": 4, "train.log_every": 1}
    home = write_toy_study(tmp_path, **settings)
    arguments = "run", "rates.py", "--seeds=1", "--branch-at=0.5", "--precision=float32", "--together=1"
    for out, processes in ("pod", 2), ("one", 1):
        run({"job": command(home, *arguments, f"--out={out}")}, home, processes)
    there, here = (sorted(x.parent for x in home.glob(f"{out}/*/*/result.json")) for out in ("pod", "one"))
    assert [x.name for x in there] == [x.name for x in here] and any("step8" in x.name for x in there)
    (branch,) = home.glob("pod/pretrain/fast-*")
    assert_same_losses(branch, home / "one/pretrain" / branch.name)


def test_a_study_that_goes_by_its_results_on_three_hosts(tmp_path):
    """It times its arms, may add seeds, and scores without training. Then some of its runs diverge."""
    home = write_toy_study(tmp_path, documents=200, **{"train.steps": 6, "model.num_layers": 1})
    more = 'study.equal, study.tasks["swaps"] = "time", {"task": "swapped-words"}'
    study = (home / "rates.py").read_text().replace("    return", f"    {more}\n    return")
    (home / "rates.py").write_text(study)
    jobs = {
        "staged": command(home, "run", "rates.py", "--seeds=auto", "--max-seeds=4", "--out=staged"),
        "diverged": command(home, "run", "rates.py", "--seeds=1", "--set=finetune.train.learning_rate=1e38"),
    }
    printed = run(jobs, home, processes=3, devices=1)
    assert len(set(printed["staged"])) == 1 and "swaps/" in printed["staged"][0]
    assert len(list(home.glob("staged/timing/*/result.json"))) == 2
    assert all("some runs diverged" in text for text in printed["diverged"])
