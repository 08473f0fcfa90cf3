import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax.backend import Backend
from bert_jax.backend.dropout import dropout, fold_in
from bert_jax.backend.hardware import is_cpu
from bert_jax.backend.losses import cross_entropy
from bert_jax.backend.matmul import matmul
from bert_jax.backend.runner import forward
from bert_jax.config.overrides import override
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.data.examples import NO_TARGET
from bert_jax.models.initialization import init_params, param_shapes
from bert_jax.models.model import Transformer
from tests.batches import random_examples
from tests.hub.toys import make_bundle


@pytest.mark.parametrize(
    ("preset", "heads", "count"),
    [
        ("bert-base", HeadSpec(pooler=True), 109_482_240),
        ("bert-large", HeadSpec(pooler=True), 335_141_888),
        ("roberta-base", HeadSpec(pooler=True), 124_645_632),
        ("modernbert-base", HeadSpec(mlm=True), 149_655_232),
    ],
)
def test_presets_have_the_published_number_of_weights(preset, heads, count):
    vocabulary = {"model.vocab_size": PRESETS[preset].get("tokenizer.vocab_size", 30522)}
    spec = override(PretrainConfig(), PRESETS[preset], vocabulary).model
    assert sum(map(math.prod, param_shapes(Transformer(spec, heads)).values())) == count


@pytest.mark.parametrize(
    ("preset", "switches"),
    [
        ("bert-tiny", {}),
        ("roberta-tiny", {"tie_embeddings": False, "pooling": "mean"}),
        ("fast-tiny", {}),
        (
            "bert-tiny",
            {"positions": "sinusoidal", "causal": True, "embedding_norm": False, "norm_placement": "pre"},
        ),
        ("modernbert-tiny", {"pooling": "cls", "windows": (3,), "activation": "silu"}),
    ],
)
def test_packed_examples_get_the_logits_of_padded_ones(preset, switches):
    bundle = make_bundle(preset, heads={"nsp": True}, num_layers=2, **switches)
    model, examples = Transformer(bundle.spec, bundle.heads), random_examples([3, 40, 17, 1, 22, 9])
    real = np.arange(40) < examples.lengths[:, None]
    tokens, segments = np.zeros((2, *real.shape), np.int32)
    tokens[real], segments[real] = examples.tokens, examples.segments
    padded = jax.jit(model.apply)({"params": bundle.params}, tokens, real, segments)

    logits = forward(model, bundle.params, examples)
    np.testing.assert_allclose(logits.examples, padded.nsp_logits, atol=2e-5)
    np.testing.assert_allclose(
        logits.targets, np.asarray(padded.mlm_logits)[real][examples.targets != NO_TARGET], atol=2e-5
    )


def test_outputs_keep_their_order_when_lengths_are_run_apart():
    bundle = make_bundle("fast-tiny", "tag", num_layers=1, max_positions=300)
    model = Transformer(bundle.spec, bundle.heads)
    examples = random_examples([100] * 90 + [290, 3] + [100] * 90 + [150])
    some = np.array([90, 91, 92, 182])
    owners = examples.owners[examples.targets != NO_TARGET]
    together = forward(model, bundle.params, examples).targets[np.isin(owners, some)]
    np.testing.assert_allclose(
        together, forward(model, bundle.params, examples.take(some)).targets, atol=2e-5
    )


def test_positions_and_ids_past_a_table_are_never_clamped():
    bundle = make_bundle("roberta-tiny", num_layers=1)
    apply = functools.partial(
        jax.jit(Transformer(bundle.spec, bundle.heads).apply), {"params": bundle.params}
    )
    full = np.full((1, bundle.spec.max_positions), 7)
    assert np.isfinite(apply(full).last_hidden_state).all()
    assert np.isnan(apply(full + bundle.spec.vocab_size).last_hidden_state).all()
    with pytest.raises(ValueError, match="past this model's 96 positions"):
        apply(np.full((1, 97), 7))


def test_arms_that_share_a_seed_share_their_initial_weights():
    spec = make_bundle().spec
    plain, paired, other = (
        init_params(Transformer(spec, HeadSpec(mlm=True, nsp=nsp)), seed)
        for nsp, seed in ((False, 0), (True, 0), (False, 1))
    )
    assert jax.tree.all(jax.tree.map(np.array_equal, plain["encoder"], paired["encoder"]))
    table = plain["encoder"]["embeddings"]["tokens"]
    assert not np.array_equal(table, other["encoder"]["embeddings"]["tokens"])
    assert np.abs(table).max() <= 0.04 and table.std() == pytest.approx(0.0176, rel=0.06)


def test_cross_entropy_by_hand():
    logits, target = jnp.array([[2.0, 1.0, 0.5, 0.3, -1.0]]), jnp.array([0])
    loss, gradient = jax.value_and_grad(lambda x: cross_entropy(x, target)[0])(logits)
    assert loss == pytest.approx(0.6007, abs=5e-5)
    np.testing.assert_allclose(gradient, np.exp(logits) / np.exp(logits).sum() - np.eye(5)[:1], atol=1e-6)


def test_dropout_has_its_rate_and_no_pattern():
    @functools.partial(jax.jit, static_argnums=1)
    def dropped(key, site):
        return dropout(jnp.ones((4000, 128)), 0.1, fold_in(Backend(), key, jnp.arange(4000)), site)

    first, next_step, elsewhere = (
        np.asarray(dropped(np.uint32(key), site)) for key, site in ((0, "a"), (1, "a"), (0, "b"))
    )
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.002) and first.mean() == pytest.approx(
        1, abs=0.003
    )
    for other in (next_step, elsewhere, np.roll(first, 1, 0)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.006
    assert np.abs(np.corrcoef(first.T) - np.eye(128)).max() < 0.08


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ti,io->to", [(9, 64), (64, 5)]),
        ("ti,io->to", [(0, 4), (4, 5)]),  # a tagger's, on blank text
        ("th,vh->tv", [(40, 4), (30, 4)]),
        ("rhqd,rhkd->rhqk", [(2, 3, 4, 64), (2, 3, 6, 64)]),
        ("rhqk,rhkd->rhqd", [(2, 3, 20, 20), (2, 3, 20, 4)]),
    ],
)
def test_bfloat16_matmuls_round_their_inputs_and_nothing_else(equation, shapes):
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, np.float32) for shape in shapes]
    rounded = [x.astype(jnp.bfloat16).astype(np.float32) for x in operands]

    def run(precision, operands):
        out, pull = jax.vjp(lambda *x: matmul(equation, *x, Backend(precision, is_cpu())), *operands)
        return out, *pull(jnp.sign(out))

    for low, exact in zip(run("bfloat16", operands), run("float32", rounded), strict=True):
        assert low.dtype == jnp.float32
        np.testing.assert_allclose(low, exact, atol=2e-5)
    together = jax.jit(jax.vmap(lambda x: run("bfloat16", x)))([np.stack([2 * x, x]) for x in operands])
    for low, exact in zip(together, run("float32", rounded), strict=True):
        np.testing.assert_allclose(low[1], exact, atol=2e-5)
