from dataclasses import replace

import jax
import numpy as np
import pytest

from bert_jax.backend import Backend
from bert_jax.backend.runner import forward
from bert_jax.config.sections import TrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.models.features import FeatureReader, select_layers
from bert_jax.models.initialization import init_params
from bert_jax.models.model import Transformer
from bert_jax.tasks.objective import TaskLoss
from bert_jax.training import trainables
from bert_jax.training.trainables import FrozenEncoder, UsedVocabulary, forward_in_parts
from tests.batches import train_alone
from tests.tasks.planted import random_examples, spec

LENGTHS = [5, 9, 2, 7, 3, 8, 4, 6]


def test_training_the_used_vocabulary_equals_training_the_whole_table(tmp_path):
    model = Transformer(spec(vocab_size=1500), HeadSpec(classifier="example", num_outputs=2))
    params, examples = init_params(model, 0), replace(random_examples(LENGTHS, 1500), labels=np.arange(8) % 2)
    config = TrainConfig(batch_size=8, learning_rate=0.02, weight_decay=2.0, warmup=0.4, eps=1e-3)

    def after_five_steps(name, model, params, examples):
        (tmp_path / name).mkdir()
        return train_alone(
            TaskLoss(model), lambda step, seed: examples, 9, 5, config, tmp_path / name, params
        )

    part = UsedVocabulary(model, params, examples, config, 5)
    assert part.model.spec.vocab_size == 512
    found = part.whole(after_five_steps("part", part.model, part.params, part.examples), 5)
    expected = after_five_steps("whole", model, params, examples)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), found, expected)
    before, after = (each["encoder"]["embeddings"]["tokens"][0] for each in (params, found))
    assert np.abs(after).sum() < 0.9 * np.abs(before).sum()


@pytest.mark.parametrize(
    "heads",
    [
        HeadSpec(classifier="example", num_outputs=3, features="weighted"),
        HeadSpec(classifier="token", num_outputs=3, features="concat4", lstm_size=8),
    ],
)
def test_stored_features_give_the_outputs_of_the_whole_model(heads, tmp_path, monkeypatch):
    monkeypatch.setattr(trainables, "_TOKENS_AT_ONCE", 22)
    model, examples = Transformer(spec(num_layers=2), heads), random_examples(LENGTHS)
    by_token, params = heads.classifier == "token", init_params(model, 0)
    examples = replace(examples, targets=0 * examples.tokens if by_token else None)
    if not by_token:
        params["reader"]["layer_logits"] = np.float32([1, -1])

    # Each example alone in a padded row, through the module's public call.
    real = np.arange(9) < examples.lengths[:, None]
    rows = np.zeros(real.shape, np.int32)
    rows[real] = examples.tokens
    logits = np.asarray(jax.jit(model.apply)({"params": params}, rows, real).logits)
    expected = logits[real] if by_token else logits

    part = FrozenEncoder(model, params, trainables.frozen_examples(model, params, examples, tmp_path))
    assert "encoder" not in part.params
    for found in (forward_in_parts(model, part.params, part.examples), forward(model, params, examples)):
        np.testing.assert_allclose(found[by_token], expected, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_the_lstm_starts_afresh_at_each_packed_example():
    reader = FeatureReader(HeadSpec(features="last", lstm_size=4), Backend())
    x = np.random.default_rng(0).normal(size=(7, 1, 6)).astype(np.float32)
    # The middle example between neighbours, alone, and joined with them.
    ids = np.array([[1, 1, 2, 2, 2, 3, 3], [2, 2, 2, 0, 0, 0, 0], [1] * 7])
    layers, random = np.stack([x, np.roll(x, -2, 0), x]), np.random.default_rng(1)
    shapes = jax.eval_shape(reader.init, jax.random.key(0), layers, ids)
    weights = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype(np.float32), shapes)
    between, alone, joined = np.asarray(jax.jit(reader.apply)(weights, layers, ids))
    np.testing.assert_allclose(between[2:5], alone[:3], atol=1e-6)
    assert np.abs(between[2:5] - joined[2:5]).max() > 0.01


def test_layers_of_unequal_scale_count_equally():
    state = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
    layers = np.asarray(select_layers(HeadSpec(features="weighted"), (0 * state, 1000 * state, state)))
    np.testing.assert_allclose(layers[:, 0], layers[:, 1], atol=1e-3)
