import pytest

from bert_jax.data.labelled import Columns, read_texts
from bert_jax.errors import UserError


def labels(path, kind="classify", **columns):
    return [record.label for record in read_texts(path, Columns(**columns), kind)]


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("id,Message,Intent,channel", {}, ("b", None, "c", None)),
        ("Sentence 2,sentence_1,score,label", {}, ("b", "a", "d", None)),
        ("premise,hypothesis,label1,gold_label", {"pair": "none"}, ("a", None, "d", None)),
        ("question,sentence,label,user", {"group": "USER"}, ("a", "b", "c", "d")),
        ("w,x,y,z", {"text": "z", "pair": "Y", "label": "0"}, ("d", "c", "a", None)),
        ("text,category,label,z", {"text": "category", "label": "text"}, ("b", None, "a", None)),
    ],
)
def test_columns_are_found(save, header, columns, expected):
    [record] = read_texts(save("a.csv", f"{header}\na,b,c,d\n"), Columns(**columns), "classify")
    assert (record.text, record.pair, record.label, record.group) == expected


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("one,two,three\na,b,c\n", {}, r"--label \(and --text, --pair\).*one \('a'\), two \('b'\)"),
        ("text,topic,sentiment\na,b,c\n", {}, "both 'topic' and 'sentiment' fit. Choose with --label"),
        ("title,story,label\na,b,c\n", {}, "--text"),
        ("id,label\n1,a\n2,b\n", {}, "which column holds the text"),
        ("text,author\na,Ann\nb,Bob\n", {}, "--label"),
        ("text,label\n,a\n,b\n", {}, "empty in every row"),
        ("text,label\na,b\n", {"label": "lable"}, "no column 'lable'"),
        ("text,label\na,b\n", {"text": "label", "label": "label"}, "both text and label"),
        ("text,x,y\na,1,maybe\n", {"label": "x,y"}, ":2: 'y' is 'maybe'"),
    ],
)
def test_unclear_columns_are_refused(save, content, columns, message):
    with pytest.raises(UserError, match=message):
        labels(save("a.csv", content), **columns)


def test_json_and_csv_labels_agree(save):
    typed = save("a.jsonl", [{"text": "t", "label": label} for label in (1, 2.0, True, " x ")])
    assert (
        labels(typed)
        == labels(save("a.csv", "text,label\nt,1\nt,2\nt,true\nt,x\n"))
        == ["1", "2", "true", "x"]
    )


def test_half_an_emoji_becomes_a_replacement_character(save):
    assert (
        read_texts(save("a.jsonl", [{"text": "a\ud83d", "label": 1}]), Columns(), "classify")[0].text
        == "a\ufffd"
    )


def test_several_labels_per_row(save):
    expected = [("a", "b"), (), ("b",)]
    assert labels(save("a.jsonl", [{"text": "t", "labels": list(row)} for row in expected])) == expected
    assert labels(save("a.csv", 'text,tags\nt,"[""a"", ""b""]"\nt,[]\nt,b\n')) == expected
    assert labels(save("a.tsv", "text\ttags\nt\t['a', 'b']\nt\t[]\nt\t['b']\n")) == expected
    assert labels(save("b.csv", "text,a,b\nt,1,TRUE\nt,0,\nt,0,1\n"), label="a, b") == expected
    flags = [{"text": "t", "labels": row} for row in ([1, 1, 0], [0, 0, 1])]
    assert labels(save("b.jsonl", flags)) == [("0", "1"), ("2",)]


def test_pairs_without_an_agreed_label_are_left_out_aloud(save, caplog):
    rows = [{"sentence1": "a", "sentence2": "b", "gold_label": label} for label in ("neutral", "-")]
    assert labels(save("a.jsonl", rows)) == ["neutral"]
    assert "a.jsonl:2" in caplog.text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3,5", "4,250", "-1", "1.234,5"], [3.5, 4.25, -1, 1234.5]),
        (["3.5", "4,250", "1e-2", "1,234,567"], [3.5, 4250, 0.01, 1_234_567]),
        (["5.000", "3.800"], [5, 3.8]),
        (["0,500", "5,000", "1 000,5"], [0.5, 5, 1000.5]),
    ],
)
def test_numbers(save, cells, expected):
    assert (
        labels(save("a.csv", "text;score\n" + "".join(f"t;{cell}\n" for cell in cells)), "regress")
        == expected
    )


@pytest.mark.parametrize(
    "row", ["t;1,234", "t;1.234", "t;nan", "t;1e999", "t;", "t;1,2,3", "t;1_0", "t;high", "Total;3"]
)
def test_doubtful_numbers_are_refused(save, row):
    with pytest.raises(UserError, match=r"a\.csv:4"):
        labels(save("a.csv", f"text;score\nt;1\nt;2\n{row}\n"), "regress")


@pytest.mark.parametrize(("cell", "number"), [("2.500", 2.5), ("2,500", 2.5)])
def test_the_remedy_for_a_doubtful_number_works(save, cell, number):
    with pytest.raises(UserError, match=f"write it as {cell}0"):
        labels(save("a.csv", f"text;score\nt;800\nt;{cell}\n"), "regress")
    assert labels(save("a.csv", f"text;score\nt;800\nt;{cell}0\nt;{cell}\n"), "regress") == [
        800,
        number,
        number,
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,1\nb,0\nc,1\nTotal,2\n", ":5 is the total"), (",-\na,1\nb,0\n", ":2 has no text")],
)
def test_totals_and_units_are_no_classes(save, rows, message):
    with pytest.raises(UserError, match=message):
        labels(save("a.csv", "text,label\n" + rows))
