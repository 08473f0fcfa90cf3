"""Reads the formats whose cells have types: Parquet, xlsx and hub data sets."""

import contextlib
import json
import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.grid import Line, named_rows
from bert_jax.data.labelled.records import Columns
from bert_jax.data.limits import bounded_text
from bert_jax.data.sources import open_bytes, plain_suffix
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

HUB_PREFIX = "hf:"
MAX_WORKBOOK_BYTES = 2_000_000_000

_BATCH_ROWS = 1024
# This copy of CoNLL-2003 keeps the original's tag ids, but not their names.
_CONLL_TAGS = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC", "B-MISC", "I-MISC"]
_LOST_FEATURES = {"lhoestq/conll2003": {"ner_tags": {"_type": "ClassLabel", "names": _CONLL_TAGS}}}
_HUB_SOURCE = re.compile(r"hf:(?P<name>[^/:]+/[^/:]+)(/(?P<config>[^/:]+))?:(?P<split>.+)")


def parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with _seekable(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            saved = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
            yield from _arrow_rows(batches, saved.get("info", {}).get("features", {}), path)
        except (pyarrow.ArrowException, OSError, json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None


def hub_rows(source: str) -> Iterator[Row]:
    parts = _HUB_SOURCE.fullmatch(source)
    if not parts:
        raise UserError(f"Write {source} as hf:OWNER/NAME[/CONFIG]:SPLIT, like hf:nyu-mll/glue/mrpc:train.")
    try:
        import datasets
    except ImportError:
        raise UserError(f"{source} needs the datasets package: pip install datasets.") from None
    try:
        dataset = datasets.load_dataset(parts["name"], parts["config"], split=parts["split"])
    except Exception as error:  # a failed download can be nearly any kind of error
        raise UserError(
            f"Can't load {source} ({str(error)[:300]}). Check the name and the connection."
        ) from None
    features = dataset.features.to_dict() | _LOST_FEATURES.get(parts["name"], {})
    return _arrow_rows(dataset.with_format("arrow").iter(_BATCH_ROWS), features, source)


def _arrow_rows(batches: Iterable[Any], features: dict[str, Any], source: object) -> Iterator[Row]:
    """Rows with the ids of the hub's ClassLabel features turned into names."""
    classes = {}
    for column, feature in features.items():
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and element.get("_type") == "ClassLabel":
            classes[column] = element["names"]
    for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
        for column in classes.keys() & cells.keys():
            cells[column] = _class_names(cells[column], classes[column])
        where = f"{source}:row {number}"
        for cell in cells.values():
            if isinstance(cell, str):
                bounded_text(cell, where)
        yield Row(cells, where)


def _class_names(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_class_names(item, names) for item in value]
    if value == -1:  # the hub's mark for a hidden or undecided label
        return None
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value


def workbook_rows(path: Path, columns: Columns) -> Iterator[Row]:
    return named_rows(_sheet_lines(path), path, columns, ragged=True)


def _sheet_lines(path: Path) -> Iterator[Line]:
    """The first visible sheet that is not empty."""
    import openpyxl

    with _seekable(path) as file:
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV.")
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
            sheets = [
                sheet
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible" and any(any(row) for row in sheet.values)
            ]
            if len(sheets) > 1:
                logger.warning(f"{path} has {len(sheets)} sheets; reading only {sheets[0].title!r}.")
            for number, row in enumerate(sheets[0].rows if sheets else (), 1):
                cells = [_shown(cell) for cell in row]
                yield number, cells if any(cell != "" for cell in cells) else []
        except UserError:
            raise
        except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
            raise UserError(f"{path} is not a readable xlsx file ({error}). Save it again.") from None


def _shown(cell: Any) -> Any:
    """A cell's value, keeping the zeros of a number that is shown as 007."""
    from openpyxl.utils.escape import unescape

    if isinstance(cell.value, str):
        return unescape(cell.value)
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


@contextlib.contextmanager
def _seekable(path: Path) -> Iterator[IO[bytes]]:
    """Both formats are read from the end, so a compressed file is unpacked first."""
    with open_bytes(path) as file:
        if plain_suffix(path) == path.suffix.lower():
            yield file
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            yield unpacked
