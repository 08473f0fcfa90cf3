import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bert_jax
from bert_jax.backend.runner import forward
from bert_jax.data.examples import Examples
from bert_jax.data.labelled import Columns
from bert_jax.data.prepare import prepare_corpus
from bert_jax.data.pretraining import PretrainingData
from bert_jax.errors import DivergedError, UserError
from bert_jax.runs.pretrain_plan import plan_pretraining
from bert_jax.training.parallel import JitStep
from tests.corpora import TINY_RUN, write_stories
from tests.hosts import without_rates

SETTINGS = TINY_RUN | {
    "train.steps": 12,
    "train.learning_rate": 1e-2,
    "train.log_every": 1,
    "train.checkpoint_every": 5,
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_stories(tmp_path_factory.mktemp("corpus") / "stories.jsonl")


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, bert_jax.pretrain(corpus, "bert-tiny", out, settings=SETTINGS)


def logged(folder, name="train/mlm_loss"):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line[name]) for line in lines if name in line]


def test_the_folder_says_what_made_the_result(finished):
    out, metrics = finished
    result = json.loads((out / "result.json").read_text())
    assert result["metrics"] == metrics and result["format_version"] == 1
    assert result["provenance"]["tokens_seen"] == pytest.approx(12 * 8 * 32, rel=0.03)
    assert result["provenance"]["precision"] == "float32" and set(result["provenance"]["inputs"]) == {
        "corpus",
        "tokenizer",
    }
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == ["10", "12"]
    events = EventAccumulator(str(out)).Reload().Scalars("train/mlm_loss")
    assert [(event.step, event.value) for event in events] == logged(out)
    assert logged(out)[-1][1] < logged(out)[0][1] - 0.5


def test_an_interrupted_run_resumes_to_the_same_bits(corpus, finished, tmp_path, monkeypatch):
    draw, asked = PretrainingData.draw, []

    def failing(self, step, seed):
        asked.append(step)
        if step == 8 and asked.count(8) == 2:  # the first time is the planning of shapes
            raise KeyboardInterrupt
        return draw(self, step, seed)

    monkeypatch.setattr(PretrainingData, "draw", failing)
    with pytest.raises(KeyboardInterrupt):
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path, settings=SETTINGS)
    assert 5 < logged(tmp_path)[-1][0] < 12
    asked.clear()
    monkeypatch.setattr(PretrainingData, "draw", lambda *given: asked.append(given[1]) or draw(*given))
    metrics = bert_jax.pretrain(
        corpus, "bert-tiny", tmp_path, settings=SETTINGS | {"train.checkpoint_every": 100}
    )

    assert asked[48:55] == list(range(5, 12))  # after the planning of shapes
    assert json.loads((tmp_path / "result.json").read_text())["data"]["epochs"] > 1
    ours, theirs = (load_file(folder / "model/model.safetensors") for folder in (tmp_path, finished[0]))
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    assert without_rates(metrics) == without_rates(finished[1])
    assert logged(tmp_path) == logged(finished[0])


