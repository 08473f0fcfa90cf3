import random
from dataclasses import replace

import numpy as np
import pytest

import bert_jax
from bert_jax.backend import runner
from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError
from bert_jax.inference import Model
from bert_jax.runs.evaluate import evaluate
from bert_jax.tasks.base import with_classes
from tests.tasks.planted import encoder, hide, loaded, rows, trained, write


def test_eleven_examples_score_the_same_under_any_batching(tmp_path, monkeypatch):
    content = rows("regress", 11, seed=3)
    data, model = write(tmp_path / "eleven.jsonl", content), loaded("regress")
    together = bert_jax.evaluate("regress", model, data)
    errors = [model.predict([row])[0]["score"] - row["score"] for row in content]
    assert (together["examples"], together["mse"]) == (
        11,
        pytest.approx(np.mean(np.square(errors)), rel=1e-3),
    )

    costs = runner.shard_costs
    monkeypatch.setattr(runner, "shard_costs", lambda *given: replace(costs(*given), max_tokens=40))
    assert bert_jax.evaluate("regress", model, data) == pytest.approx(together, rel=1e-3)


def paraphrase_model(labels, order=(0, 1)):
    """The model of the planted pairs, under other names."""
    bundle = loaded("pairs").bundle
    return Model(replace(bundle, labels=labels, params=with_classes(bundle.params, order)), "float32")


@pytest.fixture
def mrpc(tmp_path):
    """The model is right on all but the 1s that are made 0s, so each class has an F1 of its own."""
    content = rows("pairs", 40, seed=1)
    said = [found["label"] == "second" for found in loaded("pairs").predict(content)]
    gold = [int(second and number % 2) for number, second in enumerate(said)]
    data = write(tmp_path / "dev.jsonl", [row | {"label": x} for row, x in zip(content, gold, strict=True)])
    return data, 2 * sum(gold) / (sum(gold) + sum(said))


@pytest.mark.parametrize(
    ("labels", "order"),
    [(("LABEL_0", "LABEL_1"), (0, 1)), (("0", "1"), (0, 1)), (("EQUIVALENT", "NOT_EQUIVALENT"), (1, 0))],
)
def test_glues_f1_is_that_of_its_positive_class(mrpc, labels, order, caplog):
    data, f1 = mrpc
    scores = evaluate("glue/mrpc", paraphrase_model(labels, order), str(data), Columns())
    assert scores.metrics["f1"] == pytest.approx(f1)
    assert "not_equivalent" in scores.details["classes"][0].values()
    assert ("classes have no names" in caplog.text) == (order == (0, 1))


def test_glue_does_not_guess_what_other_names_mean(mrpc):
    with pytest.raises(UserError, match="classes are yes, no, but mrpc has not_equivalent, equivalent"):
        bert_jax.evaluate("glue/mrpc", paraphrase_model(("yes", "no")), mrpc[0])


def test_a_model_is_scored_only_on_its_own_task(tmp_path):
    single = write(tmp_path / "single.jsonl", [{"text": "a", "label": "first"}])
    data = trained("classify").test
    with pytest.raises(UserError, match="trained for the task tag, not classify"):
        bert_jax.evaluate("classify", loaded("tag"), data)
    with pytest.raises(UserError, match="no head for a downstream task"):
        bert_jax.evaluate("classify", encoder(), data)
    with pytest.raises(UserError, match="no masked-language-model head"):
        bert_jax.evaluate("mlm", loaded("classify"), data)
    with pytest.raises(UserError, match="trained on pairs"):
        bert_jax.evaluate("classify", loaded("pairs"), single)


def test_truncation_and_unknown_tokens_are_reported(tmp_path, caplog):
    content = [{"text": text, "label": "red"} for text in ("red", "the " * 70, "ж ш ю я")]
    bert_jax.evaluate("classify", loaded("classify"), write(tmp_path / "a.jsonl", content))
    assert "1 of 3 texts truncated to 64 tokens" in caplog.text
    assert "5% of the tokens are unknown" in caplog.text


def test_mlm_repeats_and_an_untrained_model_loses_to_word_frequencies(tmp_path):
    rng, text = random.Random(0), tmp_path / "text.txt"
    text.write_text("\n\n".join(f"{hide(rng)} . {hide(rng)} ." for _ in range(60)))
    model = bert_jax.load(encoder(), "float32")
    found = bert_jax.evaluate("mlm", model, text)
    assert found == bert_jax.evaluate("mlm", model, text)
    assert found["examples"] >= len(text.read_text().split()) / 64  # all of the text is read
    assert found["unigram_loss"] == pytest.approx(np.log(11), abs=0.3)
    assert found["mlm_loss"] == pytest.approx(np.log(model.tokenizer.vocab_size), abs=0.5)
