"""A reported score is what the saved model earns on the unlabelled input, by scorers that are not ours.

The data is noisy and overlong, and training is short, so that no score is perfect.
"""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, ndcg_score

import bert_jax
from tests.tasks.planted import COLOURS, FILLER, NAMES, SETTINGS, encoder, loaded, rows, trained, write

SHORT = SETTINGS | {"data.max_length": 16, "data.heldout_fraction": 0}
STEPS = {
    "choice": 2,
    "retrieve": 2,
    "multilabel": 150,
    "words": 100,
    "spans": 100,
}  # to be neither blank nor perfect
STRANGE = ["é", "U.S.", "(it)", "[SEP]", "東京", "เชียง", "a-a"]
LABELS = {"label", "labels", "score", "tags", "entities", "answer"}


def noise(rng):
    return " ".join(rng.choices(FILLER * 3 + STRANGE, k=rng.choice([1, 2, 3, 14])))


def planted(name, *fields):
    def make(rng):
        [row] = rows(name, 1, rng.random())
        row |= {field: f"{noise(rng)} {row[field]}" for field in fields}
        if rng.random() < 0.2 and name != "choice":  # another row's label, where any will do
            [other] = rows(name, 1, rng.random())
            row |= {key: other[key] for key in other.keys() & {"label", "labels", "score"}}
        return row

    return make


def make_words(rng):
    words = rng.choices([*FILLER, *NAMES, *STRANGE], k=rng.randint(1, 20))
    return {
        "tokens": words,
        "tags": [f"B-{NAMES[x]}" if x in NAMES and rng.random() < 0.8 else "O" for x in words],
    }


def make_spans(rng):
    """Some entities touch their neighbours, as in Thai, Korean or a compound."""
    text, entities = "", []
    for word in rng.choices([*FILLER, *NAMES, *STRANGE], k=rng.randint(1, 20)):
        if word in NAMES:
            entities.append({"start": len(text), "end": len(text + word), "label": NAMES[word]})
        text += word + rng.choice([" ", " ", " ", "\n", ", ", ""])
    return {"text": text, "entities": entities}


def make_question(rng):
    row = planted("qa2", "context")(rng)
    if row["answer"] and rng.random() < 0.5:  # nothing tells whether the colour belongs to the answer
        longer = f"{row['answer']} red"
        row["context"] = row["context"].replace(row["answer"], longer)
        row["answer"] = rng.choice([longer, row["answer"]])
    return row


def make_graded(rng):
    colours = rng.choices(COLOURS, k=2)
    text, pair = (f"{colour} {noise(rng)} {rng.random()}" for colour in colours)
    return {"text": text, "pair": pair, "label": int(colours[0] == colours[1])}


def make_match(rng):
    colour, own = rng.choice(COLOURS), " ".join(rng.choices(FILLER, k=6))
    return {"query": f"{colour} {own}", "positive": f"{own[::-1]} {own} {colour} {noise(rng)}"}


def predictions(model, data):
    return model.predict([{key: x for key, x in row.items() if key not in LABELS} for row in data])


def f1_of(gold, found):
    gold, found = Counter(gold), Counter(found)
    return 2 * (gold & found).total() / (gold.total() + found.total()) if gold or found else 1


def earned_class(model, data):
    return {
        "accuracy": accuracy_score([x["label"] for x in data], [x["label"] for x in predictions(model, data)])
    }


def earned_labels(model, data):
    sides = [x["labels"] for x in data], [x["label"] for x in predictions(model, data)]
    return {
        "f1": f1_score(*([[name in x for name in COLOURS] for x in side] for side in sides), average="micro")
    }


def earned_number(model, data):
    gold, found = np.array([x["score"] for x in data]), [x["score"] for x in predictions(model, data)]
    return {"spearman": spearmanr(gold, found).statistic, "mse": np.mean((gold - found) ** 2)}


def earned_entities(model, data):
    def gold(row):
        if "entities" in row:
            return row["entities"]
        ends = np.cumsum([len(word) + 1 for word in row["tokens"]]) - 1
        words = zip(row["tokens"], row["tags"], ends, strict=True)
        return [{"start": end - len(x), "end": end, "label": tag[2:]} for x, tag, end in words if tag != "O"]

    sides = map(gold, data), (x["entities"] for x in predictions(model, data))
    spans = (
        [(i, x["start"], x["end"], x["label"]) for i, row in enumerate(side) for x in row] for side in sides
    )
    return {"f1": f1_of(*spans)}