def test_seeds_and_rates_share_a_compilation_and_the_held_out_masks(corpus, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(JitStep, "compile", lambda *_: pytest.fail("compiled again"))
    other = bert_jax.pretrain(
        corpus,
        "bert-tiny",
        tmp_path,
        settings=SETTINGS | {"seed": 1, "train.learning_rate": 5e-3, "train.steps": 3},
    )
    assert (
        other["unigram_loss"] == finished[1]["unigram_loss"] and other["mlm_loss"] != finished[1]["mlm_loss"]
    )


def test_the_result_has_the_share_that_a_users_function_masked(corpus, finished, tmp_path):
    (tmp_path / "own.py").write_text("def most(tokens, rng, tokenizer): return rng.random(len(tokens)) < 0.6")
    plan = plan_pretraining(
        [corpus], "bert-tiny", [SETTINGS, {"masking.function": f"{tmp_path}/own.py:most"}], Columns()
    )
    data = PretrainingData(prepare_corpus(plan.corpus), plan.config)
    assert data.measured_share() == pytest.approx(0.6, abs=0.03)
    stored = json.loads((finished[0] / "result.json").read_text())["data"]
    assert stored["target_share"] == pytest.approx(0.15, abs=0.01)


def test_pmap_trains_as_jit_does(corpus, finished, tmp_path):
    bert_jax.pretrain(
        corpus, "bert-tiny", tmp_path, settings=SETTINGS | {"train.parallel": "pmap", "train.accumulation": 2}
    )
    np.testing.assert_allclose(logged(tmp_path), logged(finished[0]), atol=1e-4)


def test_a_finished_run_is_reprinted_and_never_overwritten(corpus, finished, tmp_path):
    out, metrics = finished
    moved = tmp_path / "renamed.jsonl"
    moved.write_bytes(corpus.read_bytes())
    assert bert_jax.pretrain(moved, "bert-tiny", out, settings=SETTINGS) == metrics
    with pytest.raises(UserError, match=r"train\.steps is 12 there, not 13"):
        bert_jax.pretrain(corpus, "bert-tiny", out, settings=SETTINGS | {"train.steps": 13})
    with pytest.raises(UserError, match="its data or model differs"):
        bert_jax.pretrain(write_stories(moved, 31), "bert-tiny", out, settings=SETTINGS)
    with pytest.raises(UserError, match="is not a run's folder"):
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path, settings=SETTINGS)
    assert json.loads((out / "result.json").read_text())["metrics"] == metrics


def test_training_continues_from_a_model(corpus, finished, tmp_path):
    settings = {key: value for key, value in SETTINGS.items() if not key.startswith(("model.", "tokenizer."))}
    settings |= {"nsp": True, "data.format": "segment-pair"}
    metrics = bert_jax.pretrain(corpus, finished[0], tmp_path / "more", settings=settings)
    assert logged(tmp_path / "more")[0][1] < logged(finished[0])[0][1] - 0.5
    assert (
        metrics["mlm_loss"] < finished[1]["mlm_loss"]
        and metrics["unigram_loss"] == finished[1]["unigram_loss"]
    )
    with pytest.raises(UserError, match="don't fit the model's weights"):
        bert_jax.pretrain(
            corpus, finished[0], tmp_path / "deeper", settings=settings | {"model.num_layers": 3}
        )


