import numpy as np
import pytest

from bert_jax.data.examples import NO_TARGET
from bert_jax.data.packing import Shape, fill_rows, pack, place_in_rows
from bert_jax.data.shapes import Costs, inference_shape, training_shape
from tests.batches import packed, random_examples, unpack

COSTS = Costs(max_tokens=2048, overhead=96, attention_length=512)


@pytest.mark.parametrize("seed", range(20))
def test_every_token_label_and_target_can_be_found_again(seed):
    rng = np.random.default_rng(seed)
    examples = random_examples(rng.integers(1, 33, rng.integers(1, 60)), seed)
    shape = Shape(int(rng.integers(1, 5)), 32, int(rng.integers(1, 20)), int(rng.integers(1, 40)))
    batch = pack(examples, fill_rows(examples, 32, packing=seed % 4 > 0), shape, multiple=3)
    assert len(batch.tokens) % 3 == 0

    real = batch.example_ids > 0
    order = np.lexsort((batch.positions[real], batch.example_ids[real]))
    assert np.array_equal(batch.tokens[real][order], examples.tokens)
    assert np.array_equal(batch.segments[real][order], examples.segments)
    assert np.array_equal(batch.positions[real][order], examples.positions)

    def at(places):
        return np.take_along_axis(batch.tokens.reshape(len(places), -1), places, 1)

    wanted = examples.targets != NO_TARGET
    assert np.array_equal(unpack(batch.labels, batch.slot_ids), examples.labels)
    assert np.array_equal(
        unpack(at(batch.slot_places), batch.slot_ids), examples.tokens[examples.bounds[:-1]]
    )
    assert np.array_equal(unpack(batch.targets, batch.target_ids), examples.targets[wanted])
    assert np.array_equal(unpack(at(batch.target_places), batch.target_ids), examples.tokens[wanted])
    assert batch.slot_weights.sum() == pytest.approx(1) == batch.target_weights.sum()


def test_padding_is_never_a_target():
    batch = packed(random_examples([3], share=1), rows=1, length=64)
    assert batch.target_places[batch.target_weights > 0].tolist() == [0, 1, 2]


def test_rows_are_nearly_full():
    examples = random_examples(np.random.default_rng(0).integers(5, 60, 500))
    assert len(examples.tokens) / (128 * len(fill_rows(examples, 128))) > 0.98


def test_the_training_shape_wastes_little_and_honours_accumulation():
    steps = [random_examples(np.random.default_rng(seed).integers(20, 100, 32), seed) for seed in range(40)]
    shape, capacity = training_shape(steps, 100, COSTS, devices=1, accumulation=None, packing=True)
    shards = [len(pack(step, fill_rows(step, shape.length), shape).tokens) for step in steps]
    assert max(shards) <= capacity
    assert sum(len(step.tokens) for step in steps) / (sum(shards) * shape.rows * shape.length) > 0.8
    assert training_shape(steps, 100, COSTS, devices=2, accumulation=4, packing=False)[0].rows == 4


def test_inputs_of_any_length_need_few_shapes():
    rng = np.random.default_rng(0)
    inputs = (
        random_examples(rng.integers(3, 4 + rng.integers(500), rng.integers(1, 50)), share=0)
        for _ in range(600)
    )
    shapes = [inference_shape(examples, COSTS)[0] for examples in inputs]
    assert len(set(shapes)) < 40
    assert len(set(shapes[500:]) - set(shapes[:500])) < 3


def test_each_example_takes_the_tightest_gap_and_the_earliest_of_equal_ones():
    row, offset = place_in_rows(np.array([2, 6, 3, 7, 6, 2, 2, 1]), 10, packing=True)
    assert row.tolist() == [1, 1, 0, 0, 2, 1, 2, 2]
    assert offset.tolist() == [6, 0, 7, 0, 0, 8, 6, 8]
