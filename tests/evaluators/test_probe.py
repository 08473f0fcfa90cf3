import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import pearsonr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bert_jax
from bert_jax.errors import UserError
from bert_jax.evaluators.linear import fit_logistic, fit_ridge
from tests.tasks.planted import encoder, rows, write


@pytest.fixture(scope="module")
def model():
    return bert_jax.load(encoder(), "float32")


def logistic(x, y):
    head = LogisticRegression(C=10 / x.shape[1], tol=1e-10, max_iter=10_000)
    return make_pipeline(StandardScaler(), head).fit(x.astype(np.float64), y)


def ridge(x, y):
    return make_pipeline(StandardScaler(), Ridge(x.shape[1])).fit(x.astype(np.float64), y)


@pytest.mark.parametrize(("count", "classes"), [(30, 2), (600, 2), (600, 7)])
def test_the_heads_are_scikit_learns(count, classes):
    random = np.random.default_rng(0)
    x = (random.normal(size=(count, 40)) @ random.normal(size=(40, 40)) + 5).astype(np.float32)
    x[:, 0], x[:, 1] = 0.3, x[:, 2]  # a constant, and a copy
    y = (x[:, 3 : 3 + classes] + 4 * random.gumbel(size=(count, classes))).argmax(1)
    found = softmax(fit_logistic(x, y, classes + 1)(x), -1)
    np.testing.assert_allclose(found[:, :-1], logistic(x, y).predict_proba(x), atol=5e-3)
    assert not found[:, -1].any()
    np.testing.assert_allclose(fit_ridge(x, y)(x)[:, 0], ridge(x, y).predict(x), atol=1e-4)


def probed(model, folder, task, name):
    train, dev = rows(name, 200, seed=0), rows(name, 60, seed=1)
    files = write(folder / "train.jsonl", train), write(folder / "dev.jsonl", dev)
    return bert_jax.probe(task, model, *files), train, dev


def column(data, name):
    return [row[name] for row in data]


@pytest.mark.parametrize("name", ["classify", "pairs", "tag"])
def test_a_probe_scores_what_scikit_learn_does(model, tmp_path, name):
    def features(data):
        if name == "tag":  # each word is one token
            states = model.encode([" ".join(words) for words in column(data, "tokens")]).last_hidden_state
            tags = column(data, "tags")
            return np.concatenate([x[1 : len(y) + 1] for x, y in zip(states, tags, strict=True)]), np.hstack(
                tags
            )
        x = model.embed(column(data, "text"))
        if name == "pairs":
            other = model.embed(column(data, "pair"))
            x = np.hstack([x, other, abs(x - other), x * other])
        return x, np.array(column(data, "label"))

    found, train, dev = probed(model, tmp_path, "tag" if name == "tag" else "classify", name)
    head, (x, y) = logistic(*features(train)), features(dev)
    assert found["accuracy"] == pytest.approx(head.score(x, y))
    chances = head.predict_proba(x)[np.arange(len(y)), head.classes_.searchsorted(y)]
    assert found["probability"] == pytest.approx(chances.mean(), abs=2e-3)
    assert found["majority_accuracy"] == pytest.approx(np.unique(y, return_counts=True)[1].max() / len(y))


def test_a_regression_probe_scores_what_scikit_learn_does(model, tmp_path):
    found, train, dev = probed(model, tmp_path, "regress", "regress")
    known, y = np.array(column(train, "score")), np.array(column(dev, "score"))
    guesses = ridge(model.embed(column(train, "text")), known).predict(model.embed(column(dev, "text")))
    expected = {"pearson": pearsonr(y, guesses)[0], "mse": np.mean((y - guesses) ** 2)}
    expected["baseline_mse"] = np.mean((y - known.mean()) ** 2)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_leaks_are_treated_as_in_fine_tuning(model, tmp_path):
    data = rows("classify", 100, seed=0)
    train = write(tmp_path / "train.jsonl", data)
    with pytest.raises(UserError, match="also in the training data"):
        bert_jax.probe("classify", model, train, train)
    found = bert_jax.probe("classify", model, train, write(tmp_path / "dev.jsonl", data[:5]))
    assert "5 of 5 dev examples share their text" in found["caveats"][0]
    assert bert_jax.probe("classify", model, train) == bert_jax.probe("classify", model, train)


@pytest.mark.parametrize(("task", "name"), [("qa", "qa"), ("classify", "multilabel")])
def test_other_tasks_are_refused(model, tmp_path, task, name):
    with pytest.raises(UserError, match=f"not {name}"):
        probed(model, tmp_path, task, name)
