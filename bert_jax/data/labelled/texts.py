"""Reads texts and pairs with their classes or scores."""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import Literal

from bert_jax.data.labelled import names
from bert_jax.data.labelled.cells import Row, as_text, is_number, nested, read_numbers, whole_number
from bert_jax.data.labelled.names import Header, name_key
from bert_jax.data.labelled.records import Columns, TextRecord
from bert_jax.data.labelled.table import read_rows, some
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

Kind = Literal["classify", "regress"]
Label = str | tuple[str, ...] | float | None

_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True}
_FLAGS |= {"0": False, "0.0": False, "false": False, "no": False, "": False}


def read_texts(source: str, columns: Columns, kind: Kind) -> list[TextRecord]:
    """A label is a str, a tuple of them if rows can have several, or a float for "regress"."""
    rows = some(read_rows(source, columns), source)
    header = Header(rows)
    columns = header.completed(columns)
    label_columns = _label_columns(rows, header, columns, kind)
    if len(label_columns) == 1:
        rows = drop_undecided(rows, label_columns[0], source)
    records = text_records(rows, header, columns, label_columns, read_labels(rows, label_columns, kind))
    _refuse_furniture(records, rows[-1])
    return records


def _refuse_furniture(records: Sequence[TextRecord], last: Row) -> None:
    """A row of units under the header, or of totals at the end, would pass for an example."""
    labels = [record.label for record in records]
    lone_class = isinstance(labels[0], str) and len(labels) > 2 and labels[0] not in labels[1:]
    if lone_class and not records[0].text.strip():
        raise UserError(f"{records[0].where} has no text, and a label that no other row has. Remove the row.")
    says_total = any(name_key(str(cell)) in ("total", "grandtotal", "sum") for cell in last.cells.values())
    if says_total and all(map(is_number, labels)):
        *numbers, total = (float(str(label).replace(",", ".")) for label in labels)
        if math.isclose(total, sum(numbers), rel_tol=1e-3):
            raise UserError(f"{last.where} is the total of the rows above, not an example. Remove it.")


def text_records(
    rows: Sequence[Row], header: Header, columns: Columns, label_columns: list[str], labels: Sequence[Label]
) -> list[TextRecord]:
    group = header.chosen(columns.group, "--group")
    text, pair = text_columns(rows, header, columns, taken=[*label_columns, group])
    if {text, pair} & set(label_columns):
        raise header.error("one column can't be both text and label. Correct --text, --pair or --label")
    refuse_empty(rows, header, text, pair)
    used = header.used(columns, text=text, pair=pair, label=",".join(label_columns))
    return [
        TextRecord(row.text(text), row.optional_text(pair), label, row.group(group), row.where, columns=used)
        for row, label in zip(rows, labels, strict=True)
    ]


def refuse_empty(rows: Sequence[Row], header: Header, *columns: str | None) -> None:
    for name in filter(None, columns):
        if not any(isinstance(row.value(name), list) or row.text(name).strip() for row in rows):
            raise header.error(f"{name!r} is empty in every row. Check the file, --text and --pair")


def text_columns(
    rows: Sequence[Row], header: Header, columns: Columns, taken: Sequence[str | None] = ()
) -> tuple[str, str | None]:
    """The column of the text, and of its pair if there is one. `--pair none` reads single texts."""
    single = columns.pair == "none"
    text = header.chosen(columns.text, "--text")
    pair = None if single else header.chosen(columns.pair, "--pair")
    free = header.without([*taken, pair])
    if pair is None and not single:
        for first, second in names.PAIRS:
            if free.matching([second]) and (name_key(text) == first if text else free.matching([first])):
                return text or free.require(None, "--text", [first]), free.find("--pair", [second])
    text = text or free.find("--text", ["text"], names.TEXTS, [first for first, _ in names.PAIRS])
    if text is None:
        unlabelled = free.without(free.matching(names.LABELS + names.CLASSES))
        worded = [name for name in _informative(rows, unlabelled) if not _numeric(rows, name)]
        alone = len(header.names) == 1 and not header.matching(names.IDS + names.LABELS)
        if len(worded) != 1 and not alone:
            raise header.error("can't tell which column holds the text. Name it with --text (and --pair)")
        text = (worded or header.names)[0]
    return text, pair


def named_label_column(header: Header, columns: Columns, kind: Kind) -> str | None:
    if columns.label is not None:
        return header.chosen(columns.label, "--label")
    tiers = (names.CLASSES, names.SCORES) if kind == "classify" else (names.SCORES, names.CLASSES)
    return _unchosen(header, columns).find("--label", names.LABELS, *tiers)


