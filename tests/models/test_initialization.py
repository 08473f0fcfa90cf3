import numpy as np
import pytest

from bert_jax.config.overrides import override
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.models.initialization import init_params
from bert_jax.models.model import Transformer


@pytest.mark.parametrize(
    ("settings", "offsets"),
    [({}, [1, -1]), ({"model.num_heads": 4}, [1, -1, 2, -2]), ({"model.causal": True}, [-1, -2])],
)
def test_each_head_starts_on_its_own_neighbour(settings, offsets):
    spec = override(PretrainConfig(), PRESETS["fast-tiny"], {"model.vocab_size": 50}, settings).model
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
    model = Transformer(override(PretrainConfig(), PRESETS["fast-tiny"], settings).model, HeadSpec())
    tokens = np.tile(np.arange(5, 36), (2, 1))
    tokens[1, 15] = 49
    states = model.apply({"params": init_params(model, 0)}, tokens).last_hidden_state
    moved = np.linalg.norm(states[0] - states[1], axis=-1)
    assert set(np.argsort(moved)[-3:]) == {14, 15, 16}
