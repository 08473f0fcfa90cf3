import functools
import os
import sys

import jax
import pytest

import bert_jax
from bert_jax.errors import UserError
from bert_jax.training import hosts
from bert_jax.training.hosts import joining_options
from tests.corpora import write_stories
from tests.hosts import SETTINGS, assert_same_losses, losses, pretraining, run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def corpus(home):
    return write_stories(home / "stories.jsonl")


@pytest.fixture(scope="module")
def endings(home, corpus):
    """Of 2 processes with 2 devices each. That they go from job to job shows that no failure hangs one."""
    jobs = {
        "stopped": pretraining(corpus, home / "stopped", host1="SIGTERM"),
        "failed": pretraining(corpus, home / "two", host1="memory"),
        "diverged": pretraining(corpus, home / "diverged", {"train.learning_rate": 1e30}),
        "mixed": pretraining(corpus, home / "mixed", host1="seed"),
        "resumed": pretraining(corpus, home / "two"),
        "again": pretraining(corpus, home / "two"),
        "refused": pretraining(corpus, home / "two", {"seed": 2}),
    }
    return run(jobs, home)


@pytest.mark.system
@pytest.mark.xdist_group("hosts")
def test_two_hosts_give_the_losses_of_one_device_which_resumes_their_checkpoint(home, corpus, endings):
    assert [path.name for path in sorted((home / "stopped/checkpoints").iterdir())] == ["4", "6"]
    before = (home / "stopped/metrics.jsonl").read_text()
    run({name: pretraining(corpus, home / name) for name in ("one", "stopped")}, home, processes=1, devices=1)
    assert_same_losses(home / "two", home / "one")
    assert_same_losses(home / "stopped", home / "one")
    assert (home / "stopped/metrics.jsonl").read_text().startswith(before)  # speeds too, so not repeated


@pytest.mark.system
@pytest.mark.xdist_group("hosts")
def test_all_hosts_get_the_result(home, endings):
    first, *others = endings["resumed"] + endings["again"]
    assert others == [first] * 3 and first["mlm_loss"] in losses(home / "two")[-1]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("stopped", "Interrupted: pretrain: stopped by SIGTERM after step 6"),
        ("failed", "Out of memory"),
        ("diverged", "DivergedError: pretrain diverged"),
        ("mixed", "differ in the run's identity"),
        ("refused", "seed is 0 there, not 2"),
    ],
)
@pytest.mark.system
@pytest.mark.xdist_group("hosts")
def test_what_stops_one_host_stops_all(endings, job, message):
    assert all(message in ending for ending in endings[job]), endings[job]


def test_explicit_settings_never_ask_a_cluster():
    given = {"BERT_JAX_COORDINATOR": "localhost:9", "BERT_JAX_PROCESSES": "2", "BERT_JAX_PROCESS_ID": "1"}
    options = joining_options(given | {"BERT_JAX_LOCAL_DEVICES": "2,3"})
    assert options["cluster_detection_method"] == "deactivate" and options["local_device_ids"] == [2, 3]
    assert options["coordinator_bind_address"] == "localhost:9" and joining_options({}) is None
    for name, value in [("COORDINATOR", ""), ("PROCESSES", ""), ("PROCESS_ID", "2"), ("LOCAL_DEVICES", "a")]:
        with pytest.raises(UserError, match=f"BERT_JAX_{name}"):
            joining_options(given | {f"BERT_JAX_{name}": value})


def test_auto_keeps_the_gpus_that_were_named():
    options = joining_options({"BERT_JAX_COORDINATOR": "auto", "BERT_JAX_LOCAL_DEVICES": "0,1"})
    assert options["local_device_ids"] == [0, 1] and "coordinator_address" not in options


def test_auto_without_a_cluster_gives_a_remedy(monkeypatch):
    undetected = functools.partial(
        jax._src.distributed.State().initialize, cluster_detection_method="deactivate"
    )
    monkeypatch.setattr(jax.distributed, "initialize", undetected)
    monkeypatch.setenv("BERT_JAX_COORDINATOR", "auto")
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.delenv("JAX_COORDINATOR_ADDRESS", raising=False)
    with pytest.raises(UserError, match=r"no pod or job to join.*Unset BERT_JAX_COORDINATOR"):
        hosts.joined()


def test_a_host_that_sees_a_pod_and_has_not_joined_it_trains_nothing(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(UserError, match=r"devices of 4 hosts.*BERT_JAX_COORDINATOR=auto"):
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=SETTINGS)
    assert not list(tmp_path.iterdir())


def test_a_job_with_gpus_that_jax_does_not_see_trains_only_if_told_to(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"given 2 GPU.*JAX sees 0"):
        patch.delenv("JAX_PLATFORMS")
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=SETTINGS)
    assert not list(tmp_path.iterdir())
    assert "mlm_loss" in bert_jax.pretrain(corpus, "bert-tiny", tmp_path / "run", settings=SETTINGS)


def test_one_host_needs_no_private_module_of_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src.distributed", None)
    with hosts.joined():
        assert hosts.count() == 1


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        ("--xla_dump_to=x", ["--xla_dump_to=x", "--xla_gpu_shard_autotuning=false"]),
        ("--xla_gpu_shard_autotuning=true", ["--xla_gpu_shard_autotuning=true"]),
    ],
)
def test_no_host_waits_for_anothers_autotuning(monkeypatch, own, flags):
    seen = []
    monkeypatch.setenv("XLA_FLAGS", own)
    monkeypatch.setattr(hosts, "joining_options", lambda environment: {})
    monkeypatch.setattr(jax.distributed, "initialize", lambda: seen.extend(os.environ["XLA_FLAGS"].split()))
    hosts.joined()
    assert seen == flags
