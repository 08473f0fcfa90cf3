import pickle

import pytest

from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError
from bert_jax.runs.execute import execute
from bert_jax.runs.pretrain import prepare
from bert_jax.runs.pretrain_plan import plan_pretraining
from tests.corpora import TINY_RUN, write_stories

CHOOSE = "def choose(tokens, rng, tokenizer):\n    return rng.random(len(tokens)) < {}\n"


def plan(*corpora, settings=None):
    return plan_pretraining(corpora, "bert-tiny", [TINY_RUN, settings or {}], Columns())


def stamp(planned):
    return planned.code.stamp(planned.identity)


def control(planned):
    return stamp(planned.as_control())


def test_a_function_counts_by_its_source_and_not_for_the_control(tmp_path):
    corpus, plans = write_stories(tmp_path / "stories.jsonl"), []
    for name, rate in [("a", 0.1), ("b", 0.1), ("a", 0.2)]:
        (tmp_path / f"{name}.py").write_text(CHOOSE.format(rate))
        plans.append(plan(corpus, settings={"masking.function": f"{tmp_path / name}.py:choose"}))
    assert stamp(plans[0]) == stamp(plans[1])
    assert len({stamp(plans[0]), stamp(plans[2]), stamp(plan(corpus))}) == 3
    assert {control(each) for each in plans} == {control(plan(corpus))}
    assert prepare(pickle.loads(pickle.dumps(plans[2])))[1].examples(0, 0).target_counts.any()
    with pytest.raises(UserError, match="has changed since"):
        execute(plans[0], tmp_path / "run", "")


def test_a_causal_model_is_mean_pooled(tmp_path):
    corpus = write_stories(tmp_path / "stories.jsonl")
    assert plan(corpus).config.model.pooling == "cls"
    assert plan(corpus, settings={"model.causal": True}).config.model.pooling == "mean"
    with pytest.raises(UserError, match="first token sees no text"):
        plan(corpus, settings={"model.causal": True, "model.pooling": "cls"})
