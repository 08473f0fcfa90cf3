import random

import pytest

from bert_jax.metrics import best_no_answer_threshold, squad_metrics

CASES = [
    (["The Denver Broncos"], "denver  broncos!", 1, 1),
    (["Denver Broncos", "the Broncos of Denver"], "Broncos", 0, 2 / 3),
    (["a a b b c"], "b d", 0, 0.4),
    (["theatre"], "atre", 0, 0),
    (["1914–18"], "191418", 0, 0),  # only ASCII punctuation is ignored
    (["x x y"], "x x x z", 0, 4 / 7),  # precision 2/4, recall 2/3
    (["x y"], "y x", 0, 1),
    (["the-end"], "end", 0, 0),  # punctuation goes before articles do
    (["Paris"], "", 0, 0),
    ([".", "Paris"], "", 0, 0),
    ([], "", 1, 1),
    ([], "Paris", 0, 0),
]


@pytest.mark.parametrize(("answers", "prediction", "exact", "f1"), CASES)
def test_values_worked_out_by_hand(answers, prediction, exact, f1):
    assert squad_metrics([answers], [prediction]) == pytest.approx({"exact_match": exact, "f1": f1})


def test_parts_with_and_without_an_answer():
    scores = squad_metrics([["x y"], [], []], ["x", "", "z"])
    assert scores["has_answer_f1"] == pytest.approx(2 / 3)
    assert (scores["has_answer_exact_match"], scores["no_answer_f1"]) == (0, 0.5)


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_beats_the_best(seed):
    rng = random.Random(seed)
    gold = rng.choices([[], ["x y"], ["z"]], k=8)
    spans = rng.choices(["x", "z", "x y"], k=8)
    differences = rng.choices(range(4), k=8)

    def f1(threshold):
        answers = ["" if gap > threshold else span for span, gap in zip(spans, differences, strict=True)]
        return squad_metrics(gold, answers)["f1"]

    assert f1(best_no_answer_threshold(gold, spans, differences)) == pytest.approx(max(map(f1, range(-1, 4))))


@pytest.mark.parametrize(
    ("answer", "prediction", "context", "f1"),
    [
        ("南方的小城", "小城。", "他住在南方的小城。", 4 / 7),
        ("1946年", "1946", "她生于1946年。", 2 / 3),  # a number stays whole
        ("维生素A", "维生素", "胡萝卜含有维生素A。", 6 / 7),  # and "a" is no article
        ("ลำปาง", "ปาง", "ฉันอยู่ลำปาง", 6 / 8),
        ("大都", "大", "The capital of the dynasty was called Dadu (大都).", 0),  # English is scored by word
    ],
)
def test_scripts_without_spaces_are_compared_by_character(answer, prediction, context, f1):
    assert squad_metrics([[answer]], [prediction], [context]) == pytest.approx({"exact_match": 0, "f1": f1})
