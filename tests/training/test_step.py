import functools
from dataclasses import replace

import jax
import numpy as np
import pytest

from bert_jax.config.sections import TrainConfig
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.packing import Shape, fill_rows, pack
from bert_jax.models.encoder import Encoder
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, PmapStep
from bert_jax.training.step import StepInputs, loss_and_gradients
from tests.batches import first_shard, masked_lm, packed, random_examples
from tests.hub.toys import make_bundle

LENGTHS = [24, 3, 9, 20, 2, 24, 11, 7, 16, 5, 23, 13]


@functools.cache
def problem(dropout=0.1):
    bundle = make_bundle(heads={"nsp": True}, num_layers=2, dropout=dropout, attention_dropout=dropout)
    examples = random_examples(LENGTHS)
    # Rows with 20 targets and with 1: a mean of their means would be far from the mean of all.
    targets = examples.targets.copy()
    targets[:24], targets[58:82] = [6] * 20 + [NO_TARGET] * 4, [7] + [NO_TARGET] * 23
    return (
        masked_lm(bundle),
        bundle.params,
        replace(examples, targets=targets),
    )


def on_one_device(objective, params, batch, key=3):
    inputs = StepInputs(len(batch.tokens), np.uint32(key), 0.0)
    return compiled(objective)(params, jax.tree.map(lambda x: x[:, None], batch), inputs)


@functools.cache
def compiled(objective):
    return jax.jit(functools.partial(loss_and_gradients, objective, None))


@functools.cache
def unpacked():
    objective, params, examples = problem()
    return on_one_device(objective, params, packed(examples, rows=12, length=24, packing=False))


def assert_close(found, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-6), found, expected)


def test_the_loss_is_the_mean_over_targets_plus_the_mean_over_examples():
    objective, params, examples = problem(dropout=0.0)
    real = np.arange(24) < examples.lengths[:, None]
    tokens, segments, targets = np.zeros((3, *real.shape), np.int32)
    tokens[real], segments[real], targets[real] = examples.tokens, examples.segments, examples.targets
    wanted = real & (targets != NO_TARGET)

    def loss(params):
        out = objective.model.apply({"params": params}, tokens, real, segments)
        mlm = -jax.nn.log_softmax(out.mlm_logits[wanted])[np.arange(wanted.sum()), targets[wanted]].mean()
        nsp = -jax.nn.log_softmax(out.nsp_logits)[np.arange(len(real)), examples.labels].mean()
        return mlm + nsp, ({"mlm_loss": mlm, "nsp_loss": nsp}, {})

    gradients, terms = jax.jit(jax.grad(loss, has_aux=True))(params)
    assert_close(on_one_device(objective, params, packed(examples, rows=2, length=32)), (terms, gradients))


@pytest.mark.parametrize(("rows", "length"), [(1, 160), (2, 24)])
def test_packed_and_accumulated_equal_unpacked_with_dropout_on(rows, length):
    objective, params, examples = problem()
    assert_close(on_one_device(objective, params, packed(examples, rows, length)), unpacked())


def test_a_step_without_a_loop_has_the_same_gradients():
    objective, params, examples = problem()
    batch = jax.tree.map(lambda x: x[:, None], packed(examples, rows=12, length=24, packing=False))
    assert_close(compiled(objective)(params, batch, StepInputs(None, np.uint32(3), 0.0)), unpacked())


def test_dropout_follows_its_key():
    objective, params, examples = problem()
    batch = packed(examples, rows=12, length=24, packing=False)
    other, same = (
        found[1]["pooler"]["kernel"] for found in (on_one_device(objective, params, batch, key=4), unpacked())
    )
    assert np.linalg.norm(other - same) > 0.02 * np.linalg.norm(same)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs the 4 CPU devices")
@pytest.mark.parametrize("wrapper", [JitStep, PmapStep])
def test_four_devices_take_the_step_of_one(wrapper):
    objective, params, examples = problem()
    # With so large an eps and rate, Adam's first update is the gradient itself.
    step = wrapper(objective, Optimizer.of(TrainConfig(eps=1e6, weight_decay=0, clip_norm=0)))
    batch = packed(examples, rows=1, length=24, multiple=4)
    assert step.devices == 4 and len(batch.tokens) == 8
    given = (
        step.initial_state(params),
        step.place_batch(batch),
        StepInputs(np.int32(2), np.uint32(3), np.float32(1e6)),
    )
    step.compile(*given)
    state, metrics = step.fetch(step(*given))
    losses = dict(zip(metrics.terms, metrics.values, strict=False)), {}
    assert_close((losses, jax.tree.map(np.subtract, params, state.params)), unpacked())


@pytest.mark.parametrize("share", [0, 1])
def test_one_tiny_example_gives_finite_gradients(share):
    objective, params, usual = problem()
    examples = random_examples([3], share=share)
    batch = pack(examples, fill_rows(examples, 24), Shape(12, 24, 12, usual.target_counts.sum()))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(on_one_device(objective, params, batch)))


@pytest.mark.parametrize("preset", ["bert-tiny", "fast-tiny"])
def test_the_last_layer_gives_a_few_kept_tokens_what_it_gives_all(preset):
    bundle = make_bundle(preset, num_layers=1, dropout=0.2, attention_dropout=0.2)
    shard = first_shard(packed(random_examples(LENGTHS), rows=6, length=32))
    inputs, keep = shard, np.flatnonzero(shard.example_ids)[::9]
    encode = jax.jit(functools.partial(Encoder(bundle.spec).apply, {"params": bundle.params["encoder"]}))
    whole = encode(inputs, np.uint32(1)).last.reshape(6 * 32, -1)
    assert_close(encode(inputs, np.uint32(1), keep).last, whole[keep])
