"""Columns, durations and sizes as plain text."""

import math
import re

from bert_jax.errors import printable

Grid = list[list[str]]

_NUMBER = re.compile(r"[+-]?[\d,.]*")


def aligned(rows: Grid) -> str:
    """Columns of numbers are set to the right."""
    rows = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    columns = [
        [cell.rjust(width) if numeric else cell.ljust(width) for cell in column]
        for column in zip(*rows, strict=True)
        for width, numeric in [(max(map(len, column)), all(map(_NUMBER.fullmatch, column[1:])))]
    ]
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "unknown"
    for unit, size in (("years", 365 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f}"
