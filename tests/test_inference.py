import random

import jax
import numpy as np
import pytest
from scipy.special import softmax

import bert_jax
from bert_jax import chunks
from bert_jax.data.shapes import Costs, inference_shape
from bert_jax.errors import UserError
from tests.tasks.planted import COLOURS, encoder, hide, loaded, random_examples


@pytest.fixture(scope="module")
def masked():
    return bert_jax.load(encoder(), "float32")


def test_order_is_kept_across_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_ITEMS", 40)
    rng = random.Random(0)
    colours = rng.choices(COLOURS, k=120)
    found = loaded("classify").predict(hide(rng, colour) for colour in colours)
    assert [each["label"] for each in found] == colours


def test_a_long_stream_soon_stops_bringing_new_shapes():
    random, costs, shapes = np.random.default_rng(0), Costs(2048, 96, 1536), []
    for _ in range(400):
        lengths = np.clip(random.lognormal(2.7, 0.7, int(2 ** random.uniform(0, 8))), 2, 512).astype(int)
        shapes.append(inference_shape(random_examples(lengths), costs)[0])
    assert len(set(shapes)) < 40
    assert len(set(shapes) - set(shapes[:200])) < 8


def test_runners_up_are_sorted_and_the_module_agrees():
    model, texts = loaded("classify"), ["the red of it", "blue"]
    found = model.predict(texts, top_k=5)
    assert (
        [each["label"] for each in found] == [each["top_k"][0]["label"] for each in found] == ["red", "blue"]
    )
    scores = [[guess["score"] for guess in each["top_k"]] for each in found]
    np.testing.assert_allclose(scores, -np.sort(-softmax(model.encode(texts).logits, -1)), atol=1e-5)


def test_a_users_gradient_is_the_slope_of_their_loss():
    model = loaded("classify")
    inputs = model.tokenize(["the red of it", "blue"])

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        return -jax.nn.log_softmax(model.module.apply({"params": params}, **inputs).logits)[:, 1].mean()

    value, gradients = jax.device_get(loss(model.params))
    stepped = jax.tree.map(lambda x, slope: x - 1e-4 * slope, jax.device_get(model.params), gradients)
    slope = sum(np.square(x).sum() for x in jax.tree.leaves(gradients))
    assert value - loss(stepped)[0] == pytest.approx(1e-4 * slope, rel=0.1)


def test_states_and_maps_follow_tokenize(masked):
    texts = [("ann is", "in rome"), ("bob", "it")]
    inputs, outputs = masked.tokenize(texts), masked.encode(texts, hidden_states=True, attentions=True)
    assert inputs["attention_mask"].tolist() == [[1] * 7, [1] * 5 + [0] * 2]
    assert inputs["token_type_ids"][0].tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert [x.shape for x in outputs.hidden_states] == [(2, 7, 32)] * 2
    np.testing.assert_array_equal(outputs.hidden_states[-1], outputs.last_hidden_state)
    [maps] = outputs.attentions
    np.testing.assert_allclose(maps[1, :, :5, :5].sum(-1), 1, atol=1e-5)


def test_tokenize_keeps_to_the_length_that_the_model_was_trained_at(caplog):
    assert loaded("tag").tokenize(["the " * 30])["input_ids"].shape == (1, 16)
    assert "1 of 1 texts truncated to 16 tokens" in caplog.text


def test_each_mask_gets_the_modules_best_tokens(masked):
    found = masked.fill_mask("ann [MASK] in <mask>", top_k=2)
    assert [guess["mask"] for guess in found] == [0, 0, 1, 1]
    ids = masked.tokenize(["ann is in it"])["input_ids"]
    ids[0, [2, 4]] = masked.tokenizer.mask_id
    logits = np.asarray(jax.jit(masked.module.apply)({"params": masked.params}, ids).mlm_logits)
    best = np.sort(softmax(logits[0, [2, 4]], -1))[:, :-3:-1]
    assert [guess["score"] for guess in found] == pytest.approx(best.ravel(), rel=1e-4)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda masked: masked.fill_mask("no gap"), r"has no \[MASK\]"),
        (lambda masked: masked.fill_mask("[MASK]" + " it" * 70), "this model takes 64"),
        (lambda masked: masked.fill_mask("[MASK]", top_k=0), "top_k must be at least 1"),
        (lambda masked: masked.predict(["it"]), "Run finetune on it first, or use fill-mask"),
        (lambda _: loaded("classify").fill_mask("[MASK]"), "no masked-language-model head"),
        (lambda _: loaded("classify").predict("red"), "Put a single one in brackets"),
        (lambda _: loaded("classify").predict(["red", float("nan")]), "Input 1 is 'nan'"),
        (lambda _: loaded("classify").predict([("a", "b")]), "trained on single texts"),
        (lambda _: loaded("pairs").predict([("a", "b"), "c"]), "Input 1 mixes single texts with pairs"),
        (lambda _: loaded("tag").predict([("a", "b")]), "single texts"),
        (lambda _: loaded("qa").predict(["who ?"]), '"question" and "context"'),
        (lambda _: bert_jax.load(encoder(), "float16"), "Did you mean 'bfloat16'"),
        (lambda _: bert_jax.load(encoder(), max_length=65), "beyond the model's 64 positions"),
    ],
)
def test_mistakes_get_a_message(masked, use, message):
    with pytest.raises(UserError, match=message):
        use(masked)
