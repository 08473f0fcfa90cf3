"""Streams unlabelled inputs for prediction, from a file or standard input."""

import io
import itertools
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from bert_jax.data.labelled.cells import Row, as_text, nested
from bert_jax.data.labelled.choices import ChoiceLayout, choice_rows
from bert_jax.data.labelled.conll import words_record
from bert_jax.data.labelled.delimited import is_table, shows_names
from bert_jax.data.labelled.json_rows import parse_row
from bert_jax.data.labelled.names import WORDS, Table
from bert_jax.data.labelled.questions import question_columns, question_rows
from bert_jax.data.labelled.records import ChoiceRecord, Columns, QuestionRecord, TaggedRecord, TextRecord
from bert_jax.data.labelled.table import file_rows, has_rows, read_rows, source_files
from bert_jax.data.labelled.texts import text_columns
from bert_jax.data.limits import bounded_lines
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.data.sources import decoding, plain_suffix, read_lines
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

Shape = Literal["text", "words", "question", "choice"]  # "words": a text, or a list of its words
Input = TextRecord | TaggedRecord | QuestionRecord | ChoiceRecord

_SAMPLE_ROWS = 20
_LIKE_A_NAME = re.compile(r"[\w-]{1,40}( [\w()-]{1,40}){0,2}")


def read_inputs(source: str, columns: Columns, shape: Shape) -> Iterator[tuple[dict[str, Any], Input]]:
    """Each row's own columns and its record. "-" is standard input, which is never read ahead."""
    if source == "-":
        for count, row in enumerate(_piped_rows(_standard_input(columns.encoding), shape)):
            if not isinstance(row, _PlainLine):
                # The columns are found anew on each line, since there is no sample to find them in.
                yield row.cells, _record_maker([row], columns, shape, quiet=count > 0)(row)
            elif columns.text and row.cells["text"].strip():
                raise UserError(f"{row.where} has no columns for --text. Pipe JSON lines, or name a table.")
            else:
                if not count:
                    _warn_of_header(row.cells["text"], row.where, columns)
                yield row.cells, TextRecord(row.cells["text"], where=row.where)
        return
    for rows in _tables(source, columns, shape):
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        if sample:
            _ask_about_header(sample, columns)
            record = _record_maker(sample, columns, shape)
            yield from ((row.cells, record(row)) for row in itertools.chain(sample, rows))


class _PlainLine(Row):
    """A line of text, which has no columns to choose from."""


def _tables(source: str, columns: Columns, shape: Shape) -> Iterator[Iterator[Row]]:
    if shape == "choice":
        yield choice_rows(source, columns)
    elif shape == "question":
        yield question_rows(source, columns)
    elif source.startswith(HUB_PREFIX):
        yield read_rows(source, columns)
    else:
        for path in source_files(source):
            has_columns = columns.text or (plain_suffix(path) != ".txt" and has_rows(path, columns))
            yield file_rows(path, columns) if has_columns else _text_file_rows(path, columns)


def _text_file_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """A text on each line, unless the lines make a table: spreadsheets export those as .txt."""
    lines = read_lines(path, columns.encoding)
    head = list(itertools.islice(lines, _SAMPLE_ROWS))
    if is_table(head, columns):
        yield from file_rows(path, columns)
        return
    _warn_of_header("".join(head[:1]), f"{path}:1", columns)
    for number, line in enumerate(itertools.chain(head, lines), 1):
        yield Row({"text": line.removesuffix("\n")}, f"{path}:{number}")


def _warn_of_header(line: str, where: str, columns: Columns) -> None:
    if shows_names(line, columns):
        logger.warning(
            f"{where} looks like a header, {line.strip()[:60]!r}, but each line is read as a text. "
            "If this is a table, name its file and give --text."
        )


def _ask_about_header(sample: Sequence[Row], columns: Columns) -> None:
    """Nothing in a single column tells an unknown name from a short text."""
    if columns.text or list(sample[0].cells) != ["0"]:
        return
    row = next((row for row in sample if shows_names(row.text("0"), columns)), sample[0])
    cell = row.text("0").strip()
    doubt = (
        f"{row.where}: {cell[:60]!r} may be the column's name or a text. "
        "Give it as --text if it is the name, and --text 0 if the table has no header."
    )
    if _LIKE_A_NAME.fullmatch(cell):
        raise UserError(doubt)
    logger.warning(f"{doubt} It is read as a text.")


def _record_maker(
    sample: Sequence[Row], columns: Columns, shape: Shape, quiet: bool = False
) -> Callable[[Row], Input]:
    table = Table(sample, columns, quiet)

    def announce(text: str | None, pair: str | None) -> None:
        if quiet or len(table.names) == 1:
            return
        table.used(text=text, pair=pair)
        if text and len(sample) > 1 and not any(str(row.cells.get(text) or "").strip() for row in sample):
            logger.warning(
                f"{sample[0].where}: {text!r} is empty in the first {len(sample)} rows. Check --text."
            )

    if shape == "choice":
        layout = ChoiceLayout(table)
        announce(layout.question, layout.context)
        return layout.record
    if shape == "question":
        question, context = question_columns(table)
        announce(question, context)
        return lambda row: QuestionRecord(row.text(question), row.text(context), where=row.where)
    if shape == "words":
        words = table.column("text", ["text"], WORDS)
        if words and isinstance(nested(sample[0].cells.get(words)), list):
            announce(words, None)
            return lambda row: words_record(
                [as_text(x, row.where) for x in row.items(words)], (), None, row.where
            )
    text, pair = text_columns(table)
    announce(text, pair)
    return lambda row: TextRecord(row.text(text), row.optional_text(pair), where=row.where)


def _standard_input(encoding: str) -> Iterator[str]:
    # A buffer of its own: Python aborts if it exits while a thread waits on the one of sys.stdin.
    buffer = io.BufferedReader(sys.stdin.buffer.raw)  # type: ignore[union-attr]
    try:
        # Universal newlines would wait after a carriage return to see what follows it.
        with decoding(buffer, encoding, "Standard input", newline="\n") as stream:
            for line in bounded_lines(stream, "stdin"):
                yield line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
    finally:
        if not buffer.closed:
            buffer.detach()  # or else it would close standard input


def _piped_rows(lines: Iterable[str], shape: Shape) -> Iterator[Row]:
    """The first line with text decides between JSON lines and plain lines, which may hold anything."""
    is_json = None if shape in ("text", "words") else True
    for number, line in enumerate(lines, 1):
        if is_json is None and line.strip():
            is_json = "".join(line[:200].split()).startswith('{"')
        if not is_json:
            yield _PlainLine({"text": line}, f"stdin:{number}")
        elif line.strip():
            yield parse_row(line, f"stdin:{number}")
