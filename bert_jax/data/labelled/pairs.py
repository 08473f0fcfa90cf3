"""Reads minimal pairs: a table with a good and a bad text in each row, as BLiMP is, or Zorro's lines."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.delimited import is_table
from bert_jax.data.labelled.names import Table
from bert_jax.data.labelled.records import Columns
from bert_jax.data.labelled.table import file_rows, has_rows, read_rows, some, source_files
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.data.sources import read_lines
from bert_jax.errors import UserError

_NOTES = ("readme", "licen")  # files that lie beside the data


class MinimalPair(NamedTuple):
    good: str
    bad: str
    paradigm: str


def read_pairs(source: str, columns: Columns) -> list[MinimalPair]:
    """`columns.text`, `pair` and `label` name the good text, the bad one and the paradigm."""
    if source.startswith(HUB_PREFIX):
        return some(_from_table(list(read_rows(source, columns)), columns, ""), source)
    files = [x for x in source_files(source) if x == Path(source) or not x.stem.lower().startswith(_NOTES)]
    return some((pair for path in files for pair in _from_file(path, columns)), source)


def _from_file(path: Path, columns: Columns) -> Iterator[MinimalPair]:
    name = path.name.partition(".")[0]
    # These names mark a table's first row as its header.
    named = replace(
        columns, text=columns.text or "good,sentence_good", pair=columns.pair or "bad,sentence_bad"
    )
    if not has_rows(path, columns):
        lines = [line.strip() for line in read_lines(path, columns.encoding) if line.strip()]
        if not is_table(lines[:20], named):
            if len(lines) % 2:
                raise UserError(
                    f"{path} has an odd number of lines. Give each bad sentence a line and its good one the "
                    "next, or make a table with the columns good and bad."
                )
            return (MinimalPair(good, bad, name) for bad, good in zip(lines[::2], lines[1::2], strict=True))
    return _from_table(list(file_rows(path, named)), columns, name)


def _from_table(rows: list[Row], columns: Columns, name: str) -> Iterator[MinimalPair]:
    if not rows:
        return
    table = Table(rows, columns)
    good = table.require("text", ["good", "sentencegood"])
    bad = table.require("pair", ["bad", "sentencebad"])
    paradigm = table.column("label", ["paradigm"])
    # BLiMP's UID is its paradigm's name, but anyone else's is a row's.
    if paradigm is None and {"UID", "sentence_good"} <= set(table.names):
        paradigm = "UID"
    for row in rows:
        pair = MinimalPair(row.text(good), row.text(bad), row.group(paradigm) or name)
        if not (pair.good.strip() and pair.bad.strip()):
            raise UserError(f"{row.where} lacks one of its two texts. Add it, or remove the row.")
        yield pair
