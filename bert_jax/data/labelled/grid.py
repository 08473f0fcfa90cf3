"""Turns the lines of a CSV file or a sheet into named rows: finds the header and checks each row's width."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_jax.data.labelled.cells import Row, as_text, is_number
from bert_jax.data.labelled.names import ANCHORS, chosen_names, header_names, name_key
from bert_jax.data.labelled.records import Columns
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

Line = tuple[int, list[Any]]

_SAMPLE_LINES = 1000
TITLE_LINES = 20
_COLA = ["source", "label", "mark", "sentence"]
_STS_BENCHMARK = ["genre", "file", "year", "id", "score", "sentence1", "sentence2", "source1", "source2"]


def named_rows(lines: Iterable[Line], file: object, columns: Columns, ragged: bool = False) -> Iterator[Row]:
    """`lines` are (line number, cells). With `ragged`, rows may leave out their last empty cells."""
    lines = itertools.dropwhile(lambda line: not _filled(line[1]), lines)
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    sample = [(number, [as_text(cell).strip() for cell in cells]) for number, cells in head if _filled(cells)]
    if not sample:
        return
    start, has_header = _find_start(sample, columns)
    first_line, first = sample[start]
    _ask_about_title(sample[start:], has_header, file, columns)
    if start:
        logger.warning(f"{file}: skipped the title above line {first_line}, {sample[0][1][0][:60]!r}.")
    if has_header:
        if not header_score(first, header_names(columns)):
            logger.warning(f"{file}: took line {first_line} for the header: {', '.join(first)[:80]}.")
        names = _unique_names(first[: _width(first)])
    else:
        names = _headerless_names([cells for _, cells in sample[start:]], ragged)
    required = 0 if ragged else names.index("source1") if names is _STS_BENCHMARK else len(names)
    blank_from = None
    for number, cells in itertools.chain(head, lines):
        if number < first_line + has_header:
            continue
        if not _filled(cells) and not (cells and len(names) == 1):
            blank_from = blank_from or number
            continue
        if blank_from and len(names) == 1:  # in a single column, an empty row is an empty text
            yield from (Row({names[0]: ""}, f"{file}:{blank}") for blank in range(blank_from, number))
        blank_from = None
        if has_header and len(names) > 1 and cells == first:
            logger.warning(f"{file}:{number} repeats the header and was skipped.")
            continue
        if len(cells) < required or _filled(cells[len(names) :]):
            raise UserError(
                f"{file}:{number} has {len(cells)} cells, but the table has {len(names)} columns. "
                "Add the missing cell, or quote a text that holds the separator or a line break."
            )
        yield Row(dict(itertools.zip_longest(names, cells[: len(names)], fillvalue="")), f"{file}:{number}")


def header_score(cells: Sequence[str], known: set[str]) -> int:
    keys = [name_key(cell) for cell in cells]
    # These are common labels, so they name a column only beside an anchor.
    matches = {"positive", "negative", "pos", "neg"} if set(keys) & set(ANCHORS) else set()
    return sum(key in known or key in matches for key in keys)


def _filled(cells: Sequence[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _width(cells: Sequence[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(map(_width, rows))
    return max(widths, key=lambda width: (widths[width], width))


def _find_start(sample: list[Line], columns: Columns) -> tuple[int, bool]:
    """The table's first row below any title, and whether that row is a header."""
    known = header_names(columns)
    rows = [cells for _, cells in sample]
    top = rows[:TITLE_LINES]
    # A label such as "question" looks like a column's name, but it recurs in its column.
    scores = [header_score(_unrepeated(row, rows), known) if header_score(row, known) else 0 for row in top]
    if max(scores) > 1:
        return next(index for index, score in enumerate(scores) if score > 1), True
    named = [
        index for index, row in enumerate(top) if header_score(row, chosen_names(columns)) and scores[index]
    ]
    if (
        named
        and (columns.text or columns.label or not scores[0])
        and _width(rows[named[0]]) >= _usual_width(rows)
    ):
        return named[0], True
    if scores[0] and _usual_width(rows) <= _width(rows[0]):
        return 0, True
    if _usual_width(rows) == 1:
        # A title looks like a text here, unless an empty line or a comment mark sets it apart.
        start = scores.index(max(scores))
        apart = start and (
            sample[start][0] > sample[start - 1][0] + 1 or rows[0][0].startswith(("# ", "sep="))
        )
        return (start, True) if apart else (0, False)
    start = next((index for index, row in enumerate(top) if sum(map(bool, row)) > 1), 0)
    if scores[start] or _looks_like_header(rows[start:], columns):
        return start, True
    return 0, False  # with no header below it, a short first row may as well be a broken one


