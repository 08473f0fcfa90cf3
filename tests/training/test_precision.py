"""A whole step in bfloat16. On a GPU (`make gpu`), this covers its own kernels."""

import functools
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from bert_jax.backend.hardware import compiler_options, detect_backend
from bert_jax.models.initialization import init_params
from bert_jax.training.step import StepInputs, loss_and_gradients
from tests.batches import masked_lm, packed, random_examples
from tests.hub.toys import make_bundle

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def gradients(preset, precision, lengths, **changes):
    bundle = make_bundle(
        preset, heads={"nsp": True}, num_layers=2, hidden_size=128, num_heads=2, init_std=0.05
    )
    objective = masked_lm(bundle, replace(detect_backend(bundle.spec, precision), **changes))
    batch = jax.tree.map(lambda x: x[:, None], packed(random_examples(lengths), rows=len(lengths), length=96))
    step = jax.jit(
        functools.partial(loss_and_gradients, objective, None), compiler_options=compiler_options()
    )
    return step(init_params(objective.model, 0), batch, StepInputs(len(batch.tokens), np.uint32(3), 0.0))


@pytest.mark.parametrize("changes", [{}, {"cpu": False}])
@pytest.mark.parametrize("preset", ["bert-tiny", "fast-tiny"])
def test_bfloat16_gives_float32_gradients_within_its_rounding(preset, changes):
    """Told that it is none, a CPU runs an accelerator's program, with its bfloat16 activations."""
    losses, low = gradients(preset, "bfloat16", [90, 3, 40, 55], **changes)
    exact_losses, exact = gradients(preset, "float32", [90, 3, 40, 55])
    assert {x.dtype for x in jax.tree.leaves((losses, low))} == {np.dtype(np.float32)}
    np.testing.assert_allclose(jax.tree.leaves(losses), jax.tree.leaves(exact_losses), rtol=0.02)
    assert 0 < optax.tree.norm(optax.tree.sub(low, exact)) < 0.05 * optax.tree.norm(exact)


@needs_gpu
def test_the_deterministic_mode_repeats_every_bit(monkeypatch):
    monkeypatch.setenv("BERT_JAX_DETERMINISTIC", "1")
    first, *others = (gradients("bert-tiny", "bfloat16", [90, 50, 40] * 40) for _ in range(3))
    for again in others:
        jax.tree.map(np.testing.assert_array_equal, first, again)
