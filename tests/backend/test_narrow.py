import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from bert_jax.backend.narrow import NarrowLayerNorm


@pytest.mark.parametrize(("use_bias", "rounds_input"), [(True, True), (False, False)])
def test_the_narrow_norm_has_flaxs_weights_outputs_and_gradients(use_bias, rounds_input):
    rng = np.random.default_rng(0)
    x, cotangent = rng.standard_normal((2, 40, 64)).astype(jnp.bfloat16).astype(np.float32)
    x[:, 3] += 32  # trained models have such outliers
    x[0] = 0
    norms = NarrowLayerNorm(1e-5, use_bias, rounds_input), nn.LayerNorm(1e-5, use_bias=use_bias)
    ours, theirs = (norm.init(jax.random.key(0), x) for norm in norms)
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)
    weights = jax.tree.map(lambda w: w + rng.standard_normal(w.shape, np.float32), ours)

    def results(norm):
        out, pull_back = jax.vjp(lambda *given: norm.apply(*given).astype(jnp.float32), weights, x)
        return jax.tree.leaves((out, pull_back(cotangent)))

    for found, expected in zip(*map(results, norms), strict=True):
        errors = np.linalg.norm(found - expected, axis=-1)
        assert (errors <= 0.01 * np.linalg.norm(expected, axis=-1)).all()