def earned_answers(model, data):
    def words(text):
        kept = "".join(x for x in text.lower() if x not in ".()[]-")
        return [word for word in kept.split() if word not in ("a", "the")]

    pairs = [
        (words(x["answer"]), words(y["answer"])) for x, y in zip(data, predictions(model, data), strict=True)
    ]
    return {"f1": np.mean([f1_of(*x) for x in pairs]), "exact_match": np.mean([x == y for x, y in pairs])}


def earned_similarity(model, data):
    first, second = (model.embed([row[side] for row in data]) for side in ("text", "pair"))
    cosines = (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    return {"spearman": spearmanr([x["label"] for x in data], cosines).statistic}


def earned_search(model, data):
    found = model.search([x["query"] for x in data], [x["positive"] for x in data], top_k=len(data))
    scores = [[hit["score"] for hit in sorted(hits, key=lambda hit: int(hit["id"]))] for hits in found]
    return {"ndcg@10": ndcg_score(np.eye(len(data)), scores, k=10)}


def earned_reranking(model, data):
    scores = [model.rerank(x["text"], [x["pair"]])[0]["score"] for x in data]
    return {"average_precision": average_precision_score([x["label"] for x in data], scores)}


# The task, the task that scores it afterwards, what makes a row, and the independent scorer.
CASES = {
    "classify": ("classify", "classify", planted("pairs", "text", "pair"), earned_class),
    "multilabel": ("classify", "classify", planted("multilabel", "text"), earned_labels),
    "regress": ("regress", "regress", planted("regress", "text"), earned_number),
    "words": ("tag", "tag", make_words, earned_entities),
    "spans": ("tag", "tag", make_spans, earned_entities),
    "qa": ("qa", "qa", make_question, earned_answers),
    "choice": ("choice", "choice", planted("choice", "context", "question"), earned_class),
    "rerank": ("rerank", "rerank", make_graded, earned_reranking),
    "similarity": ("embed", "similarity", make_graded, earned_similarity),
    "retrieve": ("embed", "retrieve", make_match, earned_search),
}


@pytest.mark.parametrize(
    ("name", "freeze"),
    [(name, x) for name, case in CASES.items() for x in (False, True)[: 1 + (case[0] != "embed")]],
)
def test_a_reported_score_is_what_the_model_earns(name, freeze, tmp_path):
    task, scored_as, make, earned = CASES[name]
    rng = random.Random(name)
    train, test, other = ([make(rng) for _ in range(count)] for count in (160, 40, 40))
    files = [write(tmp_path / f"{index}.jsonl", data) for index, data in enumerate((train, test, other))]
    steps = {"train.steps": STEPS.get(name, 30), "train.learning_rate": 0.1 if freeze else 0.01}
    reported = bert_jax.finetune(
        task, encoder(), files[0], tmp_path / "run", test=files[1], freeze=freeze, settings=SHORT | steps
    )
    model = bert_jax.load(tmp_path / "run", "float32")
    for metrics, data in ((reported, test), (bert_jax.evaluate(scored_as, model, files[2]), other)):
        expected = earned(model, data)
        assert {metric: metrics[metric] for metric in expected} == pytest.approx(expected, rel=1e-4)
        assert next(iter(expected.values())) not in (0, 1)


def test_a_model_that_never_abstains_is_scored_so_and_the_remedy_works(tmp_path):
    data = rows("qa2", 40, seed=5)
    file, model = write(tmp_path / "some.jsonl", data), loaded("qa")
    found = bert_jax.evaluate("qa", model, file)
    assert found["exact_match"] == pytest.approx(earned_answers(model, data)["exact_match"])
    assert "--no-answer-threshold 0" in found["caveats"][0]
    abstaining = bert_jax.load(trained("qa").out, "float32", no_answer_threshold=0)
    assert "caveats" not in bert_jax.evaluate("qa", abstaining, file)