def _unchosen(header: Header, columns: Columns) -> Header:
    pair = None if columns.pair == "none" else columns.pair
    choices = {"--text": columns.text, "--pair": pair, "--group": columns.group}
    return header.without([header.chosen(choice, option) for option, choice in choices.items()])


def _label_columns(rows: Sequence[Row], header: Header, columns: Columns, kind: Kind) -> list[str]:
    if columns.label and "," in columns.label and not header.matching([name_key(columns.label)]):
        if kind == "regress":
            raise UserError(f"Regression predicts one number, but --label names several: {columns.label}.")
        return [header.require(part.strip(), "--label") for part in columns.label.split(",") if part.strip()]
    if named := named_label_column(header, columns, kind):
        return [named]
    free = _unchosen(header, columns)
    texts = free.matching([*names.TEXTS, *itertools.chain(*names.PAIRS)])
    others = _informative(rows, free.without(texts))
    fitting = [
        name for name in others if _numeric(rows, name) or (kind == "classify" and _repeats(rows, name))
    ]
    # Without a known text column, one of two unknown columns must be it.
    if len(fitting) == 1 and len(others) == (1 if texts or columns.text else 2):
        return fitting
    raise header.error("can't tell which columns to use. Name them with --label (and --text, --pair)")


def label_like(rows: Sequence[Row], header: Header) -> list[str]:
    """The columns that hold numbers or two different values, and are not ids."""
    return [
        name
        for name in _informative(rows, header)
        if _numeric(rows, name) or (len(rows) > 2 and len({str(row.cells.get(name)) for row in rows}) == 2)
    ]


def _informative(rows: Sequence[Row], header: Header) -> list[str]:
    """The columns that are neither empty nor ids."""
    found = []
    for name in header.without(header.matching(names.IDS)).names:
        values = [row.cells.get(name) for row in rows]
        counts_rows = len(rows) > 2 and any(
            all(whole_number(value) == number for number, value in enumerate(values, start))
            for start in (0, 1)
        )
        if any(value not in (None, "") for value in values) and not counts_rows:
            found.append(name)
    return found


def _numeric(rows: Sequence[Row], column: str) -> bool:
    return 2 * sum(is_number(row.cells.get(column)) for row in rows) > len(rows)


def _repeats(rows: Sequence[Row], column: str) -> bool:
    return 4 * len({str(row.cells.get(column)) for row in rows}) <= 3 * len(rows)


def drop_undecided(rows: list[Row], column: str, source: str) -> list[Row]:
    """Leaves out, with a warning, the rows that a published data set marks as having no agreed label."""
    if not source.startswith(HUB_PREFIX) and column != "gold_label":
        return rows
    mark = None if source.startswith(HUB_PREFIX) else "-"
    undecided = [row.where for row in rows if row.value(column) == mark]
    if len(undecided) == len(rows):
        raise UserError(f"{source} has no labels. Choose a split that has them.")
    if undecided:
        logger.warning(f"Left out {len(undecided)} rows that have no agreed label, such as {undecided[0]}.")
    return [row for row in rows if row.cells[column] != mark]


def read_labels(rows: Sequence[Row], label_columns: list[str], kind: Kind) -> Sequence[Label]:
    if len(label_columns) > 1:
        return [tuple(name for name in label_columns if _flag(row, name)) for row in rows]
    [column] = label_columns
    if kind == "regress":
        return read_numbers(rows, column)
    values = [nested(row.value(column)) for row in rows]
    padded = [row.where for row, value in zip(rows, values, strict=True) if _is_padded(value)]
    if padded:
        logger.warning(f"Ignored the spaces around {len(padded)} labels, such as the one at {padded[0]}.")
    lists = [
        [_class_name(item, row, column) for item in (value if isinstance(value, list) else [value])]
        for row, value in zip(rows, values, strict=True)
    ]
    if not any(isinstance(value, list) for value in values):
        return [name for [name] in lists]
    if all(len(items) == len(lists[0]) > 1 and {*items} <= {"0", "1"} for items in lists):  # a flag per class
        return [tuple(str(i) for i, item in enumerate(items) if item == "1") for items in lists]
    return [tuple(dict.fromkeys(items)) for items in lists]


def _is_padded(value: object) -> bool:
    return isinstance(value, str) and value != value.strip() != ""


def _class_name(value: object, row: Row, column: str) -> str:
    name = as_text(value, row.where).strip()
    if not name:
        raise UserError(f"{row.where} has no label in {column!r}. Fill it in, or remove the row.")
    return name


def _flag(row: Row, column: str) -> bool:
    value = row.text(column).strip()
    if value.lower() not in _FLAGS:
        raise UserError(f"{row.where}: {column!r} is {value[:60]!r}. Each --label column must hold 0 or 1.")
    return _FLAGS[value.lower()]
