"""A table's rows, and their cells as text, lists and numbers."""

import ast
import json
import logging
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from bert_jax.errors import UserError
from bert_jax.scripts import well_formed

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,' \xa0\u202f])\d{3}((?P=mark)\d{3})*")


class Row(NamedTuple):
    cells: dict[str, Any]
    where: str

    def value(self, column: str) -> Any:
        if column not in self.cells:
            raise UserError(f"{self.where} has no {column!r}. Add it, or remove the row.")
        return self.cells[column]

    def text(self, column: str) -> str:
        return as_text(self.value(column), self.where)

    def optional_text(self, column: str | None) -> str | None:
        return None if column is None else self.text(column)

    def group(self, column: str | None) -> str | None:
        """A blank cell puts the row in no group."""
        return (self.optional_text(column) or "").strip() or None

    def items(self, column: str) -> list[Any]:
        value = nested(self.value(column))
        if not isinstance(value, list):
            raise UserError(f'{self.where}: {column!r} must be a list, such as ["a", "b"].')
        return value


def as_text(value: Any, where: str = "") -> str:
    """A cell as a CSV file would spell it, so that formats agree. A missing value is ""."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list | dict | bytes):
        raise UserError(f"{where}: expected text or a number, but found {repr(value)[:60]}.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def nested(value: Any) -> Any:
    """The list or object that a cell spells as JSON, or as pandas saves it; any other cell unchanged."""
    if isinstance(value, str) and value.strip()[:1] + value.strip()[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            try:
                parsed = parse(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            if isinstance(parsed, list | dict):
                return parsed
    return value


def whole_number(value: Any) -> int | None:
    match = re.fullmatch(r"(\d{1,18})(\.0+)?", str(value).strip())
    return int(match[1]) if match else None


def is_number(value: Any) -> bool:
    return bool(_NUMBER.fullmatch(str(value).strip().replace(",", ".")))


def read_numbers(rows: Sequence[Row], column: str) -> list[float]:
    """A column's numbers. The rest of the column says whether "1,234" or "1.234" is a decimal."""
    spelled = [row.text(column).strip().replace("−", "-") for row in rows]
    # A number that the file stores as a number says nothing about how its text cells are written.
    marks = [
        _decimal_mark(text) if isinstance(row.cells[column], str) else "stored"
        for row, text in zip(rows, spelled, strict=True)
    ]
    evident = set(marks) & {".", ","}
    usual = evident.pop() if len(evident) == 1 else None
    # Three decimals in every row, as in "3.800" and "5.000", are a fixed format. Beside "950" they are not.
    if not set(marks) & {".", ","} and all("." in text for text in spelled):
        usual = "."
        if "stored" not in marks:
            logger.warning(f"{rows[0].where}: took the point in {spelled[0]!r} for a decimal point.")
    numbers = []
    for row, text, own in zip(rows, spelled, marks, strict=True):
        mark = "." if own == "stored" else own or usual
        if mark is None and _GROUPED.fullmatch(text) and ("," in text or "." in text):
            raise UserError(
                f"{row.where}: {text!r} could have a decimal mark or a thousands separator. Remove the "
                f"column's thousands separators or, if this is a decimal, write it as {text}0."
            )
        whole, point, rest = text.partition(mark or ".")
        if grouped := _GROUPED.fullmatch(whole):
            whole = whole.replace(grouped["mark"], "")
        plain = whole + "." * len(point) + rest
        if not _NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
            raise UserError(f"{row.where}: {column!r} is {text[:60]!r}, not a number. Correct the row.")
        numbers.append(float(plain))
    return numbers


def _decimal_mark(text: str) -> str | None:
    """The point or the comma, or None if this number alone doesn't tell."""
    marks = [character for character in text if character in ".,"]
    if marks and _GROUPED.fullmatch(text):
        return None if len(marks) == 1 else {".": ",", ",": "."}[marks[0]]
    return marks[-1] if marks else None
