"""Reads xlsx workbooks."""

import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.grid import Line, named_rows
from bert_jax.data.labelled.records import Columns
from bert_jax.data.sources import open_seekable
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

MAX_WORKBOOK_BYTES = 2_000_000_000


def workbook_rows(path: Path, columns: Columns) -> Iterator[Row]:
    return named_rows(_sheet_lines(path), path, columns, ragged=True)


def _sheet_lines(path: Path) -> Iterator[Line]:
    """The first visible sheet that is not empty."""
    import openpyxl

    with open_seekable(path) as file:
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
