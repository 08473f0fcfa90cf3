import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from bert_jax.config.schedules import learning_rate
from bert_jax.config.sections import TrainConfig
from bert_jax.errors import UserError
from bert_jax.training.optimizers import Optimizer
from tests.hub.toys import make_bundle


@pytest.mark.parametrize(
    ("schedule", "after_warmup"),
    [
        ("linear", [1, 0.8, 0.6, 0.4, 0.2]),
        ("cosine", [1, 0.9045, 0.6545, 0.3455, 0.0955]),
        ("wsd", [1, 1, 1, 2 / 3, 1 / 3]),
    ],
)
def test_schedules_by_hand(schedule, after_warmup):
    config = TrainConfig(learning_rate=1.0, warmup=0.5, schedule=schedule)
    rates = [learning_rate(config, step, 10) for step in range(10)]
    assert rates == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, *after_warmup], abs=1e-4)


def directions(gradient, **settings):
    params = make_bundle(heads={"nsp": True}, num_layers=1).params
    optimizer = Optimizer.of(TrainConfig(**settings)).at(-1.0)
    update = jax.jit(lambda gradients: optimizer.update(gradients, optimizer.init(params), params)[0])
    return flatten_dict(params, sep="/"), flatten_dict(update(jax.tree.map(gradient, params)), sep="/")


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_decay_spares_every_norm_and_bias(optimizer):
    params, found = directions(np.zeros_like, optimizer=optimizer, weight_decay=0.5)
    for name, direction in found.items():
        np.testing.assert_allclose(
            direction, 0 if name.endswith(("bias", "scale")) else params[name] / 2, err_msg=name
        )


def test_muon_orthogonalises_the_blocks_matrices_and_leaves_the_rest_to_adam():
    params, found = directions(np.copy, optimizer="muon", weight_decay=0, clip_norm=0, eps=1e-12)
    for name, direction in found.items():
        if "layer_" in name and name.endswith("kernel"):
            inputs, outputs = direction.shape
            singular = np.linalg.svd(direction, compute_uv=False) / max(1, outputs / inputs) ** 0.5
            assert (
                np.median(singular) > 0.6 and singular.max() < 1.25 and np.vdot(direction, params[name]) > 0
            )
        else:
            np.testing.assert_allclose(direction, np.sign(params[name]), atol=1e-3, err_msg=name)


def test_patterns_scale_the_rate_and_the_decay():
    scales = {"rate_scales": (("*/layer_0/*", 0.5), ("*/qkv/*", 0.1)), "decay_scales": (("*/tokens", 0.0),)}
    params, found = directions(np.zeros_like, weight_decay=1.0, **scales)
    expected = {
        "embeddings/tokens": 0,
        "embeddings/positions": 1,
        "layer_0/mlp_in/kernel": 0.5,
        "layer_0/qkv/kernel": 0.05,
    }
    for name, scale in expected.items():
        np.testing.assert_allclose(found[f"encoder/{name}"], scale * params[f"encoder/{name}"], rtol=1e-6)
    with pytest.raises(UserError, match="layer_7/\\* matches no trained weight"):
        directions(np.copy, rate_scales=(("*/layer_7/*", 2.0),))


def test_an_optax_optimiser_works_as_it_is():
    params, found = directions(np.copy, optimizer="optax:lion", clip_norm=0)
    lion = optax.lion(-1.0)
    jax.tree.map(
        np.testing.assert_allclose, found, jax.jit(lion.update)(params, lion.init(params), params)[0]
    )


def test_clipping_bounds_the_whole_gradient():
    # So large an eps makes Adam's first step the gradient itself, scaled.
    _, found = directions(np.copy, weight_decay=0, clip_norm=0.5, eps=1e4)
    assert np.sqrt(sum((1e4 * x**2 * 1e4).sum() for x in found.values())) == pytest.approx(0.5, rel=1e-3)
