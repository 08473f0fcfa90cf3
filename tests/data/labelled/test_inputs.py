import collections
import io
import json
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from bert_jax.data.labelled import Columns, read_inputs
from bert_jax.errors import UserError


class Pipe(io.RawIOBase):
    """Gives one piece per read, as a pipe does when its writer pauses."""

    def __init__(self, pieces):
        self.pieces = list(pieces)

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.pieces.pop(0).encode() if self.pieces else b""
        buffer[: len(piece)] = piece
        return len(piece)


@pytest.fixture
def pipe(monkeypatch):
    def feed(*pieces):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(raw := Pipe(pieces))))
        return raw

    return feed


def texts(source, **columns):
    return [record.text for _, record in read_inputs(source, Columns(**columns), "text")]


def test_each_piped_line_is_yielded_before_the_next_is_read(pipe):
    raw = pipe("\ufeffa\r\n", "\n", '{"not": json\n', "text")
    inputs = read_inputs("-", Columns(), "text")
    for waiting, text in [(3, "a"), (2, ""), (1, '{"not": json')]:
        assert (next(inputs)[1].text, len(raw.pieces)) == (text, waiting)
    assert [row for row, _ in inputs] == [{"text": "text"}]
    assert not raw.closed


def test_piped_json_lines(pipe):
    pipe('{"id": 7, "text": "a", "pair": "b"}\n', "\n", "oops\n")
    inputs = read_inputs("-", Columns(), "text")
    row, record = next(inputs)
    assert (row["id"], record.text, record.pair) == (7, "a", "b")
    with pytest.raises(UserError, match="stdin:3"):
        next(inputs)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a, b\r\n\r\nNA\r\n"),
        ("quoted.csv", 'text\n"a, b"\n""\nNA\n'),
        ("bare.csv", "text\na, b\n\nNA\n\n"),
        ("title.csv", 'Inbox\n\nText\n"a, b"\n\nNA\n'),
        ("trailing.csv", 'text,\n"a, b",\n,\nNA,\n'),
        ("headerless.csv", '"a, b"\n\nNA\n'),
        ("ids.csv", 'id,what they wrote\n1,"a, b"\n2,\n3,NA\n'),
        ("strings.json", '["a, b", "", "NA"]'),
        ("null.jsonl", [{"text": "a, b"}, {"text": None}, {"text": "NA"}]),
    ],
)
def test_an_empty_text_keeps_its_place(save, name, content):
    assert texts(save(name, content)) == ["a, b", "", "NA"]


def test_questions_and_choices_need_no_answers(save):
    path = save("a.jsonl", [{"question": "q", "context": "c", "options": ["x", "y"]}])
    [(_, question)], [(_, choice)] = (read_inputs(path, Columns(), shape) for shape in ("question", "choice"))
    assert (question.question, question.context, question.answers) == ("q", "c", ())
    assert (choice.context, choice.options, choice.label) == ("c", ("x", "y"), None)


@pytest.mark.parametrize("suffix", ["txt", "tsv", "jsonl", "json"])
def test_memory_does_not_grow_with_the_file(save, suffix):
    def peak(count):
        rows = [{"text": "x" * 400}] * count
        content = {"jsonl": rows, "json": json.dumps(rows)}.get(suffix, "text\n" + f"{'x' * 400}\n" * count)
        path = save(f"a.{suffix}", content)
        tracemalloc.start()
        try:
            collections.deque(read_inputs(path, Columns(), "text"), maxlen=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4500) < 1.5 * peak(1500)


@pytest.mark.parametrize("title", ["", "Inbox of March\n"])
def test_a_single_column_with_an_unknown_name_is_asked_about(save, title):
    path = save("a.csv", f"{title}Remarque\nit came late\nall is well\n")
    with pytest.raises(UserError, match=r":1: .* may be the column's name"):
        texts(path)
    assert texts(path, text="remarque") == texts(path, text="0")[-2:] == ["it came late", "all is well"]


@pytest.mark.parametrize(
    "content",
    [
        "id\ttext\n1\tlate, again\n2\tfine\n",
        'Nr,Review\n1,"late, again"\n2,fine\n',
        "7\tlate, again\n9\tfine\n",
    ],
)
def test_a_table_saved_as_txt_is_a_table(save, content):
    assert texts(save("a.txt", content)) == ["late, again", "fine"]


@pytest.mark.parametrize(
    "lines",
    [
        ["yes, please", "no, thanks"],
        ["\tindented", "\ttoo"],
        ["a\ttab", "none"],
        ["nice, comment"],
        ["review", "it", "or, not"],
    ],
)
def test_prose_with_separators_stays_a_text_per_line(save, lines):
    assert texts(save("a.txt", "\n".join(lines))) == lines


def test_a_header_among_plain_lines_is_pointed_out(save, pipe, caplog):
    pipe("id,text\n", "1,a\n")
    assert (texts("-"), texts(save("a.txt", "Text\na\n"))) == (["id,text", "1,a"], ["Text", "a"])
    assert caplog.text.count(":1 looks like a header") == 2


def test_ids_are_no_texts(save):
    with pytest.raises(UserError, match="which column holds the text"):
        texts(save("a.csv", "id\n1\n2\n"))


@pytest.mark.parametrize(("name", "marked"), [("a.csv", "utf-8"), ("a.txt", "utf-16"), ("-", "utf-8")])
def test_an_encoding_that_the_byte_order_mark_contradicts_is_refused(save, pipe, name, marked):
    content = "\ufefftext\ncrème\n"
    pipe(content)
    source = name if name == "-" else save(name, content.encode(marked.replace("16", "16-le")))
    with pytest.raises(UserError, match=f"Pass --encoding {marked}"):
        texts(source, encoding="cp1252")
    pipe(content)
    assert texts(source, encoding=marked)[-1] == "crème"
