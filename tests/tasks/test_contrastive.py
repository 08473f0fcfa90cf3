import functools

import jax
import numpy as np
import optax
import pytest
from scipy.special import logsumexp

from bert_jax.config.sections import TrainConfig
from bert_jax.data.labelled import Query, TextRecord
from bert_jax.models.model import Transformer
from bert_jax.tasks import contrastive, embedding
from bert_jax.tasks.embedding import Embedding, as_embedder
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, PmapStep
from bert_jax.training.step import StepInputs
from tests.batches import first_shard, packed
from tests.hub.toys import make_bundle


@functools.cache
def bundle():
    return as_embedder(make_bundle(num_layers=1))


def encoded(records):
    task = Embedding.for_training(records, bundle().tokenizer, {"max_length": 24})
    return task.objective(Transformer(bundle().spec, bundle().heads)), task.encode(records, True).examples


def queries(*rows):
    return [Query(text, positives=(positive,), negatives=tuple(rest)) for text, positive, *rest in rows]


def loss_and_scores(records, taken=slice(None)):
    """The loss on random vectors, with padding after them, and the vectors' scaled cosines."""
    objective, examples = encoded(records)
    labels, vectors = np.zeros((14, 8), np.int32), np.random.default_rng(0).normal(size=(14, 6))
    given = examples.labels[taken]
    labels[: len(given), : given.shape[1]] = given
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return jitted(objective.joint_loss)(vectors, labels, np.arange(14) < len(given)), units @ units.T * 20


jitted = functools.cache(jax.jit)


@pytest.mark.parametrize(
    ("rows", "taken", "rivals"),
    [
        (["apn", "bq"], slice(None), {0: [2, 4], 3: [1, 2]}),
        (["ap", "bp", "cP", "dp", "eq"], slice(None), {0: [9], 2: [9], 4: [9], 6: [9], 8: [1, 3, 5, 7]}),
        (["ap", "aq", "bra"], slice(None), {0: [5], 2: [5], 4: [1, 3, 6]}),
        (["ap", "bq", "aq"], slice(4), {0: [], 2: [1]}),  # a matches q in a pair of another step
    ],
)
def test_known_matches_are_no_negatives(rows, taken, rivals):
    loss, scores = loss_and_scores(queries(*rows), taken)
    losses = [logsumexp(scores[i, [i + 1, *others]]) - scores[i, i + 1] for i, others in rivals.items()]
    assert loss == pytest.approx(np.mean(losses), rel=1e-4)


def test_a_steps_own_matches_count_beyond_those_listed(monkeypatch):
    monkeypatch.setattr(embedding, "_MOST_MATCHES", 1)
    assert loss_and_scores(queries("ap", "aq", "ar"))[0] == 0


def test_scored_pairs_are_compared_by_order():
    loss, scores = loss_and_scores([TextRecord("a", "b", score) for score in (0.5, 300.0, 0.5)])
    assert loss == pytest.approx(
        logsumexp([0, scores[0, 1] - scores[2, 3], scores[4, 5] - scores[2, 3]]), rel=1e-4
    )


def test_blocks_of_rows_change_nothing(monkeypatch):
    objective, examples = encoded(queries("apn", "bq", "cr", "ds", "ep"))
    given = np.random.default_rng(0).normal(size=(11, 6)), examples.labels, np.ones(11, bool)
    whole = jax.jit(jax.grad(objective.joint_loss))(*given)
    monkeypatch.setattr(contrastive, "_ROWS_AT_ONCE", 2)
    np.testing.assert_allclose(jax.jit(jax.grad(objective.joint_loss))(*given), whole, atol=1e-5)


@functools.cache
def whole_batch():
    """Plain differentiation of one shard that holds everything, with dropout."""
    words = "the quick brown fox jumps over the lazy dog is paris the capital of france".split()  # noqa: SIM905
    objective, examples = encoded(
        queries(*([" ".join(words[i : i + n]) for n in (1, 2, 3)] for i in range(9)))
    )
    shard = jax.device_put(first_shard(packed(examples, rows=27, length=24, packing=False)))

    def loss(params):
        vectors = objective.model.apply({"params": params}, shard, np.uint32(3), method="packed").examples
        return objective.joint_loss(vectors, shard.labels, shard.slot_ids > 0)

    return objective, examples, jax.jit(jax.value_and_grad(loss))(bundle().params)


@pytest.mark.parametrize("wrapper", [JitStep, PmapStep])
def test_one_pass_and_cached_gradients_are_the_whole_batchs_on_four_devices(wrapper):
    objective, examples, (loss, gradients) = whole_batch()
    # With so large an eps and rate, Adam's first update is the gradient itself.
    step = wrapper(objective, Optimizer.of(TrainConfig(eps=1e6, weight_decay=0, clip_norm=0)))
    for packing, micro_batches in ((True, 1), (False, 3)):
        batch = packed(examples, rows=3, length=24, packing=packing, multiple=12)
        assert -(-batch.slot_ids.any(1).sum() // 4) == micro_batches and batch.slot_ids[1].any()
        inputs = StepInputs(np.int32(micro_batches), np.uint32(3), np.float32(1e6))
        given = step.initial_state(bundle().params), step.place_batch(batch), inputs
        if not step.is_compiled(*given[1:]):
            step.compile(*given)
        state, metrics = step.fetch(step(*given))
        error = optax.tree.sub(jax.tree.map(np.subtract, bundle().params, state.params), gradients)
        assert metrics.values[0] == pytest.approx(float(loss), rel=1e-4)
        assert max(np.abs(x).max() for x in jax.tree.leaves(error)) < 1e-4 * metrics.values[1]
