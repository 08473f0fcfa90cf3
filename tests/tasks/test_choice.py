import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from bert_jax.backend.runner import forward
from bert_jax.config.sections import TrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.data.labelled import ChoiceRecord
from bert_jax.data.packing import Shape, fill_rows, pack
from bert_jax.models.initialization import init_params
from bert_jax.models.model import Transformer
from bert_jax.tasks.choice import MultipleChoice
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import parallel_step
from bert_jax.training.step import StepInputs
from tests.tasks.planted import spec, tokenizer

RECORDS = [
    ChoiceRecord("it is", "the _ of", ("red", "a", "blue green"), 2),
    ChoiceRecord("", "who ?", ("ann", "bob"), 0),
    ChoiceRecord("in rome at it", "", ("a", "the", "of", "to"), 1),
]


def task():
    return MultipleChoice(tokenizer(), (), {"max_length": 64})


def cross_entropy(logits):
    scores = np.split(np.asarray(logits)[:, 0], [3, 5])
    return -np.mean([log_softmax(x)[record.label] for x, record in zip(scores, RECORDS, strict=True)])


def test_an_option_fills_the_blank_or_follows_the_question():
    examples = task().encode(RECORDS).examples
    texts = [" ".join(map(tokenizer().token, x)) for x in np.split(examples.tokens, examples.bounds[1:-1])]
    assert texts[2:4] == ["[CLS] it is [SEP] the blue green of [SEP]", "[CLS] [SEP] who ? ann [SEP]"]


def test_a_long_context_gives_way_to_the_options():
    records = [ChoiceRecord("the " * 50, "it is in the of a to at", ("red", "blue"))]
    features = MultipleChoice(tokenizer(), (), {"max_length": 16}).encode(records)
    last_words = features.examples.tokens.reshape(2, 16)[:, -2]
    assert (list(map(tokenizer().token, last_words)), features.truncated) == (["red", "blue"], 1)


def test_the_loss_and_its_slope_ignore_empty_slots():
    labels = np.pad(task().encode(RECORDS, training=True).examples.labels, [(0, 3), (0, 0)])
    logits = np.random.default_rng(0).normal(0, 3, (12, 1)).astype(np.float32)
    loss = jax.jit(jax.value_and_grad(task().objective(None).joint_loss))
    value, slopes = loss(logits, labels, np.arange(12) < 9)
    assert value == pytest.approx(cross_entropy(logits[:9]), rel=1e-5)
    expected = (np.exp(log_softmax(logits[3:5, 0])) - [1, 0]) / 3
    np.testing.assert_allclose(slopes[3:5, 0], expected, atol=1e-6)
    assert not slopes[9:].any()


def test_options_compete_across_devices_and_micro_batches():
    model = Transformer(spec(init_std=0.5), HeadSpec(classifier="example", num_outputs=1))
    params, examples = init_params(model, 0), task().encode(RECORDS, training=True).examples
    step = parallel_step(task().objective(model), Optimizer.of(TrainConfig()), "jit")
    # One option in each shard: 3 micro-batches on 4 devices.
    batch = pack(examples, fill_rows(examples, 16, packing=False), Shape(1, 16, 1, 0), step.devices)
    inputs = StepInputs(np.int32(len(batch.tokens) // step.devices), np.uint32(0), np.float32(0))
    assert (step.devices, inputs.micro_batches) == (4, 3)
    _, metrics = step.step(step.place(step.initial_state(params)), step.place_batch(batch), inputs)
    assert metrics.values[0] == pytest.approx(
        cross_entropy(forward(model, params, examples).examples), rel=1e-4
    )
