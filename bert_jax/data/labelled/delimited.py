"""Reads CSV and TSV files, working out their separator and whether quotes are syntax or text."""

import contextlib
import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.grid import TITLE_LINES, Line, header_score, named_rows
from bert_jax.data.labelled.names import header_names
from bert_jax.data.labelled.records import Columns
from bert_jax.data.limits import MAX_LINE_CHARACTERS
from bert_jax.data.sources import read_lines
from bert_jax.errors import UserError

_SEPARATORS = "\t,;|"
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 100_000


def delimited_rows(path: Path, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = functools.partial(read_lines, path, columns.encoding, newline="")
    sample = list(itertools.islice(filter(str.strip, lines()), _SAMPLE_LINES))
    if any("\0" in line for line in sample[:1]):
        raise UserError(f"{path} is not {columns.encoding} text. If it is UTF-16, pass --encoding utf-16.")
    known = header_names(columns)
    separator = max(_SEPARATORS, key=lambda separator: _fit(sample, separator, known))
    if separator == "\t" and not _is_quoted(lines()):
        cells = _split_raw(lines())
    else:
        cells = _split_quoted(lines(), separator, _is_padded(sample, separator, known), path)
    return named_rows(cells, path, columns)


def is_table(lines: list[str], columns: Columns) -> bool:
    """Whether lines that might be prose are of one width, by tabs or under a header that we know."""
    sample = [line[:_SAMPLE_CHARACTERS] for line in lines if line.strip()]
    if len(sample) < 2:
        return False
    for separator in _SEPARATORS:
        names, share = _fit(sample, separator, header_names(columns))
        even = share > 0.5 if names else share == 1 and separator == "\t"
        if even and 2 * sum(separator in line.strip() for line in sample) > len(sample):
            return True
    return False


def shows_names(line: str, columns: Columns) -> bool:
    """Whether at least half of the line's cells are names of columns."""
    cells = re.split(f"[{_SEPARATORS}]", line[:_SAMPLE_CHARACTERS])
    return 2 * header_score(cells, header_names(columns)) >= len(cells)


def _fit(sample: list[str], separator: str, known: set[str]) -> tuple[int, float]:
    """How well a separator explains the lines: the column names that it shows, then rows of one width."""
    rows = [line.split(separator) for line in sample]
    if separator != "\t":
        with contextlib.suppress(csv.Error):
            rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    if not rows:
        return 0, 0
    scores = [_names_shown(row, known) for row in rows[:TITLE_LINES]]
    if max(scores) > 1 or scores[0]:
        header = rows[scores.index(max(scores))]
        return max(scores), sum(len(row) == len(header) for row in rows) / len(rows)
    [(width, count)] = Counter(map(len, rows)).most_common(1)
    return 0, count / len(rows) if width > 1 else 0


def _names_shown(cells: list[str], known: set[str]) -> int:
    return header_score([cell for cell in cells if not any(mark in cell for mark in _SEPARATORS)], known)


def _is_padded(sample: list[str], separator: str, known: set[str]) -> bool:
    """Whether the header, or else every line, has a space after each separator: "text, label"."""
    headers = [line for line in sample[:TITLE_LINES] if _names_shown(line.split(separator), known) > 1]
    lines = headers[:1] or sample
    return separator != "\t" and all(line.count(separator) == line.count(f"{separator} ") for line in lines)


def _is_quoted(lines: Iterable[str]) -> bool:
    """Whether a spreadsheet could have written all of this TSV. If not, its quotes are part of the text."""
    consumed: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    try:
        for cells in csv.reader(remembered(), delimiter="\t", strict=True):
            written = "".join(consumed)
            if any('"' in cell and '"' + cell.replace('"', '""') + '"' not in written for cell in cells):
                return False
            # Two stray quotes can pair up across lines that are each a whole row.
            tabs = len(cells) - 1
            if (
                len(consumed) > 1
                and tabs
                and all(line.count("\t") == tabs for line in consumed if line.strip())
            ):
                return False
            consumed.clear()
    except csv.Error:
        return False
    return True


def _split_raw(lines: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        yield number, line.rstrip("\r\n").split("\t") if line.strip() else []


def _split_quoted(lines: Iterable[str], separator: str, padded: bool, path: Path) -> Iterator[Line]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}:{number} has a misplaced or unclosed quote ({error}). "
            'Put the whole cell in quotes and double those inside it: "a ""b"" c".'
        ) from None
