"""Metrics for people and for programs."""

import json
from typing import Any

from bert_jax.errors import printable
from bert_jax.runs.folder import qualified
from bert_jax.studies.layout import aligned

_MOST_ROWS = 25


def print_scores(result: dict[str, Any], as_json: bool) -> None:
    """`result` has "metrics", and perhaps "details", "notes" and "caveats"."""
    if as_json:
        print(json.dumps(qualified(result)))
        return
    print(aligned([[name, _number(value)] for name, value in result["metrics"].items()]))
    for title, rows in result.get("details", {}).items():
        if len(rows) > _MOST_ROWS:
            title = f"{title}: the {_MOST_ROWS} weakest of {len(rows)}"
            rows = sorted(rows, key=lambda row: row.get("f1", row.get("accuracy", 0)))[:_MOST_ROWS]
        if rows:
            print(f"\n{printable(title.capitalize())}")
            print(aligned([list(rows[0]), *([_number(value) for value in row.values()] for row in rows)]))
    if sentences := [*result.get("notes", ()), *result.get("caveats", ())]:
        print("", *map(printable, sentences), sep="\n")


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
