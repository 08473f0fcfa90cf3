import numpy as np
import pytest

from bert_jax.data.labelled import TextRecord, label_ids
from bert_jax.data.labelled.labels import class_names, label_sets
from bert_jax.errors import UserError


def records(*labels):
    return [TextRecord("t", label=label, where=f"a.csv:{line}") for line, label in enumerate(labels, 2)]


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        (["positive", "Negative"], ["NEGATIVE", "POSITIVE"], [1, 0]),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [0, 1]),
        (["a", "A"], ["A", "a"], [1, 0]),
        (["1", "2"], ["2", "1"], [1, 0]),
        (["1", "0.0", "1E+00"], ["0", "1.0"], [1, 0, 1]),
        (["1.0", "1"], ["1", "1.0"], [1, 0]),
        (["a,b"], ["a", "b", "a,b"], [2]),
    ],
)
def test_labels_map_onto_names(labels, names, expected):
    assert label_ids(records(*labels), names).tolist() == expected


@pytest.mark.parametrize(
    ("label", "names"),
    [("0", ["1", "2"]), ("1", ["a", "b"]), ("ab", ["AB", "Ab"]), (None, ["a"]), ("-1", ["a"])],
)
def test_unknown_labels_are_reported_with_their_line(label, names):
    with pytest.raises(UserError, match=r"a\.csv:3"):
        label_ids(records(names[0], label), names)


def test_an_index_past_the_classes_is_unknown():
    with pytest.raises(UserError, match=r"a\.csv:3"):
        label_ids(records("0", "2"), ["a", "b"])


@pytest.mark.parametrize(
    ("labels", "classes", "several", "said"),
    [
        (["b", "a, b", "a", "a,c"], ["a", "b", "c"], True, "read as several"),
        (["x|y", "x", "y", "up, down"], ["up, down", "x", "y"], True, "read as several"),
        (["3,7,9", "3,7", "3", "7"], ["3", "7", "9"], True, "read as several"),
        (["a;b", "b;c", "a;c"], ["a;b", "a;c", "b;c"], False, "If it is several"),
        (["rain", "wind", "rain wind"], ["rain", "rain wind", "wind"], False, "If it is several"),
        (["yes", "yes, partly", "no"], ["no", "yes", "yes, partly"], False, ""),
        (["2.0", "10", "2", "\uff12", "10.00"], ["2", "10"], False, "read as one class"),
        (["ok.", "ok", "bad"], ["bad", "ok"], False, "read as one class"),
        (["1.0", "2.0", "007", "7"], ["1.0", "2.0", "7", "007"], False, ""),
        (["1", "2", "3+"], ["3+", "1", "2"], False, "though most are numbers"),
        (["1.1", "1.10"], ["1.1", "1.10"], False, "spelled in several ways"),
    ],
)
def test_classes_are_found_and_doubts_named(caplog, labels, classes, several, said):
    assert class_names(records(*labels)) == (classes, several)
    assert said in caplog.text if said else not caplog.text
    assert set(label_sets(records(*labels), classes).ids) == set(range(len(classes)))


@pytest.mark.parametrize("label", ["NaN", "n/a", "#REF!"])
def test_a_missing_number_is_no_class(label):
    with pytest.raises(UserError, match=r"a\.csv:3: .* missing label"):
        class_names(records("0", label, "1"))
    assert label in class_names(records("EU", label, "ASIA"))[0]


def test_a_decimal_comma_is_not_taken_for_a_list():
    with pytest.raises(UserError, match=r"a\.csv:4: '1,5' could be a number or a list"):
        class_names(records("1", "5", "1,5", "2,5"))


def test_sets_of_labels_give_the_flags_of_any_rows():
    sets = label_sets(records(("b", "A"), (), "c; a", "b"), ["a", "b", "c"])
    assert sets[np.array([2, 1, 0, 2])].tolist() == [[1, 0, 1], [0, 0, 0], [1, 1, 0], [1, 0, 1]]
    with pytest.raises(UserError, match=r"a\.csv:3: Unknown label 'd'"):
        label_sets(records("a", "a,d"), ["a", "b"])
    with pytest.raises(UserError, match=r"a\.csv:3 has a list"):
        label_ids(records("a", ("a", "b")), ["a", "b"])
