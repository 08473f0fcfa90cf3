import random

import pytest
from seqeval.metrics import sequence_labeling as seqeval

from bert_jax.metrics import entity_details, entity_spans, is_entity_scheme, tagging_metrics


@pytest.mark.parametrize("prefixes", ["I", "BI", "BIES"])
def test_random_tags_score_as_in_seqeval(prefixes):
    rng = random.Random(0)
    tags = ["O", *(f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "WORK-OF-ART"))]
    gold = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(200)]
    predicted = [[tag if rng.random() < 0.7 else rng.choice(tags) for tag in sentence] for sentence in gold]
    for sentence in gold:
        assert entity_spans(sentence) == [(name, a, b + 1) for name, a, b in seqeval.get_entities(sentence)]
    assert tagging_metrics(gold, predicted) == pytest.approx(
        {
            name: getattr(seqeval, f"{name}_score")(gold, predicted)
            for name in ("accuracy", "precision", "recall", "f1")
        }
    )
    report = seqeval.classification_report(gold, predicted, output_dict=True)
    rows = entity_details(gold, predicted)["classes"]
    assert [row.pop("label") for row in rows] == ["PER", "WORK-OF-ART"]
    assert list(rows[1].values()) == pytest.approx(list(report["WORK-OF-ART"].values()))


def test_bilou():
    assert entity_spans(["U-A", "B-A", "L-A", "I-A"]) == [("A", 0, 1), ("A", 1, 3), ("A", 3, 4)]


@pytest.mark.parametrize("tags", ["B-a M-a E-a S-a O", "b-a i-a i-a b-a o", "a_B a_I a_E a_W O"])
def test_other_spellings(tags):
    assert is_entity_scheme(tags.split())
    assert entity_spans(tags.split()) == [("a", 0, 3), ("a", 3, 4)]


def test_parts_of_speech_get_accuracy_alone():
    assert not is_entity_scheme(["INTJ", "SYM", "-LRB-"])
    assert tagging_metrics([["INTJ", "SYM"]], [["INTJ", "X"]]) == {"accuracy": 0.5}


def test_a_model_that_finds_nothing_scores_zero():
    assert tagging_metrics([["B-A", "O"]], [["O", "O"]])["f1"] == 0
    assert tagging_metrics([["O"]], [["O"]])["f1"] == 0
