"""Each fault, in one run. tests/acceptance/test_faults.py has those that need a process of their own."""

import errno
import json
import os
import pickle
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

import bert_jax
from bert_jax.config.sections import PretrainConfig
from bert_jax.errors import DivergedError, Interrupted, UserError
from bert_jax.runs import pretrain
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import PretrainSpec
from bert_jax.training import batches, checkpoints, loop
from bert_jax.training.monitor import Monitor
from bert_jax.training.parallel import JitStep
from bert_jax.training.signals import StopRequest
from tests.corpora import write_stories
from tests.hosts import SETTINGS, assert_same_losses, losses


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_stories(tmp_path_factory.mktemp("corpus") / "stories.jsonl")


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    bert_jax.pretrain(corpus, "bert-tiny", out := tmp_path_factory.mktemp("whole"), settings=SETTINGS)
    return out


@pytest.fixture
def run(corpus, tmp_path):
    return lambda changes=None: bert_jax.pretrain(
        corpus, "bert-tiny", tmp_path, settings=SETTINGS | (changes or {})
    )


@pytest.fixture
def recovers(run, whole, tmp_path, monkeypatch):
    def check():
        monkeypatch.undo()
        run()
        weights = "model/model.safetensors"
        assert (tmp_path / weights).read_bytes() == (whole / weights).read_bytes()
        assert losses(tmp_path) == losses(whole)
        assert saved(tmp_path)[-1] == 12 and not list(tmp_path.rglob(".draft-*"))

    return check


@pytest.fixture
def unfinished(whole, tmp_path):
    """The folder of a run that was killed just before its result."""
    return shutil.copytree(whole, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("result.json"))


def saved(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/[0-9]*"))


def before(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: action(*given) or original(*given, **named))


def after_step(monkeypatch, number, action):
    """Its figures are shown while the next step runs."""
    before(monkeypatch, Monitor, "show", lambda _, step, *others: step == number and action() and None)


def fail(error):
    raise error


def handlers():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)]


@pytest.fixture
def ctrl_c_works():
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize(("name", "step", "last"), [("SIGINT", 5, 6), ("SIGTERM", 2, 3), ("SIGUSR2", 12, 12)])
def test_a_signal_saves_the_step_in_hand(
    run, recovers, tmp_path, monkeypatch, ctrl_c_works, name, step, last
):
    number, usual = getattr(signal, name), handlers()
    after_step(monkeypatch, step, lambda: signal.raise_signal(number))
    with pytest.raises(Interrupted, match=f"after step {last}") as caught:
        run()
    assert pickle.loads(pickle.dumps(caught.value)).signal == number
    assert saved(tmp_path)[-1] == last and handlers() == usual
    recovers()
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("train/mlm_loss")
    assert [event.step for event in events] == list(range(1, 13))


@pytest.mark.parametrize(("owner", "name"), [(pretrain, "heldout_metrics"), (StopRequest, "__exit__")])
def test_a_signal_at_the_very_end_is_not_lost(run, unfinished, monkeypatch, owner, name):
    shutil.rmtree(unfinished / "checkpoints/12")
    before(monkeypatch, owner, name, lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match="SIGTERM after step 12"):
        run()
    assert saved(unfinished) == [8, 12] and not (unfinished / "result.json").exists()


def test_a_second_ctrl_c_waits_for_no_checkpoint(run, monkeypatch, ctrl_c_works):
    released = threading.Event()
    monkeypatch.setattr(checkpoints.Checkpoints, "_write", lambda *_: released.wait(60))
    after_step(monkeypatch, 5, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    threads = set(threading.enumerate())
    with pytest.raises(Interrupted, match="at once"):
        run()
    assert any(thread.daemon for thread in set(threading.enumerate()) - threads)
    released.set()


def test_slow_steps_are_saved_by_the_clock_also_outside_the_main_thread(run, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    ThreadPoolExecutor(1).submit(run, {"train.steps": 3}).result()
    assert saved(tmp_path) == [2, 3]


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place(content)] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "truncated": lambda data, record: os.truncate(data, 100),
    "missing": lambda data, record: data.unlink(),
    "flipped": lambda data, record: flip(data, lambda content: len(content) // 2),
    "record-cut": lambda data, record: os.truncate(record, 0),
    "record-flipped": lambda data, record: flip(record, lambda content: content.index(b'"step": ') + 8),
}


def damage(folder, kind):
    largest = max(
        (path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    DAMAGE[kind](largest, folder / "progress.json")


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(unfinished, recovers, capsys, kind):
    damage(unfinished / "checkpoints/12", kind)
    recovers()
    assert "12 is damaged" in (said := capsys.readouterr().err) and "resuming after step 8" in said


def test_if_all_are_damaged_it_starts_again(unfinished, recovers, capsys):
    for folder in unfinished.glob("checkpoints/*"):
        damage(folder, "flipped")
    recovers()
    assert "Training starts again" in capsys.readouterr().err


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "Permission denied"), MemoryError()])
@pytest.mark.parametrize("name", ["checksum", "_checkpointer"])
def test_a_passing_failure_to_read_removes_nothing(run, unfinished, monkeypatch, error, name):
    before(monkeypatch, checkpoints, name, lambda *_: fail(error))
    with pytest.raises((PermissionError, UserError)):
        run()
    assert saved(unfinished) == [8, 12]


