"""The one way to read a table, whatever its format."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.delimited import delimited_rows
from bert_jax.data.labelled.json_rows import json_line_rows, json_rows
from bert_jax.data.labelled.names import Table
from bert_jax.data.labelled.records import Columns
from bert_jax.data.labelled.workbooks import workbook_rows
from bert_jax.data.readers import HUB_PREFIX, HubData, parquet_rows
from bert_jax.data.sources import find_files, open_text, plain_suffix
from bert_jax.errors import UserError

Item = TypeVar("Item")

READERS: dict[str, Callable[[Path, Columns], Iterator[Row]]] = {
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".jsonl": json_line_rows,
    ".ndjson": json_line_rows,
    ".json": json_rows,
    ".parquet": lambda path, _: itertools.starmap(Row, parquet_rows(path)),
    ".xlsx": workbook_rows,
    ".xlsm": workbook_rows,
}
_UNREADABLE = (".xls", ".ods", ".numbers", ".zip", ".tar", ".tgz", ".zst", ".pkl", ".pickle", ".pdf", ".docx")


def read_rows(source: str, columns: Columns) -> Iterator[Row]:
    """Streams the rows of a file, a folder or glob of files, or a hub data set."""
    if source.startswith(HUB_PREFIX):
        if not (data := HubData.parse(source)) or not data.split:
            raise UserError(
                f"Write {source} as hf:OWNER/NAME[/CONFIG]:SPLIT, like hf:nyu-mll/glue/mrpc:train."
            )
        yield from itertools.starmap(Row, data.rows())
    else:
        for path in source_files(source):
            yield from file_rows(path, columns)


def file_rows(path: Path, columns: Columns) -> Iterator[Row]:
    reader = READERS.get(plain_suffix(path), json_rows) if has_rows(path, columns) else delimited_rows
    return reader(path, columns)


def has_rows(path: Path, columns: Columns) -> bool:
    """Whether its suffix is a table's, or it starts like JSON."""
    if plain_suffix(path) in READERS:
        return True
    with open_text(path, columns.encoding) as file:
        return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', file.read(1024)))


def source_files(source: str) -> list[Path]:
    files = find_files([source])
    for path in files:
        if plain_suffix(path) in _UNREADABLE:
            raise UserError(f"Can't read {path}. Unpack it or save it as one of {', '.join(READERS)}.")
    folder = Path(source).expanduser()
    if folder.is_dir():
        refuse_mixed_splits(source, (str(path.relative_to(folder)) for path in files))
    return files


def refuse_mixed_splits(source: str, names: Iterable[str]) -> None:
    """Reading a data set's whole folder would train on its test data."""
    pattern = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|id|idation|a|b)?(?![a-z])")
    splits = {found[-1] for name in names if (found := pattern.findall(name.lower()))}
    if len(splits) > 1:
        raise UserError(f"{source} holds several splits ({', '.join(sorted(splits))}). Name one of them.")


def some(items: Iterable[Item], source: str) -> list[Item]:
    """All the items, of which there must be at least one."""
    listed = list(items)
    if not listed:
        raise UserError(f"{source} holds no examples. Check the path.")
    return listed


def read_table(source: str, columns: Columns, reader: Callable[..., Iterable[Row]] = read_rows) -> Table:
    return Table(some(reader(source, columns), source), columns)
