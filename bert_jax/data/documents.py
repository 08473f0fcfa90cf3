"""Reads raw text of any supported format as a stream of documents."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bert_jax.config.sections import Layout
from bert_jax.data import layouts
from bert_jax.data.labelled.cells import as_text
from bert_jax.data.labelled.records import Columns
from bert_jax.data.labelled.table import file_rows
from bert_jax.data.layouts import END, Passages
from bert_jax.data.limits import bounded_text
from bert_jax.data.readers import HubData, Rows, parquet_rows, parse_json
from bert_jax.data.sources import plain_suffix, read_lines
from bert_jax.errors import UserError, unknown

Source = Path | HubData

_HEAD = 1_000_000  # characters from which a file's layout is judged
_TEXT_COLUMNS = ("text", "content", "body", "document", "article")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_NOT_PROSE_SUFFIXES = re.compile(
    r"\.(xls|ods|conllu?|arrow|html?|xml|pdf|rtf|docx?|odt|epub|zip|tar|tgz|zst|7z|np[yz]|bin|pkl|py)"
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
_NOT_PROSE_START = re.compile(
    r"<\?xml|<!doctype|<html|<mediawiki|%pdf|\{\\rtf|version https://git-lfs", re.ASCII | re.IGNORECASE
)
_TABLE_START = re.compile(
    r'\[\s*\{|\[\s*"[^"]*",\s*"'  # one JSON list
    r'|"?[\w-]+"?([,;]"?[\w-]+"?)+\n',  # a table's header
    re.ASCII | re.IGNORECASE,
)
_FORMATS = "A corpus is plain text, JSON lines or a table: convert the file, or leave it out with a glob."
_AS_A_TABLE = "To read it as a table, name its column with --text. Or leave it out with a glob."


class Reading(NamedTuple):
    """How a corpus's sources are read."""

    encoding: str = "utf-8"
    column: str | None = None
    layout: Layout = "auto"  # of plain text files
    alone: bool = True  # the corpus has only one source
    keep_whitespace: bool = False  # the tokenizer has tokens for it


def check_format(path: Path) -> None:
    """Refuses by name alone, so that the last of many files does not fail an hour in."""
    if _NOT_PROSE_SUFFIXES.fullmatch(suffix := plain_suffix(path)):
        raise UserError(f"{path} is a {suffix} file. {_FORMATS}")


def read_source(source: Source, reading: Reading) -> tuple[str, Passages]:
    """A description of the layout, and the passages."""

    def select(columns: list[str]) -> list[str]:
        return [_text_column(source, columns, reading.column)]

    if isinstance(source, HubData):
        rows = source.rows(select, streaming=True)
        if (first := next(rows, None)) is None:
            raise UserError(f"{source} has no rows in its {source.split or 'training'} split.")
        layout, passages = _records("a hub data set", itertools.chain([first], rows), reading)
    elif plain_suffix(source) == ".parquet":
        layout, passages = _records("Parquet", parquet_rows(source, select), reading)
    elif plain_suffix(source) in _TABLE_SUFFIXES:
        layout, passages = _table(source, reading)
    else:
        layout, passages = _text_file(source, reading)
    return layout, itertools.chain(passages, [END])


def _table(path: Path, reading: Reading) -> tuple[str, Passages]:
    """Read as labelled files are. A spreadsheet stores a text such as 404 as a number."""
    rows = file_rows(path, Columns(text=reading.column, encoding=reading.encoding))
    spelt = (
        ({x: y if isinstance(y, list | dict) else as_text(y) for x, y in cells.items()}, where)
        for cells, where in rows
    )
    return _records("a table", spelt, reading)


def _text_file(path: Path, reading: Reading) -> tuple[str, Passages]:
    head, lines = _peek(_lines(path, reading.encoding))
    start = "".join(head).lstrip()[:1000]
    if not start:
        return "an empty file", layouts.unwrap(lines)
    if _NOT_PROSE_START.match(start):
        raise UserError(f"{path} is not prose: it begins with {start[:24]!r}. {_FORMATS}")
    if _TABLE_START.match(start):
        if reading.column:
            return _table(path, reading)
        raise UserError(f"{path} is not prose: it begins with {start[:24]!r}. {_AS_A_TABLE}")
    if plain_suffix(path) in _JSON_SUFFIXES or re.match(r'\{\s*"', start):
        return _records("JSON lines", _json_rows(path, lines), reading)
    if reading.layout != "auto":
        return layouts.named(reading.layout, head, lines)
    if start.startswith("<doc "):
        return "WikiExtractor articles", layouts.wikiextractor(lines)
    if layouts.is_wikitext(head):
        return "WikiText articles", layouts.wikitext(head, lines)
    tabs = [line.strip().count("\t") for line in head if line.strip()]
    if len(tabs) >= 3 and tabs.count(0) < 0.1 * len(tabs):
        if reading.column:
            return _table(path, reading)
        raise UserError(f"{path} looks like a table: its lines have tab-separated columns. {_AS_A_TABLE}")
    return layouts.plain_text(head, lines, collection=reading.alone or sum(map(len, head)) >= _HEAD)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if "\0" in line:
            raise UserError(
                f"{path}:{number} holds binary data. If it is UTF-16 text, pass --encoding utf-16."
            )
        yield line.removeprefix("\ufeff")  # files joined with `cat` keep each one's mark


def _peek(texts: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first texts, and all of them."""
    head, size = [], 0
    for text in texts:
        head.append(text)
        size += len(text) or 1
        if size >= _HEAD:
            break
    return head, itertools.chain(head, texts)


def _records(container: str, rows: Rows, reading: Reading) -> tuple[str, Passages]:
    head, texts = _peek(_texts(rows, reading.column))
    if not any("\n" in text.strip() for text in head) and layouts.is_wikitext(head):
        return f"WikiText articles in {container}", layouts.wikitext(head, texts)
    return f"{container}, one document per record", layouts.records(texts)


def _json_rows(path: Path, lines: Iterable[str]) -> Rows:
    for number, line in enumerate(lines, 1):
        if line.strip():
            where = f"{path}:{number}"
            if not isinstance(cells := parse_json(line, where, strict=False), dict):
                raise UserError(f'{where} is not a JSON object. Write each document as {{"text": "…"}}.')
            yield cells, where


def _texts(rows: Rows, column: str | None) -> Iterator[str]:
    name = None
    for cells, where in rows:
        if name is None or name not in cells:
            name = _text_column(where, list(cells), column or name)
        text = cells[name]
        if isinstance(text, list) and all(isinstance(part, str) for part in text):
            text = "\n\n".join(text)
        if not isinstance(text, str | None):
            raise UserError(
                f"{where} has {type(text).__name__}, not text, in {name!r}. Name another with --text."
            )
        yield bounded_text(text or "", where)


def _text_column(where: object, columns: list[str], wanted: str | None) -> str:
    if wanted in columns:
        return wanted
    by_plain_name = {column.strip().lower(): column for column in columns}
    for name in [wanted.strip().lower()] if wanted else _TEXT_COLUMNS:
        if name in by_plain_name:
            return by_plain_name[name]
    if wanted:
        raise UserError(f"{where} lacks the text column. {unknown('column', wanted, columns)}")
    if len(columns) == 1:
        return columns[0]
    raise UserError(f"{where} has no 'text' column. Name one with --text: {', '.join(columns[:20])}.")
