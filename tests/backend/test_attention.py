import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from bert_jax.backend import Backend
from bert_jax.backend.attention import Attention, TokenLayout


def inputs(lengths, length, window=0, causal=False):
    """One packed row with padding after it, and one row of padding only."""
    ids, positions = np.zeros((2, 2, length), np.int32)
    ids[0, : sum(lengths)] = np.repeat(np.arange(len(lengths)) + 1, lengths)
    positions[0, : sum(lengths)] = np.concatenate([np.arange(each) for each in lengths])
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 2**32, ids.shape, np.uint32)
    return rng.standard_normal((3, 2, 2, length, 4), np.float32), TokenLayout(
        ids, positions, keys, window, causal
    )


def by_hand(query, key, value, window, causal):
    """One example's [heads, length, size]."""
    distance = np.subtract.outer(*[np.arange(query.shape[1])] * 2)
    hidden = (np.abs(distance) > (window or np.inf)) | (causal & (distance < 0))
    weights = np.where(hidden, 0, np.exp(query @ key.swapaxes(1, 2) / 2))
    return weights / weights.sum(-1, keepdims=True) @ value


@jax.jit
def attend(query, key, value, layout):
    return Attention(0.0, "test", Backend())(query, key, value, layout, layout)


CASES = [(0, False, 230), (2, False, 230), (20, True, 230), (0, True, 1100), (64, False, 1100)]


@pytest.mark.parametrize(("window", "causal", "length"), CASES)
def test_each_example_gets_what_it_would_alone(window, causal, length):
    lengths = [5, length - 100, 1, 70]
    qkv, layout = inputs(lengths, length, window, causal)
    out = np.asarray(attend(*qkv, layout))
    assert np.isfinite(out).all()
    for start, size in zip(np.cumsum([0, *lengths]), lengths, strict=False):
        expected = by_hand(*qkv[:, 0, :, start : start + size], window, causal)
        np.testing.assert_allclose(out[0, :, start : start + size], expected, atol=1e-5)


@pytest.mark.parametrize(("window", "length"), [(3, 256), (0, 1100)])
def test_fast_paths_have_the_references_bias_dropout_and_gradients(window, length):
    qkv, layout = inputs([5, length - 60], length, window)
    attention, real = (
        Attention(0.2, "test", Backend(), lambda head, distance: -jnp.abs(distance) / (9.0 + head)),
        layout.example_ids[:, None, :, None] > 0,
    )

    def gradient(attend):
        return jax.jit(jax.grad(lambda x: jnp.sin(attend(*x) * real).sum()))(qkv)

    fast = gradient(lambda *x: attention(*x, layout, layout))
    assert np.isfinite(fast).all()
    np.testing.assert_allclose(fast, gradient(lambda *x: attention.dense(*x, layout, layout)), atol=2e-5)


def test_the_gradient_under_dropout_is_the_derivative_of_the_output():
    qkv, layout = inputs([5, 9], 16)
    attention = Attention(0.3, "test", Backend())
    check_grads(jax.jit(lambda x: attention(*x, layout, layout)), (qkv,), order=1, eps=1e-2)


@pytest.mark.parametrize("window", [0, 64])
def test_no_score_matrix_of_a_long_row_is_ever_held(window):
    qkv, layout = inputs([8000], 8192, window)
    one_matrix = 2 * 2 * 8192**2 * 4
    assert attend.lower(*qkv, layout).compile().memory_analysis().temp_size_in_bytes < one_matrix / 8
