"""Bi-encoders and rerankers from training to search, through the API, the plans and the commands."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.cli import app, options
from bert_jax.data.labelled import Columns, Query
from bert_jax.data.vectors import Hit
from bert_jax.errors import UserError
from bert_jax.inference import Model
from bert_jax.retrieval import Embedder
from bert_jax.runs import finetune
from bert_jax.runs.execute import execute
from bert_jax.runs.finetune_plan import plan_finetuning
from bert_jax.tasks.reranking import Reranking
from tests.tasks.planted import encoder, spec, tokenizer, write
from tests.tasks.topics import beir, loaded, trained

PASSAGES = ["it is ann", "the bob", "", "in rome"]


def metric_names(run):
    return finetune.metric_names(run, *finetune.prepare(run, spec(), tokenizer()))


def plan(task, layers=(), **sources):
    return plan_finetuning(task, str(encoder()), sources, [{"precision": "float32"}, *layers], Columns())


def command(*words):
    app([*map(str, words), "--precision", "float32"], standalone_mode=False)


@pytest.mark.parametrize("task", ["embed", "rerank"])
def test_training_learns_the_topics_and_evaluate_agrees(task):
    out, metrics = trained(task)
    assert metrics["examples"] == 40 and metrics["ndcg@10"] > 0.8  # untrained, below 0.7
    model, rerank = (loaded(task), None) if task == "embed" else (encoder(), loaded(task))
    again = bert_jax.evaluate("retrieve", model, beir(), rerank=rerank)
    assert again["ndcg@10"] == pytest.approx(metrics["ndcg@10"], abs=0.01)
    result = json.loads((out / "result.json").read_text())
    assert result["headline"] == "ndcg@10" and len(result["jackknife"]["ndcg@10"]) == 20
    planned = plan(task, [{"data.miner": encoder()}], train=beir(), test=beir())
    assert set(metric_names(planned)) == set(metrics)


def test_a_study_scores_a_model_without_training(tmp_path):
    rows = [{"text": "red", "pair": x, "score": n} for n, x in enumerate(["bob ann", "red ann", "red"])]
    for task, data in (("similarity", write(tmp_path / "a.jsonl", rows)), ("retrieve", beir())):
        result = execute(plan(task, test=data), tmp_path / task, task)
        alone = bert_jax.evaluate(task, bert_jax.load(encoder(), "float32"), data)
        assert result["metrics"] == pytest.approx(alone, abs=1e-4)
        assert metric_names(plan(task, test=data)) == list(alone)
        assert alone["spearman"] == 1 if task == "similarity" else alone["ndcg@10"] < 0.7
        assert result["headline"] in alone and "test" in result["provenance"]["inputs"]
    with pytest.raises(UserError, match="takes only test data"):
        plan("retrieve", train=beir())
    with pytest.raises(UserError, match="needs training data"):
        plan("embed", test=beir())


def test_test_judgements_never_choose_an_epoch():
    with pytest.raises(UserError, match=r"has no dev\.tsv"):
        finetune.prepare(plan("embed", train=beir(), dev=beir(), test=beir()), spec(), tokenizer())


def test_the_miner_counts_by_its_content(tmp_path):
    miners = encoder(), shutil.copytree(encoder(), tmp_path / "copy"), trained("embed")[0]
    first, copy, other = (plan("rerank", [{"data.miner": x}], train=beir()).identity for x in miners)
    assert first == copy != other


def test_no_relevant_document_or_copy_of_one_is_mined():
    hits = [Hit(str(number), text, 0) for number, text in enumerate(["yes", "no", "YES ", "nor", "deep"])]
    task = Reranking(tokenizer(), (), {"rerank_depth": 4})
    assert sorted(task.mined(Query("q", positives=("yes",), candidates=hits))) == ["no", "nor"]


def test_a_plain_encoder_gives_the_mean_of_its_states():
    model, texts = bert_jax.load(encoder(), "float32"), [*PASSAGES, "the bob"]
    real = model.tokenize(texts)["attention_mask"][..., None]
    means = (model.encode(texts).last_hidden_state * real).sum(1) / real.sum(1)
    np.testing.assert_allclose(model.embed(texts), means, atol=1e-5)
    assert model.embed([]).shape == (0, 32)
    for wrong in ("one text", ["a", None]):
        with pytest.raises(UserError):
            model.embed(wrong)


def test_search_uses_the_prompts_and_the_reranker():
    model, reranker = loaded("embed"), loaded("rerank")
    cosines = model.embed(PASSAGES) @ model.embed(["? the green"])[0]
    hits = model.search("the green", PASSAGES)
    assert hits[0]["text"] == "the bob"
    assert {hit["id"]: hit["score"] for hit in hits} == pytest.approx(
        {name: x for name, x, text in zip("1234", cosines, PASSAGES, strict=True) if text.strip()}, abs=1e-5
    )
    [best] = reranker.rerank("the green", PASSAGES, top_k=1)
    assert best["score"] == pytest.approx(
        reranker.predict([("the green", best["text"])])[0]["score"], abs=1e-5
    )
    [[hit]] = model.search(["the green"], PASSAGES, 1, rerank=reranker)
    assert hit == pytest.approx(
        {"id": str(best["index"] + 1), "text": best["text"], "score": best["score"]}, abs=1e-5
    )
    with pytest.raises(UserError, match="can't rerank"):
        model.rerank("a", ["b"])
    with pytest.raises(UserError, match="is a reranker"):
        reranker.embed(["a"])


def test_vectors_are_cached_until_anything_that_decides_them_changes(tmp_path, monkeypatch):
    calls, bundle, corpus = [], loaded("embed").bundle, tmp_path / "corpus.csv"

    def blocks(self, texts, *_):
        calls.append(1)
        return [np.ones((len(list(texts)), self.size))]

    def embeds(model=bundle, precision="float32", text="text", **settings):
        calls.clear()
        Model(model, precision, **settings).search([], corpus, text=text)
        return bool(calls)

    monkeypatch.setattr(Embedder, "blocks", blocks)
    corpus.write_text("text,other\nab,c\n")
    assert embeds() and not embeds() and not embeds(query_prompt="new")
    assert embeds(max_length=9) and embeds(document_prompt="a") and embeds(text="other")
    assert embeds(precision="bfloat16")
    assert embeds(replace(bundle, params=jax.tree.map(lambda x: np.asarray(x) + 1, bundle.params)))
    corpus.write_text("text,other\nba,c\n")
    assert embeds()


def test_the_commands(tmp_path, capsys):
    source, out, model = tmp_path / "in.txt", tmp_path / "out.npy", ("--model", trained("embed")[0])
    source.write_text("\n".join(PASSAGES))
    command("embed", source, *model, "--out", out, "--prompt-name", "query")
    np.testing.assert_allclose(np.load(out), loaded("embed").embed(PASSAGES, prompt="? "), atol=1e-6)
    with pytest.raises(UserError, match="is the input file"):
        command("embed", source, *model, "--out", source)
    capsys.readouterr()
    command("search", *model, "--corpus", source, "--query", "the green", "--top-k", 1)
    assert capsys.readouterr().out.endswith("[2] the bob\n")
    command("search", *model, "--corpus", beir(), "--queries", beir() / "queries.jsonl", "--json")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (len(lines), lines[1]["id"], lines[1]["hits"][0]["id"][:3]) == (120, "q1", "bob")
    assert options.overrides(["data.query_prompt=query: "], None) == {"data.query_prompt": "query: "}


def test_labelled_pairs_are_scored_by_query(tmp_path):
    rows = [("the green", "the bob", 0), ("the green", "in rome", 1)]  # the opposite of what it learnt
    data = write(
        tmp_path / "a.jsonl", [dict(zip(("query", "passage", "label"), x, strict=True)) for x in rows]
    )
    found = bert_jax.evaluate("rerank", loaded("rerank"), data)
    assert (found["mrr@10"], found["average_precision"]) == (0.5, 0.5)
