"""Reads JSON lines and JSON files as rows, one value at a time."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.names import WORDS, header_names, name_key
from bert_jax.data.labelled.records import Columns
from bert_jax.data.readers import check_depth, invalid_json, parse_json
from bert_jax.data.sources import open_text, read_lines
from bert_jax.errors import UserError

MAX_VALUE_CHARACTERS = 500_000_000

_WRAPPER_KEYS = {"id", "description", "labels"}  # column names that may also describe a whole data set
_CHUNK = 1 << 16
_DECODER = json.JSONDecoder()
_NEXT_TOKEN = re.compile(r"[^\s\ufeff]")


def parse_row(text: str, where: str) -> Row:
    """The row that one JSON text holds."""
    return _row(parse_json(text.removeprefix("\ufeff"), where), where)


def json_line_rows(path: Path, columns: Columns) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, columns.encoding), 1):
        if number == 1 and line.lstrip().startswith("["):  # an array under the wrong suffix
            yield from json_rows(path, columns)
            return
        if line.strip():
            yield parse_row(line, f"{path}:{number}")


def json_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """The rows of an array, of objects one after another, or of one object that holds the table."""
    with open_text(path, columns.encoding) as file:
        scanner = _Scanner(file, path)
        if scanner.take("["):
            yield from itertools.starmap(_row, scanner.array_items())
        elif scanner.peek():
            first = _row(*scanner.value())
            yield from [first] if scanner.peek() else _unwrap(first, path, header_names(columns))
        while scanner.peek():
            yield _row(*scanner.value())


class _Scanner:
    """Walks a file's JSON values, holding little more than the current one and knowing its line."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self.file, self.path = file, path
        self.buffer, self.position, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not a space; "" at the end."""
        while not (token := _NEXT_TOKEN.search(self.buffer, self.position)):
            self._advance(len(self.buffer))
            if not self._read_more():
                return ""
        self._advance(token.start())
        return token[0]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self.position += found
        return found

    def array_items(self) -> Iterator[tuple[Any, str]]:
        while not self.take("]"):
            yield self.value()
            if not self.take(",") and self.peek() != "]":
                raise invalid_json(ValueError("expected , or ]"), f"{self.path}:{self.line}")

    def value(self) -> tuple[Any, str]:
        self.peek()
        where = f"{self.path}:{self.line}"
        while True:
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.position)
            except json.JSONDecodeError as error:
                line = self.line + self.buffer.count("\n", self.position, error.pos)
                cut_short = error.msg.startswith("Unterminated") or len(self.buffer) - error.pos < 16
                if not (cut_short and self._read_more()):
                    raise invalid_json(error, f"{self.path}:{line}") from None
            except (ValueError, RecursionError) as error:
                raise invalid_json(error, where) from None
            else:
                self._advance(end)
                check_depth(value, where)
                return value, where

    def _advance(self, position: int) -> None:
        self.line += self.buffer.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        rest = self.buffer[self.position :]
        if len(rest) > MAX_VALUE_CHARACTERS:
            raise UserError(
                f"{self.path}:{self.line} starts a value of over {MAX_VALUE_CHARACTERS:,} characters. "
                "Save the data as JSON lines."
            )
        more = self.file.read(min(max(_CHUNK, 3 * len(rest)), MAX_VALUE_CHARACTERS + 1 - len(rest)))
        self.buffer, self.position = rest + more, 0
        return bool(more)


def _unwrap(whole: Row, path: Path, known: set[str]) -> Iterator[Row]:
    """The rows of a file that is one object: {"data": [rows]}, {id: row}, {column: cells} or a single row."""
    content = whole.cells
    keys = {name_key(name) for name in content}
    kinds = {type(value) for value in content.values()}
    tables = [name for name, value in content.items() if isinstance(value, list) and value]
    items: Any
    if kinds == {dict} and not all(key.isdecimal() for cells in content.values() for key in cells):
        items = content.items()
    elif kinds == {dict}:
        ids = dict.fromkeys(key for cells in content.values() for key in cells)
        items = ((key, {name: cells.get(key) for name, cells in content.items()}) for key in ids)
    elif "columns" in tables and "data" in tables:
        items = enumerate((_zipped(content["columns"], cells, path) for cells in content["data"]), 1)
    elif tables and not keys & known - _WRAPPER_KEYS and (name := _table_key(content, tables)):
        items = enumerate(content[name], 1)
    elif kinds == {list} and not keys & set(WORDS) and len(set(map(len, content.values()))) == 1:
        items = enumerate(
            (_zipped([*content], [*cells], path) for cells in zip(*content.values(), strict=True)), 1
        )
    else:
        return iter([whole])
    return (_row(value, f"{path}:item {key}") for key, value in items)


def _table_key(content: dict[str, Any], lists: list[str]) -> str | None:
    tables = [name for name in lists if isinstance(content[name][0], dict)]
    return tables[0] if len(tables) == 1 else None


def _zipped(names: list[Any], cells: Any, path: Path) -> dict[str, Any]:
    if not isinstance(cells, list) or len(cells) != len(names):
        raise UserError(f"{path}: the row {repr(cells)[:60]} does not have the {len(names)} listed columns.")
    return dict(zip(map(str, names), cells, strict=True))


def _row(value: Any, where: str) -> Row:
    if isinstance(value, str):
        return Row({"text": value}, where)
    if not isinstance(value, dict):
        raise UserError(f'{where} is not a JSON object. Write each row like {{"text": "…", "label": "…"}}.')
    return Row(value, where)
