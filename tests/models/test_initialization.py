import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bert_jax.config.overrides import override
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.models.initialization import init_params, param_shapes
from bert_jax.models.model import Transformer
from bert_jax.models.starts import init_caveats
from bert_jax.tokenization import Template


@pytest.mark.parametrize(
    ("settings", "offsets"),
    [({}, [1, -1]), ({"model.num_heads": 4}, [1, -1, 2, -2]), ({"model.causal": True}, [-1, -2])],
)
def test_each_head_starts_on_its_own_neighbour(settings, offsets):
    spec = override(PretrainConfig(), PRESETS["fast-demo"], {"model.vocab_size": 50}, settings).model
    bias = init_params(Transformer(spec, HeadSpec()), 0)["encoder"]["layer_0"]["qkv"]["bias"]
    # Rotary positions as complex numbers, as in the RoFormer paper.
    parts = bias.reshape(3, spec.num_heads, 2, -1)
    query, key, _ = parts[:, :, 0] + 1j * parts[:, :, 1]
    distances = np.arange(-20, 21)
    turns = np.exp(1j * distances[:, None] * spec.rope_theta ** -(np.arange(key.shape[1]) / key.shape[1]))
    scores = np.einsum("hp,hp,dp->hd", query.conj(), key, turns).real
    assert distances[scores.argmax(1)].tolist() == offsets


def test_the_model_reads_its_neighbours_from_the_start():
    settings = {"model.vocab_size": 50, "model.num_layers": 1}
    model = Transformer(override(PretrainConfig(), PRESETS["fast-demo"], settings).model, HeadSpec())
    tokens = np.tile(np.arange(5, 36), (2, 1))
    tokens[1, 15] = 49
    states = model.apply({"params": init_params(model, 0)}, tokens).last_hidden_state
    moved = np.linalg.norm(states[0] - states[1], axis=-1)
    assert set(np.argsort(moved)[-3:]) == {14, 15, 16}


def fast(preset, settings):
    sizes = {"model.vocab_size": 3000, "model.num_layers": 2}
    return Transformer(override(PretrainConfig(), PRESETS[preset], sizes, settings).model, HeadSpec())


@pytest.mark.parametrize(
    ("preset", "template"),
    [("fast-tiny", Template((2,), (3,), (3,), 1)), ("fast-mini", Template((0,), (2, 2), (2,), 0))],
)
def test_the_model_tells_segments_and_shared_tokens_from_the_start(preset, template):
    model, rng = fast(preset, {}), np.random.default_rng(0)
    rows, second, shared = [], [], []
    for cut in (8, 20, 40, 60):
        tokens = rng.permutation(np.arange(5, 3000))[:100]
        tokens[cut + rng.permutation(100 - cut)[:6]] = tokens[rng.permutation(cut)[:6]]
        rows.append([*template.prefix, *tokens[:cut], *template.middle, *tokens[cut:], *template.suffix])
        second += [False] * cut + [True] * (100 - cut)
        shared += [list(tokens).count(token) > 1 for token in tokens]
    rows = np.array(rows)
    states = model.apply({"params": init_params(model, 0, template=template)}, rows).hidden_states
    assert np.array_equal(states[1][rows >= 5, 0] < 0, second)
    assert roc_auc_score(shared, states[2][rows >= 5, 1]) > 0.95


@pytest.mark.parametrize(
    "settings",
    [{"model.num_layers": 1}, {"model.num_heads": 2}, {"model.causal": True}, {"model.windows": (0, 8)}],
)
def test_a_model_that_cannot_match_starts_on_its_neighbours_and_says_so(settings):
    model, plain = fast("fast-tiny", settings), fast("fast-tiny", settings | {"model.init": "neighbours"})
    params = init_params(model, 0, template=Template((2,), (3,), (3,), 1))
    np.testing.assert_equal(params, init_params(plain, 0))
    assert "starts as with neighbours" in init_caveats(model.spec, param_shapes(model))[0]


@pytest.mark.parametrize("size", ["tiny", "mini", "small", "base"])
def test_every_fast_preset_can_match(size):
    model = fast(f"fast-{size}", {})
    assert model.spec.init == "matching" and not init_caveats(model.spec, param_shapes(model))
