"""Reads raw text of any supported format as a stream of documents."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bert_jax.config.sections import Layout
from bert_jax.data import layouts
from bert_jax.data.hub_text import HubText
from bert_jax.data.layouts import END, Passages
from bert_jax.data.limits import bounded_lines, bounded_text, check_depth, too_deep
from bert_jax.data.sources import open_bytes, open_text, plain_suffix
from bert_jax.errors import UserError, unknown

Source = Path | HubText

_HEAD = 1_000_000  # characters from which a file's layout is judged
_TEXT_COLUMNS = ("text", "content", "body", "document", "article")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_NOT_PROSE_SUFFIXES = re.compile(
    r"\.([ct]sv|xlsx?|ods|conllu?|arrow|html?|xml|pdf|rtf|docx?|odt|epub|zip|tar|tgz|zst|7z|np[yz]|bin|pkl|py)"
)
_NOT_PROSE_START = re.compile(
    r"<\?xml|<!doctype|<html|<mediawiki|%pdf|\{\\rtf|version https://git-lfs"
    r'|\[\s*\{|\[\s*"[^"]*",\s*"'  # one JSON list
    r'|"?[\w-]+"?([,;]"?[\w-]+"?)+\n',  # a table's header
    re.ASCII | re.IGNORECASE,
)
_FORMATS = "A corpus is plain text, JSON lines or Parquet: convert the file, or leave it out with a glob."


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
    column = reading.column
    if isinstance(source, HubText):
        columns, rows = source.open()
        name = _text_column(source, columns, column)
        layout, passages = _records("a hub data set", _row_texts((row[name] for row in rows), source, name))
    elif plain_suffix(source) == ".parquet":
        layout, passages = _records("Parquet", _parquet_texts(source, column))
    else:
        layout, passages = _text_file(source, reading)
    return layout, itertools.chain(passages, [END])


def _text_file(path: Path, reading: Reading) -> tuple[str, Passages]:
    head, lines = _peek(_lines(path, reading.encoding))
    start = "".join(head).lstrip()[:1000]
    if not start:
        return "an empty file", layouts.unwrap(lines)
    if _NOT_PROSE_START.match(start):
        raise UserError(f"{path} is not prose: it begins with {start[:24]!r}. {_FORMATS}")
    if plain_suffix(path) in _JSON_SUFFIXES or re.match(r'\{\s*"', start):
        return _records("JSON lines", _json_texts(path, lines, reading.column))
    if reading.layout != "auto":
        return layouts.named(reading.layout, head, lines)
    if start.startswith("<doc "):
        return "WikiExtractor articles", layouts.wikiextractor(lines)
    if layouts.is_wikitext(head):
        return "WikiText articles", layouts.wikitext(head, lines)
    tabs = [line.strip().count("\t") for line in head if line.strip()]
    if len(tabs) >= 3 and tabs.count(0) < 0.1 * len(tabs):
        raise UserError(f"{path} looks like a table: its lines have tab-separated columns. {_FORMATS}")
    return layouts.plain_text(head, lines, collection=reading.alone or sum(map(len, head)) >= _HEAD)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(bounded_lines(file, path), 1):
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


def _records(container: str, texts: Iterator[str]) -> tuple[str, Passages]:
    head, texts = _peek(texts)
    if not any("\n" in text.strip() for text in head) and layouts.is_wikitext(head):
        return f"WikiText articles in {container}", layouts.wikitext(head, texts)
    return f"{container}, one document per record", layouts.records(texts)


def _json_texts(path: Path, lines: Iterable[str], column: str | None) -> Iterator[str]:
    name = None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}:{number}"
        try:
            record = json.loads(line, strict=False)
        except RecursionError:
            raise too_deep(where) from None
        except ValueError as error:
            reason = getattr(error, "msg", error)
            raise UserError(f"{where} is not valid JSON ({reason}). Write one object per line.") from None
        check_depth(record, where)
        if not isinstance(record, dict):
            raise UserError(f'{where} is not a JSON object. Write each document as {{"text": "…"}}.')
        if name is None or name not in record:
            name = _text_column(where, list(record), column or name)
        yield _text(record[name], where, name)


def _parquet_texts(path: Path, column: str | None) -> Iterator[str]:
    import pyarrow.parquet

    try:
        with open_bytes(path) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            name = _text_column(path, table.schema_arrow.names, column)
            batches = table.iter_batches(batch_size=256, columns=[name], use_threads=False)
            yield from _row_texts(
                (value for batch in batches for value in batch.column(0).to_pylist()), path, name
            )
    except pyarrow.ArrowException as error:
        raise UserError(
            f"Can't read {path} as Parquet ({error}). Check the file or fetch it again."
        ) from None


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


def _row_texts(values: Iterable[Any], source: Source, column: str) -> Iterator[str]:
    prefix = f"{source}:row "
    return (_text(value, f"{prefix}{number}", column) for number, value in enumerate(values, 1))


def _text(value: Any, where: str, column: str) -> str:
    if value is None or isinstance(value, str):
        return bounded_text(value or "", where)
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return bounded_text("\n\n".join(value), where)
    raise UserError(f"{where} has {type(value).__name__}, not text, in {column!r}. Name another with --text.")