def test_what_a_kill_leaves_is_cleared_away(unfinished, recovers):
    (unfinished / "checkpoints/12").rename(unfinished / "checkpoints/.draft-0123abcd-12")
    (unfinished / ".draft-0123abcd-result.json").write_text("{")
    os.truncate(unfinished / "metrics.jsonl", (unfinished / "metrics.jsonl").stat().st_size - 9)
    recovers()


@pytest.mark.parametrize("place", ["progress.json", "result.json", "metrics.jsonl", "events"])
def test_a_full_disk_costs_no_checkpoint(run, unfinished, recovers, monkeypatch, place):
    shutil.rmtree(unfinished / "checkpoints/12")
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if place == "events":
        after_step(monkeypatch, 9, lambda: before(monkeypatch, RecordWriter, "write", lambda *_: fail(full)))
    elif place == "metrics.jsonl":
        device = Path("/dev/full").open("w", buffering=1)  # noqa: SIM115
        before(monkeypatch, Path, "open", lambda _, *mode: mode == ("a",) and device)
    else:
        before(monkeypatch, Path, "write_text", lambda path, *_: path.name.endswith(place) and fail(full))
    with pytest.raises(UserError, match=r"No space left on device.*Free some space"):
        run()
    assert saved(unfinished)[0] == 8 and not list(unfinished.rglob(".draft-*"))
    recovers()


@pytest.mark.parametrize("poisoned", [7, 8])
def test_divergence_keeps_the_last_good_checkpoint(run, recovers, tmp_path, monkeypatch, poisoned):
    # The rate spoils a step's weights and leaves its loss finite. Step 8 is due for a checkpoint.
    before(monkeypatch, batches, "learning_rate", lambda _, step, steps: step + 1 == poisoned and np.inf)
    with pytest.raises(DivergedError, match="diverged at step 8"):
        run()
    assert saved(tmp_path) == [4] and RunFolder(tmp_path).state() == "diverged"
    recovers()
    assert RunFolder(tmp_path).failure() is None


def test_out_of_memory_names_the_settings_and_leaves_the_folder_free(run, tmp_path, monkeypatch):
    before(monkeypatch, JitStep, "__call__", lambda *_: jax.numpy.zeros(2**50).block_until_ready())
    with pytest.raises(UserError, match=r"train\.accumulation.*train\.remat.*train\.shard.*data\.max_length"):
        run()
    monkeypatch.undo()
    run({"train.steps": 2})
    assert json.loads((tmp_path / "config.json").read_text())["train"]["steps"] == 2


def test_a_folder_is_not_taken_over_while_held_or_once_trained_in(tmp_path):
    first, second = (
        RunFolder(tmp_path / "run", PretrainSpec(config=PretrainConfig(seed=seed), corpus=None))
        for seed in (1, 2)
    )
    assert not first.busy()
    with first.claim({}):
        assert first.busy()
        with pytest.raises(UserError, match="holds another run"):
            second.check_owner()
    assert not first.busy()
    with second.claim({}):
        (second.path / "metrics.jsonl").write_text('{"step": 1}\n')
    with pytest.raises(UserError, match="holds another run"):
        first.check_owner()


def test_a_checkpoint_resumes_sharded_and_rematerialised(run, unfinished, whole, monkeypatch):
    shutil.rmtree(unfinished / "checkpoints/12")
    states = []
    before(monkeypatch, JitStep, "__call__", lambda _, state, *others: states.append(state))
    run({"train.shard": True, "train.remat": True})
    assert_same_losses(unfinished, whole)
    matrices = [x for x in jax.tree.leaves(states[-1]) if x.ndim == 2]
    assert len(states) == 4 and all(4 * np.prod(x.sharding.shard_shape(x.shape)) == x.size for x in matrices)
