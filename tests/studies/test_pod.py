"""A whole study on several hosts, which are processes on loopback."""

import json

import jax
import pytest

from bert_jax.cli import app
from bert_jax.errors import UserError
from bert_jax.studies import pod
from tests.hosts import command, run
from tests.toy_study import table_rows, write_toy_study

# A step of 2 short examples is one row, so one of the hosts has no part in it.
RUN = ["run", "rates.py", "--seeds=1", "--precision=float32", "--set=finetune.train.batch_size=2"]
RUN += ["--set=finetune.freeze=false", "--arms=fast"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_toy_study(tmp_path_factory.mktemp("pod"), **{"train.steps": 12, "model.num_layers": 1})


@pytest.fixture(scope="module")
def printed(home):
    jobs = {
        "dry": command(home, *RUN, "--out=pod", "--dry-run"),
        "workers": command(home, *RUN, "--out=pod", "--workers=2"),
        "stopped": command(home, *RUN, "--out=pod", host0="SIGTERM"),
        "resumed": command(home, *RUN, "--out=pod"),
        "again": command(home, *RUN, "--out=pod"),
    }
    return run(jobs, home)


@pytest.mark.system
@pytest.mark.xdist_group("pod")
def test_a_study_stops_and_resumes_on_two_hosts_and_gives_the_table_of_one(home, printed):
    assert printed["stopped"] == ["Exit: 143\n"] * 2
    first, *others = printed["resumed"] + printed["again"]
    assert "animal/accuracy" in first and others == [first] * 3
    results = [json.loads(path.read_text()) for path in home.glob("pod/*/*/result.json")]
    assert [result["provenance"]["device"] for result in results] == ["4 × cpu"] * 4

    run({"one": command(home, *RUN, "--out=one", "--together=1")}, home, processes=1)
    there, here = (table_rows(home, out) for out in ("pod", "one"))
    assert there.keys() == here.keys()
    for key in (key for key in here if key[1] in ("mlm_loss", "animal/accuracy")):
        assert there[key]["mean"] == pytest.approx(here[key]["mean"], abs=1e-4), key
    losses = (
        [
            json.loads(x.read_text())["metrics"]["train_loss"]
            for x in sorted(home.glob(f"{out}/f*/*/result.json"))
        ]
        for out in ("pod", "one")
    )
    assert next(losses) == pytest.approx(next(losses), abs=1e-4)


@pytest.mark.system
@pytest.mark.xdist_group("pod")
def test_two_hosts_make_a_dry_run_and_refuse_workers(printed):
    assert all("4 runs to do" in text and "4 × cpu" in text for text in printed["dry"])
    assert all("Drop --workers" in text for text in printed["workers"])


def test_a_study_on_a_pod_that_it_has_not_joined_writes_nothing(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(UserError, match="BERT_JAX_COORDINATOR=auto"):
        app([*RUN, "--out=unjoined"], standalone_mode=False)
    assert not (home / "unjoined").exists()


def test_a_host_waits_for_what_the_writer_wrote_but_not_for_ever(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(pod.time, "sleep", pauses.append)
    pod.wait_to_see(tmp_path, lambda: len(pauses) == 3)
    assert len(pauses) == 3
    with pytest.raises(UserError, match="share"):
        pod.wait_to_see(tmp_path, lambda: False)
