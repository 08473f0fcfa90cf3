"""Runs that are trained together, against the same runs alone."""

import json
import signal

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from bert_jax.data.labelled import Columns
from bert_jax.errors import DivergedError, Interrupted
from bert_jax.runs.execute import execute_together
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import plan_pretraining
from bert_jax.training.groups import even_size
from bert_jax.training.monitor import Monitor
from bert_jax.training.parallel import VmapStep
from tests.corpora import write_stories
from tests.hosts import SETTINGS, losses, without_rates

RATE = "train.learning_rate"
VARIED = [{"seed": 0}, {"seed": 1}, {"seed": 1, RATE: 3e-3}]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    corpus = write_stories(tmp_path_factory.mktemp("corpus") / "stories.jsonl")
    settings = SETTINGS | {"train.checkpoint_every": 100}
    return lambda changes: plan_pretraining([corpus], "bert-tiny", [settings, changes], Columns())


@pytest.fixture(scope="module")
def alone(plan, tmp_path_factory):
    run(map(plan, VARIED), out := tmp_path_factory.mktemp("alone"), most=1)
    return out


def run(plans, out, most):
    orders = [(plan, out / str(index), f"run {index}") for index, plan in enumerate(plans)]
    return execute_together(orders, most)


def sizes(results):
    return [result["provenance"]["together"] for result in results]


def assert_same_runs(out, reference, indices=(0, 1, 2)):
    for folders in ((out / str(index), reference / str(index)) for index in indices):
        ours, theirs = (load_file(folder / "model/model.safetensors") for folder in folders)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-4), ours, theirs)
        ours, theirs = (RunFolder(folder).result() for folder in folders)
        assert without_rates(ours["metrics"]) == pytest.approx(
            without_rates(theirs["metrics"]), rel=1e-4, abs=1e-4
        )
        assert ours["provenance"]["tokens_seen"] == theirs["provenance"]["tokens_seen"]
        assert losses(folders[0]) == [pytest.approx(line, rel=1e-4, abs=1e-4) for line in losses(folders[1])]


def test_each_run_has_the_result_it_would_have_alone(plan, alone, tmp_path):
    assert plan({}).config.model.dropout > 0
    assert sizes(run(map(plan, VARIED), tmp_path, most=3)) == [3, 3, 3]
    assert_same_runs(tmp_path, alone)
    assert len({losses(tmp_path / name)[-1][1] for name in "012"}) == 3


def test_one_run_diverges_and_the_others_are_unharmed(plan, alone, tmp_path):
    endings = run(map(plan, [VARIED[0], {RATE: 1e30}, VARIED[2]]), tmp_path, most=3)
    assert isinstance(endings[1], DivergedError) and "run 1 diverged at step 2" in str(endings[1])
    assert RunFolder(tmp_path / "1").state() == "diverged" and not (tmp_path / "1/checkpoints").exists()
    assert_same_runs(tmp_path, alone, (0, 2))


def test_a_group_resumes_alone_and_the_reverse(plan, alone, tmp_path, monkeypatch):
    orders = [(plan(changes), tmp_path / str(index), "run") for index, changes in enumerate(VARIED)]

    def stop_after(last, some):
        def show(monitor, step, *others):
            if step == last - 1:  # its figures are shown while the next step runs
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(Interrupted, match=f"after step {last}"):
            patch.setattr(Monitor, "show", show)
            execute_together(some, 3)

    stop_after(3, orders)
    for order in orders:
        stop_after(6, [order])
    logs = [(folder / "metrics.jsonl").read_text() for _, folder, _ in orders]
    # A run at another step goes alone.
    new = plan({"seed": 2}), tmp_path / "new", "run"
    assert sizes(execute_together([*orders, new], 4)) == [3, 3, 3, 1]
    assert all(map(str.startswith, ((folder / "metrics.jsonl").read_text() for _, folder, _ in orders), logs))
    assert_same_runs(tmp_path, alone)


def test_a_group_that_runs_out_of_memory_carries_on_in_smaller_ones(plan, alone, tmp_path, monkeypatch):
    monkeypatch.setattr(VmapStep, "compile", lambda *_: jax.numpy.zeros(2**50).block_until_ready())
    monkeypatch.setattr(VmapStep, "is_compiled", lambda *_: False)
    assert sizes(run(map(plan, VARIED), tmp_path, most=3)) == [1, 1, 1]
    assert_same_runs(tmp_path, alone)


def test_model_flops_are_those_counted_by_hand(alone):
    result, config = RunFolder(alone / "0").result(), RunFolder(alone / "0").config()
    metrics, vocabulary = result["metrics"], config["model"]["vocab_size"]
    # One layer of width 16 with an MLP of 32, examples of 20 to 32 tokens, and 12 to 18% of them scored.
    low, high = (
        6 * (4 * 16 * 16 + 2 * 16 * 32 + scored * 16 * (16 + vocabulary)) + 12 * 16 * length
        for scored, length in ((0.12, 20), (0.18, 32))
    )
    assert low < metrics["model_flops_per_second"] / metrics["tokens_per_second"] < high
    last = json.loads((alone / "0/metrics.jsonl").read_text().splitlines()[-2])
    assert last["train/model_flops_per_second"] == metrics["model_flops_per_second"]
    assert "train/flop_utilisation" not in last


def test_only_seed_rate_and_starting_weights_may_differ(plan):
    assert len({plan(changes).group_key for changes in VARIED}) == 1
    assert plan({"masking.rate": 0.3}).group_key != plan({}).group_key
    assert plan({"train.shard": True}).group_key is None


def test_groups_are_even_where_that_costs_little():
    cases = [(15, 32), (15, 7), (15, 12), (13, 5), (3, 2), (5, 1), (1, 4)]
    assert [even_size(*case) for case in cases] == [15, 5, 5, 5, 2, 1, 1]
