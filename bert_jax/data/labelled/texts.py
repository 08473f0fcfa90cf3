"""Reads texts and pairs with their classes or scores."""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any, Literal

from bert_jax.data.labelled import names
from bert_jax.data.labelled.cells import Row, as_text, is_number, nested, read_numbers, whole_number
from bert_jax.data.labelled.names import Table, name_key
from bert_jax.data.labelled.records import Columns, TextRecord
from bert_jax.data.labelled.table import read_table
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

Kind = Literal["classify", "regress"]
Label = str | tuple[str, ...] | float | None

_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True}
_FLAGS |= {"0": False, "0.0": False, "false": False, "no": False, "": False}


def read_texts(source: str, columns: Columns, kind: Kind) -> list[TextRecord]:
    """A label is a str, a tuple of them if rows can have several, or a float for "regress"."""
    table = read_table(source, columns)
    label_columns = _label_columns(table, kind)
    records = labelled_records(table, label_columns, kind, source)
    _refuse_units_and_totals(records, table.rows[-1])
    return records


def _refuse_units_and_totals(records: Sequence[TextRecord], last: Row) -> None:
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


def labelled_records(table: Table, label_columns: list[str], kind: Kind, source: str) -> list[TextRecord]:
    if len(label_columns) > 1:
        labels = [tuple(name for name in label_columns if _flag(row, name)) for row in table.rows]
        return text_records(table, label_columns, labels)
    [column] = label_columns
    table.rows = _drop_undecided(table.rows, column, source)
    return text_records(
        table, [column], (read_numbers if kind == "regress" else _classes)(table.rows, column)
    )


def text_records(table: Table, label_columns: list[str], labels: Sequence[Label]) -> list[TextRecord]:
    group = table.column("group")
    text, pair = text_columns(table, taken=[*label_columns, group])
    if {text, pair} & set(label_columns):
        raise table.error("one column can't be both text and label. Correct --text, --pair or --label")
    refuse_empty(table, text, pair)
    used = table.used(text=text, pair=pair, label=",".join(label_columns))
    return [
        TextRecord(row.text(text), row.optional_text(pair), label, row.group(group), row.where, columns=used)
        for row, label in zip(table.rows, labels, strict=True)
    ]


def refuse_empty(table: Table, *columns: str | None) -> None:
    for name in filter(None, columns):
        if not any(isinstance(row.value(name), list) or row.text(name).strip() for row in table.rows):
            raise table.error(f"{name!r} is empty in every row. Check the file, --text and --pair")


def text_columns(table: Table, taken: Sequence[str | None] = ()) -> tuple[str, str | None]:
    """The column of the text, and of its pair if there is one. `--pair none` reads single texts."""
    text, pair = _chosen_texts(table)
    free = table.without([*taken, pair])
    if table.columns.pair is None:
        for first, second in names.PAIRS:
            if free.matching([second]) and (name_key(text) == first if text else free.matching([first])):
                return text or free.require("text", [first]), free.find("--pair", [second])
    text = text or free.find("--text", ["text"], names.TEXTS, [first for first, _ in names.PAIRS])
    if text is None:
        unlabelled = free.without(free.matching(names.LABELS + names.CLASSES))
        worded = [name for name, values in informative(unlabelled).items() if not are_numbers(values)]
        alone = len(table.names) == 1 and not table.matching(names.IDS + names.LABELS)
        if len(worded) != 1 and not alone:
            raise table.error("can't tell which column holds the text. Name it with --text (and --pair)")
        text = (worded or table.names)[0]
    return text, pair


def _chosen_texts(table: Table) -> tuple[str | None, str | None]:
    return table.column("text"), None if table.columns.pair == "none" else table.column("pair")


def named_label_column(table: Table, kind: Kind) -> str | None:
    tiers = (names.CLASSES, names.SCORES) if kind == "classify" else (names.SCORES, names.CLASSES)
    return table.column("label") or _unchosen(table).find("--label", names.LABELS, *tiers)


def _unchosen(table: Table) -> Table:
    return table.without([*_chosen_texts(table), table.column("group")])


def _label_columns(table: Table, kind: Kind) -> list[str]:
    choice = table.columns.label
    if choice and "," in choice and not table.matching([name_key(choice)]):
        if kind == "regress":
            raise UserError(f"Regression predicts one number, but --label names several: {choice}.")
        return [table.named(part.strip(), "--label") for part in choice.split(",") if part.strip()]
    if named := named_label_column(table, kind):
        return [named]
    free = _unchosen(table)
    texts = free.matching([*names.TEXTS, *itertools.chain(*names.PAIRS)])
    others = informative(free.without(texts))
    fitting = [name for name, x in others.items() if are_numbers(x) or (kind == "classify" and _repeat(x))]
    # Without a known text column, one of two unknown columns must be it.
    if len(fitting) == 1 and len(others) == (1 if texts or table.columns.text else 2):
        return fitting
    raise table.error("can't tell which columns to use. Name them with --label (and --text, --pair)")


def informative(table: Table) -> dict[str, list[Any]]:
    """The values in each column that is neither empty nor of ids."""
    found = {}
    for name in table.without(table.matching(names.IDS)).names:
        values = [row.cells.get(name) for row in table.rows]
        counts_rows = len(values) > 2 and any(
            all(whole_number(value) == number for number, value in enumerate(values, start))
            for start in (0, 1)
        )
        if any(value not in (None, "") for value in values) and not counts_rows:
            found[name] = values
    return found


def are_numbers(values: list[Any]) -> bool:
    return 2 * sum(map(is_number, values)) > len(values)


def _repeat(values: list[Any]) -> bool:
    return 4 * len(set(map(str, values))) <= 3 * len(values)


def _drop_undecided(rows: Sequence[Row], column: str, source: str) -> Sequence[Row]:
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


def _classes(rows: Sequence[Row], column: str) -> Sequence[Label]:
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
