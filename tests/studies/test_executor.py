import threading
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from bert_jax.config.sections import FinetuneConfig
from bert_jax.config.spec import EncoderSpec
from bert_jax.errors import DivergedError, UserError
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.storage import write_json
from bert_jax.studies import executor
from bert_jax.studies.workers import share_a_gpu, worker_environments
from bert_jax.training.parallel import runs_that_fit


@pytest.fixture
def executed(monkeypatch):
    """Stands in for training. Lists each run's name, its launcher, and whether its start was there."""
    calls = []

    def execute(run, folder, title):
        after = run.parent
        calls.append((folder.name, threading.get_ident(), after is None or bool(RunFolder(after).result())))
        time.sleep(0.02)
        if "bad" in folder.name:
            write_json(folder / "failure.json", {"format_version": 1, "message": "diverged"})
            return DivergedError("diverged")
        write_json(folder / "result.json", {"format_version": 1, "metrics": {}})
        return {"metrics": {}}

    monkeypatch.setattr(executor, "execute_together", lambda orders, most: [execute(*x) for x in orders])
    monkeypatch.setattr(executor, "_SECONDS_BETWEEN_LOOKS", 0.01)
    return calls


def family(root: Path, name, children=2):
    parent = root / "pretrain" / name
    folders = [root / "finetune" / f"{name[-1]}{number}" for number in range(children)]
    return [RunSpec(folder=parent), *(RunSpec(folder=folder, parent=parent) for folder in folders)]


def test_launchers_share_the_runs_and_do_none_twice(tmp_path, executed):
    runs = [run for name in "abcd" for run in family(tmp_path, name)]
    launchers = [threading.Thread(target=executor.run_locally, args=(runs, [], 1, {})) for _ in range(3)]
    for launcher in launchers:
        launcher.start()
    for launcher in launchers:
        launcher.join()
    names, threads, had_start = zip(*executed, strict=True)
    assert sorted(names) == sorted(run.folder.name for run in runs)
    assert all(had_start) and len(set(threads)) > 1


def test_the_time_left_follows_the_runs_so_far(tmp_path, executed, monkeypatch, caplog):
    monkeypatch.setattr(executor.time, "monotonic", lambda: 10.0 * len(executed))
    with caplog.at_level("INFO", "bert_jax.progress"):
        executor.run_locally(family(tmp_path, "a"), [], 1, {})
    assert caplog.messages == [
        "0 of 3 runs have ended.",
        "1 of 3 runs have ended, about 20 s left.",
        "2 of 3 runs have ended, about 10 s left.",
        "3 of 3 runs have ended.",
    ]


def test_a_diverged_run_stops_only_its_own_fine_tuning(tmp_path, executed):
    runs = family(tmp_path, "bad-x") + family(tmp_path, "y")
    executor.run_locally(runs, [], 1, {})
    assert [name for name, _, _ in executed] == ["bad-x", "y", "y0", "y1"]
    assert executor.pending(runs) == []


@pytest.mark.parametrize(
    ("most", "limit", "workers", "groups"),
    [
        (None, 1, 1, [*"abcdefwxy"]),
        (None, 9, 1, ["abcdef", "w", "x", "y"]),
        (None, 4, 1, ["abc", "def", "w", "x", "y"]),
        (None, 9, 3, ["abc", "def", "w", "x", "y"]),
        (2, 9, 1, ["ab", "cd", "ef", "w", "x", "y"]),
    ],
)
def test_alike_runs_make_even_groups_that_leave_work_for_others(
    tmp_path, monkeypatch, most, limit, workers, groups
):
    def run(name, arm, task="classify", after=None):
        inputs = {"train": "same", "model": name}
        asked = {"config": FinetuneConfig(seed=ord(name)), "task": task, "sources": {}, "columns": None}
        return FinetuneSpec(**asked, inputs=inputs, title=name, folder=tmp_path / name, parent=after, arm=arm)

    waiting = [run(name, arm) for name, arm in zip("abcdef", "112211", strict=True)]
    waiting += [
        run("w", "wide"),
        run("x", "1", "tag"),
        run("y", "1", "qa"),
        run("z", "1", after=tmp_path / "a"),
    ]
    specs = {"1": EncoderSpec(), "2": EncoderSpec(), "wide": EncoderSpec(mlp_size=8192)}
    monkeypatch.setattr(executor, "MOST_RUNS", limit)
    found = []
    while taken := executor._take_group(waiting, most, specs, workers, len("".join(found))):
        found.append("".join(run.title for run, _ in taken))
    assert found == groups


def test_as_many_runs_go_together_as_the_memory_holds(monkeypatch):
    def fit(gigabytes, tokens):
        card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gigabytes * 10**9})
        monkeypatch.setattr(jax, "local_devices", lambda: [card])
        return runs_that_fit(EncoderSpec(), 128, tokens * jax.device_count(), "float32")

    assert runs_that_fit(EncoderSpec(), 128, 0, "auto") == 1  # a CPU
    # BERT-base has 108 million weights in its blocks and its table.
    # That is 2.2 GB for a run. A limit may be the whole card's memory, so a tenth of it stays free.
    assert [fit(1, 0), fit(22, 0), fit(13, 0)] == [1, 9, 5]
    assert 1 < fit(22, 2048) < 9 and fit(22, 10**6) <= 2


@pytest.mark.parametrize(
    ("visible", "wanted", "runs", "sharded", "groups"),
    [
        (None, None, 9, False, ["0", "1", "2", "3"]),
        ("4,5,7,2", None, 3, False, ["4,5", "7,2"]),
        (None, 2, 9, False, ["0,1", "2,3"]),
        (None, None, 1, False, []),
        (None, None, 9, True, []),
    ],
)
def test_gpus_are_shared_out_among_the_runs(monkeypatch, visible, wanted, runs, sharded, groups):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    found = worker_environments(["gpu"] * 4, wanted, runs, tiny=False, sharded=sharded)
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in found] == groups


def test_several_workers_share_a_gpu_and_its_memory(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    found = worker_environments(["gpu"] * 2, 8, 9, tiny=False, sharded=False)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in found] == ["5", "7"] * 4
    assert {float(each["XLA_CLIENT_MEM_FRACTION"]) for each in found} == {0.2}
    assert share_a_gpu(found) and not share_a_gpu([])


def test_workers_must_divide_the_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=r"Choose from \[1, 2, 4\]"):
        worker_environments(["gpu"] * 4, 3, 9, tiny=False, sharded=False)
