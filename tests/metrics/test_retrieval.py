import random

import pytest

from bert_jax import metrics


@pytest.mark.parametrize("seed", range(5))
def test_graded_judgements_and_ties_score_as_in_trec_eval(seed):
    pytrec_eval, rng = pytest.importorskip("pytrec_eval"), random.Random(seed)
    documents = [f"d{number}" for number in range(150)]
    judged = {
        str(q): {x: rng.choice([-1, 0, 1, 2, 3]) for x in rng.sample(documents, 1 + q)} for q in range(40)
    }
    run = {q: {x: rng.randrange(6) / 2 for x in rng.sample(documents, rng.choice([3, 140]))} for q in judged}
    theirs = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.10", "recip_rank", "recall.100"}).evaluate(run)
    for query, found in theirs.items():
        expected = (
            found["ndcg_cut_10"],
            found["recip_rank"] * (found["recip_rank"] >= 0.1),
            found["recall_100"],
        )
        assert metrics.query_scores(metrics.ranking(run[query]), judged[query]) == pytest.approx(expected)
    assert len(theirs) == 40


def test_average_precision_with_ties_is_scikit_learns():
    reference, rng = pytest.importorskip("sklearn.metrics"), random.Random(0)
    gold, scores = [rng.randrange(2) for _ in range(50)], [rng.randrange(8) for _ in range(50)]
    assert metrics.average_precision(gold, scores) == pytest.approx(
        reference.average_precision_score(gold, scores)
    )
