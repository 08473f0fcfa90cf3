import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from bert_jax.config.sections import TrainConfig
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.shapes import Costs
from bert_jax.models.model import Transformer
from bert_jax.tasks.objective import TaskLoss
from bert_jax.training import hosts
from bert_jax.training.batches import Batches
from bert_jax.training.run import LiveRun
from tests.batches import random_examples, unpack


class Store(dict):
    """The coordinator, for hosts that are threads."""

    changed = threading.Condition()

    def key_value_set(self, key, value):
        with self.changed:
            self[key.split("/", 2)[2]] = value
            self.changed.notify_all()

    def blocking_key_value_get(self, key, milliseconds):
        with self.changed:
            assert self.changed.wait_for(lambda: key.split("/", 2)[2] in self, 60)
            return self[key.split("/", 2)[2]]

    def key_value_delete(self, key):
        pass

    def key_value_dir_get(self, key):
        return []


def steps_of(source, longest, devices, short_phase=(0, 0), steps=6):
    step = SimpleNamespace(devices=devices, place_batch=lambda batch: batch, place_frozen=lambda _: None)
    objective, config = TaskLoss(Transformer(EncoderSpec())), TrainConfig(learning_rate=1.0)
    job = LiveRun(objective, source, longest, steps, 1, config, None, "", short_phase=short_phase)
    return list(Batches([job], step).starting_at(0))


@pytest.mark.parametrize("count", [1, 40])
def test_each_host_reads_its_share_and_together_they_make_the_step(count):
    def examples(number, seed):
        lengths = np.random.default_rng(number).integers(1, 33, count).tolist()
        # The real steps have far more targets than the sampled ones, so slots run out.
        return random_examples(lengths, number, share=0.1 if seed == 0 else number / 5)

    def host(index):
        def source(number, seed):
            def take(indices):
                read.extend((number, each) for each in indices.tolist() if seed)
                return examples(number, seed).take(indices)

            return SimpleNamespace(lengths=examples(number, seed).lengths, take=take)

        with hosts.together(store, index, 3):
            return steps_of(source, 32, devices=6)

    store, read = Store(), []
    with ThreadPoolExecutor(3) as pool:
        steps = list(zip(*pool.map(host, range(3)), strict=True))
    assert sorted(read) == [(number, each) for number in range(6) for each in range(count)]

    for number, shares in enumerate(steps):
        whole, used = examples(number, 1), 2 * shares[0].inputs.micro_batches
        assert (
            len(
                {
                    (share.inputs, *share.work, *map(np.shape, jax.tree.leaves(share.batch)))
                    for share in shares
                }
            )
            == 1
        )
        batch = jax.tree.map(
            lambda *x, n=used: np.concatenate([each[:n] for each in x]), *(x.batch for x in shares)
        )
        assert np.allclose(batch.token_weights[batch.example_ids.any((1, 2))], 1 / len(whole.tokens))
        assert np.array_equal(unpack(batch.tokens, batch.example_ids * 64 + batch.positions), whole.tokens)
        assert np.array_equal(unpack(batch.labels, batch.slot_ids), whole.labels)
        assert np.array_equal(unpack(batch.targets, batch.target_ids), whole.targets[whole.targets >= 0])
        for ids, weights in (batch.slot_ids, batch.slot_weights), (batch.target_ids, batch.target_weights):
            total = (ids > 0).sum()
            assert sorted(ids[ids > 0]) == list(range(1, total + 1))
            assert weights.dtype == np.float32 and np.allclose(weights * total, ids > 0)


def test_runs_of_one_step_share_its_shape_and_build_equal_batches_once():
    def source(number, seed):
        asked.append((number, seed))
        # The second seed needs more micro-batches, and more slots, than the sampled steps do.
        return random_examples([32] * (8 + 40 * (seed == 2)), number, share=1 if seed == 2 else 0.1)

    asked, step = [], SimpleNamespace(devices=1, place_batch=lambda batch: batch, place_frozen=lambda _: None)
    objective, config = TaskLoss(Transformer(EncoderSpec())), TrainConfig(learning_rate=1.0)
    jobs = [LiveRun(objective, source, 32, 1, seed, config, None, "", data="same") for seed in (1, 2, 1)]
    (together,) = Batches(jobs, step).starting_at(0)
    assert asked.count((0, 1)) == 1
    for index, job in enumerate(jobs):
        own, whole = jax.tree.map(operator.itemgetter(index), together.batch), source(0, job.seed)
        used = jax.tree.map(lambda x: x[: together.inputs.micro_batches], own)
        assert np.array_equal(unpack(used.tokens, used.example_ids * 64 + used.positions), whole.tokens)
        assert np.array_equal(unpack(used.targets, used.target_ids), whole.targets[whole.targets >= 0])
        assert [own.slot_weights.sum(), own.target_weights.sum()] == pytest.approx([1, 1], abs=1e-4)


def test_an_accelerator_gets_one_whole_shape_unless_a_step_is_freakish(monkeypatch):
    def source(number, seed):
        count = 200 if (number, seed) == (5, 1) else 32
        return random_examples(np.random.default_rng([number, seed]).integers(5, 60, count).tolist())

    monkeypatch.setattr(
        "bert_jax.training.batches.shard_costs", lambda *_: Costs(4096, 4096, 1536, None, True)
    )
    *usual, freak = steps_of(source, 64, devices=1)
    ((micro_batches, rows, length),) = {step.batch.tokens.shape for step in usual}
    assert micro_batches == 1 and rows * length < 2 * 32 * 32
    for step in (*usual, freak):
        assert step.inputs.micro_batches is None
        assert np.count_nonzero(step.batch.example_ids) == step.work[0][0]


def test_a_long_run_gets_a_few_snug_shapes_and_loses_nothing():
    def source(number, seed):
        rng = np.random.default_rng([number, seed])
        return random_examples([*rng.integers(5, 40, 7), 128 if number == 77 else 20], number)

    def padded(step):
        return step.batch.tokens[: step.inputs.micro_batches].size

    short, long = (steps_of(source, 128, devices=1, steps=steps) for steps in (6, 400))
    assert len({step.batch.tokens.shape for step in short}) == 1
    assert 2 < len({tuple(map(np.shape, jax.tree.leaves(step.batch))) for step in long}) <= 5
    assert np.mean(list(map(padded, long))) < 0.9 * np.mean(list(map(padded, short)))
    for number, (batch, inputs, _) in enumerate(long):
        whole, used = source(number, 1), jax.tree.map(lambda x, n=inputs.micro_batches: x[:n], batch)
        assert np.array_equal(unpack(used.tokens, used.example_ids * 128 + used.positions), whole.tokens)
        assert np.array_equal(unpack(used.targets, used.target_ids), whole.targets[whole.targets >= 0])


def test_each_phase_has_a_shape_from_its_own_steps():
    steps = steps_of(lambda number, seed: random_examples([16 if number < 4 else 128] * 8), 128, 1, (4, 16))
    assert [step.batch.tokens.shape[1:] for step in steps] == [(8, 16)] * 4 + [(8, 128)] * 2