def test_divergence_stops_the_run_without_a_result(corpus, tmp_path):
    with pytest.raises(DivergedError, match="diverged at step"):
        bert_jax.pretrain(corpus, "bert-tiny", tmp_path, settings=SETTINGS | {"train.learning_rate": 1e30})
    assert (tmp_path / "failure.json").exists() and not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    ("text", "model", "settings", "message"),
    [
        ("", "bert-tiny", {}, "corpus is empty"),
        ("One story. " * 50, "bert-tiny", {}, "only one document"),
        (None, "bert-tyni", {}, "Did you mean 'bert-tiny'"),
        (None, "bert-tiny", {"train.batch_size": 7}, "4 devices. The nearest valid size is 8"),
        (None, "bert-tiny", {"tokenizer.kind": "wordpeice"}, "Did you mean 'wordpiece'"),
        (None, "bert-tiny", {"model.vocab_size": 9}, "Set tokenizer.vocab_size"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(corpus, tmp_path, text, model, settings, message):
    if text is not None:
        corpus = tmp_path / "text.txt"
        corpus.write_text(text)
    with pytest.raises(UserError, match=message):
        bert_jax.pretrain(corpus, model, tmp_path / "out", settings=SETTINGS | settings)
    assert not (tmp_path / "out").exists()


def test_a_tokenizers_path_stays_out_of_the_identity(corpus, finished, tmp_path):
    (tmp_path / "link").symlink_to(finished[0])
    plans = (
        plan_pretraining([corpus], "bert-tiny", [{"tokenizer.kind": path}], Columns())
        for path in (finished[0], tmp_path / "link")
    )
    assert len({plan.identity for plan in plans}) == 1


def test_a_run_inside_its_own_corpus_is_refused(corpus):
    with pytest.raises(UserError, match="would be read as data"):
        bert_jax.pretrain(corpus.parent, "bert-tiny", corpus.parent / "run", settings=SETTINGS)


def test_a_prepared_corpus_keeps_its_tokenizer(corpus, finished, tmp_path):
    named = {"tokenizer.kind": finished[0]}
    prepare_corpus(plan_pretraining([corpus], "bert-tiny", [named], Columns()).corpus, tmp_path)
    plans = [plan_pretraining([tmp_path], "bert-tiny", [layer], Columns()) for layer in ({}, named)]
    assert plans[0].identity == plans[1].identity and plans[0].config.tokenizer.vocab_size <= 100
    with pytest.raises(UserError, match="already prepared"):
        plan_pretraining([tmp_path], "bert-tiny", [{"tokenizer.kind": "bpe"}], Columns())


def test_repeated_text_gets_a_loss_of_its_own(finished):
    metrics = finished[1]  # trained under the same 15% masking, and too briefly to beat word frequencies
    assert metrics["seen_mlm_loss"] == pytest.approx(metrics["train_mlm_loss"], abs=0.3)
    assert 2.5 < metrics["seen_unigram_loss"] < metrics["seen_mlm_loss"]


def test_a_left_to_right_model_learns_without_seeing_the_future(corpus, tmp_path):
    causal = {"objective": "next-token", "model.causal": True, "nsp": False, "data.format": "doc-sentences"}
    metrics = bert_jax.pretrain(
        corpus, "bert-tiny", tmp_path, settings=SETTINGS | causal | {"train.steps": 60}
    )
    assert not any("mlm" in name for name in metrics)
    assert {"lm_accuracy", "train_lm_loss", "seen_lm_loss"} < set(metrics)
    # One of 4 animals and one of 5 places, in about 10 tokens: only a model that peeks can do better.
    assert 0.2 < metrics["lm_loss"] < metrics["unigram_loss"] - 0.5

    model = bert_jax.load(tmp_path)
    assert (model.bundle.task, model.bundle.spec.pooling) == ("next-token", "mean")
    tokens = np.array([2, 10, 11, 12, 13, 3, 2, 10, 11, 20, 21, 3], np.int32)
    twins = Examples(tokens, 0 * tokens, np.array([0, 6, 12]), targets=tokens)
    one, other = forward(model.module, model.params, twins).targets.reshape(2, 6, -1)
    assert (np.abs(one - other).max(1) > 1e-4).tolist() == [False] * 3 + [True] * 3


def test_weights_leave_the_held_out_text_alone_and_each_corpus_gets_its_epochs(corpus, finished, tmp_path):
    lines = corpus.read_text().splitlines(keepends=True)
    (tmp_path / "a.jsonl").write_text("".join(lines[:10]))
    (tmp_path / "b.jsonl").write_text("".join(lines[10:]))
    corpora, settings = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"], SETTINGS | {"data.weights": (3, 1)}
    metrics = bert_jax.pretrain(corpora, "bert-tiny", tmp_path / "run", settings=settings)
    assert metrics["unigram_loss"] == finished[1]["unigram_loss"]
    small, large = json.loads((tmp_path / "run/result.json").read_text())["data"]["corpora"]
    assert (small["name"], small["share"]) == (str(corpora[0]), 0.75)
    assert small["epochs"] / large["epochs"] == pytest.approx(3 * large["tokens"] / small["tokens"], rel=0.2)


@pytest.mark.parametrize("positions", ["rotary", "learned"])
def test_a_start_that_cannot_work_is_a_caveat(corpus, tmp_path, positions):
    settings = TINY_RUN | {"train.steps": 2, "model.positions": positions}
    caveats = bert_jax.pretrain(corpus, "fast-tiny", tmp_path, settings=settings).get("caveats", [])
    assert any("model.init=matching does nothing" in x for x in caveats) == (positions == "learned")
