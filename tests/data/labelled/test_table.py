"""Each format, and each way of saving it, gives the clean table or a message that names the cause."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bert_jax.data import limits
from bert_jax.data.labelled import Columns, json_rows, read_texts
from bert_jax.errors import UserError

ROWS = [
    ("please, cancel", "NA"),
    ('say "no"\nnow', "007"),
    ("null", "NA"),
    ("007", "null"),
    ("café; ok", "007"),
]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


def written(rows=(("text", "label"), *ROWS), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def read(path, **columns):
    return [(record.text, record.label) for record in read_texts(path, Columns(**columns), "classify")]


VARIANTS = {
    "clean.csv": written(lineterminator="\n"),
    "bom-crlf.CSV": "\ufeff" + written(),
    "packed.csv.gz": gzip.compress(written().encode()),
    "semicolons.csv": "sep=;\n" + written(delimiter=";"),
    "pipes.txt": written(delimiter="|"),
    "spreadsheet.tsv": written(delimiter="\t"),
    "all-quoted.tsv": written(delimiter="\t", quoting=csv.QUOTE_ALL),
    "header-case.csv": written([(" Text ", "LABEL"), *ROWS]),
    "title.csv": written([("Tickets", ""), ("Exported", "Monday"), (), ("text", "label"), *ROWS]),
    "title-unknown-names.csv": written([("Tickets",), ("Nachricht", "Art"), *ROWS]),
    "empty-rows.csv": written([("text", "label"), (), *ROWS[:2], ("", " "), *ROWS[2:], ("", "")]),
    "empty-columns.csv": written([("", *row, "") for row in [("text", "label"), *ROWS]]),
    "joined.csv": written([("text", "label"), *ROWS[:2], ("text", "label"), *ROWS[2:]]),
    "pandas.csv": written([("", "words typed", "mood"), *((i, *row) for i, row in enumerate(ROWS))]),
    "headerless.csv": written(ROWS),
    "spaced.csv": "text, label\n" + "".join(f"{written([row[:1]]).strip()}, {row[1]}\n" for row in ROWS),
    "lines.jsonl": OBJECTS,
    "lines.json": OBJECTS,
    "no-suffix": OBJECTS,
    "array.json": json.dumps(OBJECTS, indent=2),
    "array.jsonl": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "by-id.json": json.dumps(dict(enumerate(OBJECTS))),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "pandas-split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_equal_the_clean_table(save, name):
    assert read(save(name, VARIANTS[name])) == ROWS


def test_parquet_plain_and_compressed(save, tmp_path):
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), path := tmp_path / "a.parquet")
    assert read(str(path)) == read(save("a.parquet.gz", gzip.compress(path.read_bytes()))) == ROWS


def test_xlsx_with_a_title_and_a_number_shown_as_007(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("after an empty one")
    for row in [("Tickets",), (), ("Text", "Label", "note"), *ROWS]:
        sheet.append(row)
    sheet["B5"], sheet["B5"].number_format = 7, "000"
    workbook.save(path := tmp_path / "a.xlsx")
    assert read(str(path)) == ROWS
    assert read_texts(str(path), Columns(), "classify")[0].where == f"{path}:4"


@pytest.mark.parametrize(
    "texts",
    [
        ['"never closed', "plain", "last"],
        ['"opens here', "plain", 'and closes here"'],
        ['"Quoted," she said', '"whole"'],
        ['"whole"', 'a 5" nail'],
    ],
)
def test_quotes_in_raw_tsv_are_text(save, texts):
    assert read(save("a.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))) == [
        (text, "x") for text in texts
    ]


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_the_csv_module_writes_comes_back(save, separator):
    rng = random.Random(0)
    for _ in range(60):
        rows = [("x" + "".join(rng.choices("ab ,;|\"\n'", k=8)), rng.choice("pq")) for _ in range(4)]
        assert read(save("a.csv", written([("text", "label"), *rows], delimiter=separator))) == rows


def test_a_first_label_that_looks_like_a_column_name_is_not_a_header(save):
    rows = [("where is it", "question"), ("thanks", "other"), ("why", "question")]
    assert read(save("a.csv", written(rows)), text="0", label="1") == rows


def test_skipped_lines_are_reported(save, caplog):
    read(save("a.csv", VARIANTS["title-unknown-names.csv"]))
    assert "skipped the title above line 2" in caplog.text
    assert "took line 2 for the header" in caplog.text


def test_json_values_may_straddle_reads(save, monkeypatch):
    path = save("a.json", json.dumps(OBJECTS, indent=1))
    for chunk in range(1, 40):
        monkeypatch.setattr(json_rows, "_CHUNK", chunk)
        assert read(path) == ROWS
        assert read_texts(path, Columns(), "classify")[2].where == f"{path}:10"


def test_long_cells_are_read(save):
    assert read(save("a.csv", f"text,label\n{'x' * 200_000},a\n")) == [("x" * 200_000, "a")]


def test_other_encodings_are_named(save):
    path = save("a.csv", written().encode("utf-16"))
    assert read(path, encoding="utf-16") == ROWS
    with pytest.raises(UserError, match="--encoding"):
        read(path)


BROKEN = [
    ("extra.csv", 'text,label\n"two\nlines",a\nhello, world,b\n', ":4 has 3 cells"),
    ("extra-under-nothing.csv", "text,label,\nhello, world,b\n", ":2 has 3 cells"),
    ("short.csv", "id,text,label,note\n1,fine,a,\nno id,b,c\n", ":3 has 3 cells"),
    ("headerless.tsv", "one\ta\ntwo\ta\nwith\ttab\ta\n", ":3 has 3 cells"),
    ("unclosed.csv", 'text,label\nfine,a\n"open,b\nnext,a\n', ":3 has a misplaced or unclosed quote"),
    ("unlabelled.csv", "text,label\nfine,a\nnone,\n", ":3 has no label"),
    ("twice.csv", "text,label,label\nfine,a,b\n", ":2: both 'label' and"),
    ("header-only.csv", "text,label\n", "no examples"),
    ("empty.csv", "", "no examples"),
    ("cut.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b"', ":3 is not valid JSON"),
    ("no-key.jsonl", [{"text": "a", "label": 1}, {"label": 1}], ":2 has no 'text'"),
    ("cut.json", '[{"text": "a", "label": 1},\n{"text": "b", "label": 1}', ":2 is not valid JSON"),
    ("typo.json", '[{"text": "a", "label": 1},\n{"text": "b",\n"label": one}]', ":3 is not valid JSON"),
    ("deep.jsonl", '{"text": ' + "[" * 100 + "]" * 100 + "}", ":1 nests JSON"),
    ("deeper.json", "[" * 100_000, ":1 nests JSON"),
    ("fake.parquet", "text,label", "as Parquet"),
    ("fake.xlsx", "text,label", "not a readable xlsx"),
    ("old.xls", "", "save it as"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[case[0] for case in BROKEN])
def test_broken_files_are_refused_with_their_line(save, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(save(name, content))


def test_limits(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 50)
    monkeypatch.setattr(json_rows, "MAX_VALUE_CHARACTERS", 50)
    with pytest.raises(UserError, match=":2 is longer than 50"):
        read(save("a.csv", f"text,label\n{'x' * 99},a\n"))
    with pytest.raises(UserError, match="over 50 characters"):
        read(save("a.json", [{"text": "x" * 99, "label": 1}]))


def test_a_folder_is_read_whole_unless_it_mixes_splits(save):
    folder = str(Path(save("data/train-0.jsonl", OBJECTS[:2])).parent)
    save("data/train-1.jsonl", OBJECTS[2:])
    assert read(folder) == ROWS
    save("data/test.jsonl", OBJECTS)
    with pytest.raises(UserError, match=r"several splits \(test, train\)"):
        read(folder)


MOODS = [(f"note number {number}", "good" if number % 2 else "bad") for number in range(8)]


@pytest.mark.parametrize("title", [("Rapport", "mars"), ("Rapport", "2031"), ("Topic", "cards")])
def test_a_title_as_wide_as_the_table_is_asked_about(save, title):
    path = save("a.csv", written([title, ("Avis", "Humeur"), *MOODS]))
    with pytest.raises(UserError, match=":2 may be the header: Avis, Humeur"):
        read(path)
    assert read(path, text="Avis", label="Humeur") == read(path, label="humeur") == MOODS


def test_a_first_example_that_looks_like_a_header_can_be_kept(save):
    rows = [("so so", "mixed"), *MOODS]
    path = save("a.csv", written([("Avis", "Humeur"), *rows]))
    with pytest.raises(UserError, match="by the names on line 1"):
        read(path)
    assert read(path, label="Humeur") == rows


def test_a_header_is_pointed_out_when_columns_are_chosen_by_number(save, caplog):
    read(save("a.csv", written([("Avis", "Humeur"), *MOODS])), text="0", label="1")
    assert ":1 may be the header" in caplog.text