def _ask_about_title(table: list[Line], has_header: bool, file: object, columns: Columns) -> None:
    """Under a title as wide as the table, a header of unknown names would pass for the first example."""
    top = table[0][1]
    if has_header and (
        header_score(top, chosen_names(columns)) or header_score(top, header_names(columns)) > 1
    ):
        return
    for index in reversed(range(has_header, min(3, len(table)))):
        number, cells = table[index]
        if _heads(cells, [row for _, row in table[index + 1 :]], [row for _, row in table[:index]]):
            doubt = (
                f"{file}:{number} may be the header: {', '.join(cells)[:80]}. If it is, choose columns by "
                "these names, with --text and --label."
            )
            if not (columns.text or columns.label):
                other = f"the names on line {table[0][0]}" if has_header else "number, counted from 0"
                raise UserError(f"{doubt} If it is an example, choose them by {other}.")
            logger.warning(f"{doubt} It is read as an example.")
            return


def _heads(cells: list[str], below: list[list[str]], above: list[list[str]]) -> bool:
    """Whether the cells are short and new, over a column of numbers or of values that recur."""
    filled = [cell for cell in cells if cell]
    if len(filled) < 2 or any(is_number(cell) or len(cell.split()) > 4 for cell in filled):
        return False
    if len([*filter(None, _unrepeated(cells, [*above, *below]))]) < len(filled) or cells in below:
        return False
    for column in zip(*below, strict=False):
        singles = sum(count == 1 for count in Counter(column).values())
        if len(column) > 3 and all(column) and (10 * singles <= len(column) or all(map(is_number, column))):
            return True
    return False


def _unrepeated(row: list[str], rows: list[list[str]]) -> list[str]:
    others = [other for other in rows if other != row]
    return [cell for i, cell in enumerate(row) if not any(other[i : i + 1] == [cell] for other in others)]


def _looks_like_header(rows: list[list[str]], columns: Columns) -> bool:
    first = rows[0][: _width(rows[0])]
    if first == [str(position) for position in range(len(first))]:  # pandas' default names
        return True
    if any(map(is_number, first)) or len([*filter(None, _unrepeated(rows[0], rows))]) < sum(map(bool, first)):
        return False
    if not any(choice and choice.isdecimal() for choice in (columns.text, columns.pair, columns.label)):
        return True
    # Columns chosen by number suggest that there are no names, unless a word tops a column of numbers.
    return any(all(map(is_number, column)) for column in zip(*rows[1:], strict=False))


def _unique_names(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, cell in enumerate(cells):
        name = cell or str(position)
        while name in names:
            name += f" ({position})"
        names[name] = None
    return list(names)


def _headerless_names(rows: list[list[str]], ragged: bool) -> list[str]:
    """Column numbers, or the names of the two standard data sets that have no header."""
    if all(len(row) >= 7 and row[0].startswith("main-") for row in rows):
        return _STS_BENCHMARK
    if all(len(row) == 4 and re.fullmatch(r"[\w-]+ [01] [*?]*", " ".join(row[:3])) for row in rows):
        return _COLA
    [(usual, _)] = Counter(map(len, rows)).most_common(1)
    width = max(_width(row) for row in rows if ragged or len(row) == usual)
    return [str(position) for position in range(width)]
