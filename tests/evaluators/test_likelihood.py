import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax

import bert_jax
from bert_jax.cli import app
from bert_jax.data.labelled import Columns
from bert_jax.data.labelled.pairs import MinimalPair, read_pairs
from bert_jax.errors import UserError
from bert_jax.evaluators import likelihood
from bert_jax.inference import Model
from bert_jax.models.bundle import save_bundle
from tests.hub.toys import make_bundle
from tests.tasks.planted import encoder

GOOD, BAD = "the red of it", "of red the blue"


@pytest.fixture(scope="module")
def model():
    return bert_jax.load(encoder(), "float32")


def test_a_long_text_is_scored_whole_in_windows_and_blocks(monkeypatch):
    monkeypatch.setattr(likelihood, "_TOKENS_AT_ONCE", 50)
    model = bert_jax.load(encoder(), "float32", max_length=12)
    text, tokenizer = "the red of it is in blue and green at rome on a bob", model.tokenizer
    ids = tokenizer.encode([text]).ids.tolist()
    assert len(ids) == 14
    # Two windows of up to 10 tokens share 4, and each scores the two of those that are nearer to its middle.
    expected = 0
    for window, scored in ((ids[:10], range(8)), (ids[6:], range(2, 8))):
        rows = np.array([[tokenizer.cls_id, *window, tokenizer.sep_id]] * len(scored))
        at = np.arange(len(scored)), np.array(scored) + 1
        targets, rows[at] = rows[at], tokenizer.mask_id
        logits = model.module.apply({"params": model.params}, rows).mlm_logits[at]
        expected += log_softmax(logits, -1)[at[0], targets].sum()
    found = model.score(["", text, " "])
    assert found == [{"pll": 0, "tokens": 0}, pytest.approx({"pll": expected, "tokens": 14}), found[0]]
    assert model.score([""]) == found[:1]


def test_the_command_answers_each_line(model, tmp_path, capsys):
    (tmp_path / "texts.txt").write_text(f"{GOOD}\n\n{BAD}\n")
    words = ["score", str(tmp_path / "texts.txt"), "--model", str(encoder()), "--precision", "float32"]
    app(words, standalone_mode=False)
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == model.score([GOOD, "", BAD])


def test_a_model_without_a_decoder_is_refused():
    with pytest.raises(UserError, match="no masked-language-model head"):
        Model(make_bundle(task="classify")).score([GOOD])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", f"{BAD}\r\n{GOOD}\r\n\r\n"),
        ("p.txt", f"good\tbad\n{GOOD}\t{BAD}\n"),
        ("p.csv", f"\ufeffBad,Good\n{BAD},{GOOD}\n"),
        ("p.tsv", f"sentence_good\tsentence_bad\n{GOOD}\t{BAD}\n"),
        ("other.jsonl", json.dumps({"sentence_good": GOOD, "sentence_bad": BAD, "UID": "p"})),
    ],
)
def test_every_layout_gives_the_same_pair(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    (tmp_path / "README.md").write_text("About these pairs.")
    assert read_pairs(str(tmp_path), Columns()) == [MinimalPair(GOOD, BAD, "p")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.txt", "a\nb\nc\n", "odd number of lines"),
        ("p.csv", "good,bad\nthe red,\n", r"p\.csv:2 lacks one"),
        ("p.csv", "text,label\nthe red,1\n", "no column 'good'"),
    ],
)
def test_broken_pairs_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_pairs(str(tmp_path / name), Columns())


def test_pairs_count_ties_as_half_and_give_the_floor_of_the_models_counts(model, tmp_path):
    rows = [(GOOD, BAD), (GOOD, BAD), (GOOD, GOOD.upper()), ("a red bob", "bob red a")]
    (data := tmp_path / "p.csv").write_text("good,bad\n" + "".join(f"{a},{b}\n" for a, b in rows))
    margins = np.array([np.subtract(*(x["pll"] for x in model.score(row))) for row in rows])
    expected = {"examples": 4, "probability": expit(margins).mean()}
    expected["accuracy"] = (2 * (margins[0] > 0) + 0.5 + (margins[3] > 0)) / 4
    assert bert_jax.evaluate("pairs", model, data) == pytest.approx(expected, abs=1e-5)

    counts = np.zeros(model.tokenizer.vocab_size, np.int64)
    counts[model.tokenizer.encode(["it"]).ids] = 100
    save_bundle(replace(model.bundle, token_counts=counts), tmp_path / "model")
    counted = bert_jax.load(tmp_path / "model", "float32")
    assert bert_jax.evaluate("pairs", counted, data)["unigram_accuracy"] == 3 / 4
    (tmp_path / "blue.txt").write_text("The blue is blue.")
    assert (
        bert_jax.evaluate("pairs", counted, data, corpus=tmp_path / "blue.txt")["unigram_accuracy"] == 1 / 4
    )
