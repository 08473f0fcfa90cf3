"""On a GPU (`make gpu`), these run cuDNN. Elsewhere JAX's plain attention stands in for its kernel."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bert_jax
from bert_jax.backend import Backend, fused_attention
from bert_jax.backend.attention import Attention, TokenLayout
from bert_jax.backend.hardware import detect_backend
from bert_jax.config.spec import EncoderSpec
from bert_jax.errors import UserError
from bert_jax.models.bundle import save_bundle
from tests.hub.toys import make_bundle

ON_GPU = jax.default_backend() == "gpu"
only_on_gpu = functools.partial(pytest.param, marks=pytest.mark.skipif(not ON_GPU, reason="needs a GPU"))


@pytest.fixture(autouse=True)
def kernel_calls(monkeypatch):
    real, calls = fused_attention.kernel, []

    def kernel(query, key, value, visible):
        calls.append(query.shape)
        if ON_GPU:
            return real(query, key, value, visible)
        wide = (x.astype(jnp.float32) for x in (query, key, value))
        return jax.nn.dot_product_attention(*wide, mask=visible).astype(query.dtype)

    monkeypatch.setattr(fused_attention, "kernel", kernel)
    return calls


def inputs(length, head_size, seed=0):
    """Rows that are packed and padded, packed full, one example, and padding only."""
    rng = np.random.default_rng(seed)
    ids, positions = np.zeros((2, 4, length), np.int32)
    for row, lengths in enumerate([[5, length // 2, 1, 3], [length - 7, 7], [length]]):
        ids[row, : sum(lengths)] = np.repeat(np.arange(len(lengths)) + 1 + 10 * row, lengths)
        positions[row, : sum(lengths)] = np.concatenate([np.arange(each) for each in lengths])
    values = rng.standard_normal((4, 4, 2, length, head_size)).astype(jnp.bfloat16).astype(np.float32)
    return values, TokenLayout(ids, positions, rng.integers(0, 2**32, ids.shape, np.uint32))


def output_and_gradients(attention, switches, values, layout):
    layout = layout.replace(**switches)
    *qkv, cotangents = values
    real = layout.example_ids[:, None, :, None] > 0
    out, pull_back = jax.vjp(lambda *x: attention(*x, layout, layout).astype(jnp.float32), *qkv)
    # The first runs the kernel for inference, which is another than the one for training.
    return attention(*qkv, layout, layout) * real, out * real, *pull_back(cotangents * real)


def assert_close(found, expected):
    """Each row on its own, so that a short example's fault isn't lost among the others."""
    for x, y in zip(found, expected, strict=True):
        x = np.asarray(x, np.float32)
        assert np.isfinite(x).all()
        for row, wanted in zip(x, np.asarray(y), strict=True):
            assert np.linalg.norm(row - wanted) <= 0.01 * np.linalg.norm(wanted)
        assert np.abs(x - y).max() < 0.03 * np.abs(y).max()


def pair(window, causal, dropout):
    return (
        functools.partial(
            output_and_gradients,
            Attention(dropout, "test", Backend(precision, attention=kernel)),
            {"window": window, "causal": causal},
        )
        for precision, kernel in [("bfloat16", "cudnn"), ("float32", "xla")]
    )


@pytest.mark.parametrize(
    ("length", "head_size", "window", "causal"),
    [
        (40, 32, 0, True),
        (520, 32, 3, False),
        only_on_gpu(16, 32, 0, False),
        only_on_gpu(128, 64, 0, False),
        only_on_gpu(232, 64, 0, False),
        only_on_gpu(232, 64, 2, False),
        only_on_gpu(384, 64, 20, True),
        only_on_gpu(512, 64, 0, False),
        only_on_gpu(1024, 64, 64, False),
        only_on_gpu(1096, 64, 200, True),
        only_on_gpu(8192, 64, 0, False),
    ],
)
def test_outputs_and_gradients_are_the_references(length, head_size, window, causal, kernel_calls):
    fused, reference = pair(window, causal, 0)
    given = inputs(length, head_size)
    assert_close(jax.jit(fused)(*given), jax.jit(reference)(*given))
    assert kernel_calls


@pytest.mark.parametrize(
    ("length", "window", "causal"), [(40, 0, True), (88, 3, False), only_on_gpu(512, 0, False)]
)
def test_dropout_is_the_references_and_stores_no_float32_scores(length, window, causal, kernel_calls):
    ours, reference = pair(window, causal, 0.2)
    given = inputs(length, 32)
    assert_close(jax.jit(ours)(*given), jax.jit(reference)(*given))
    assert not kernel_calls
    products = re.findall(r"dot_general.* -> tensor<\S*x(\w+)>", jax.jit(ours).lower(*given).as_text())
    assert set(products) == {"bf16"}


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_runs_under_vmap_stay_apart(dropout):
    fused, reference = pair(0, False, dropout)
    first, second = (
        inputs(48, 64),
        jax.tree.map(lambda x: x[..., ::-1, :, :, :] if x.ndim > 2 else x[::-1], inputs(48, 64, 1)),
    )
    together = jax.jit(jax.vmap(fused))(*jax.tree.map(lambda *x: np.stack(x), first, second))
    for run, given in enumerate([first, second]):
        assert_close([x[run] for x in together], jax.jit(reference)(*given))


def test_cudnn_is_refused_where_it_would_compute_something_else(monkeypatch):
    assert detect_backend(EncoderSpec(), "float32").attention == "xla"
    monkeypatch.setenv("BERT_JAX_ATTENTION", "cudnn")
    with pytest.raises(UserError, match="bfloat16"):
        detect_backend(EncoderSpec(), "float32")


def test_a_model_loads_and_exports_under_cudnn(monkeypatch, tmp_path):
    save_bundle(make_bundle("bert-tiny", hidden_size=32, num_heads=2), tmp_path / "saved")
    monkeypatch.setenv("BERT_JAX_ATTENTION", "cudnn")
    monkeypatch.setattr("bert_jax.backend.hardware._cuda_capability", lambda: 9.0)
    bert_jax.load(tmp_path / "saved", precision="bfloat16").export(tmp_path / "exported")
    assert bert_jax.load(tmp_path / "exported", precision="bfloat16").module.backend.attention == "cudnn"
