"""A benchmark's results as Markdown. `python -m benchmarks.table FILE.json…` prints saved ones.

A later file's rows replace an earlier one's. The columns, which results/cpu.csv has too, are:

- Ranges: of three stretches of steps, or of up to three calls or processes. Steps that differ in their
  tokens widen them. They don't cover a machine whose speed drifts. "Over" marks a peer that was cut off.
- Quality: ours, then the peers'. A loss is the mean of the last half of the steps. The Trainer draws its
  own order, masks and heads, so a few steps agree only roughly. Outputs are compared at 257 places.
- Peak RAM: of the process and its children, read four times a second.
- Share of the matrix rate: the model's FLOPs, forward and backward and with any that we skip, over the best
  rate of one large product.
- Start-up: from the process's start to its first step, less XLA's compilation or its loading from the
  cache, which is counted apart up to the last timed step. The peer's includes any `torch.compile`.
"""

import json
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.worker import Figures

Record = dict[str, Any]  # a `Row`'s fields, with each side's column, label and figures under "sides"

MATRIX_RATE, DIFFERS = "Matrix rate", " **differs**"
_TIMES = ("s", "ms")


def value(side: Figures) -> float:
    return side.get("value") or statistics.median(side["values"])


def number(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 or x == round(x) else f"{x:#.3g}"


def shown(side: Figures | None) -> str:
    if side is None or "error" in side:
        return side["error"] if side else ""
    return "over " * side.get("lower_bound", False) + _ranged(value(side), side["values"])


def _ranged(middle: float, values: Sequence[float]) -> str:
    low, high = number(min(values)), number(max(values))
    return number(middle) + f" ({low}–{high})" * (low != high)


def best(row: Record, *columns: str) -> Figures | None:
    """The fastest side in these columns that has figures, or else one that has none."""
    sides = [side for side in row["sides"] if side["column"] in columns]
    measured = [side for side in sides if side.get("values")]
    return (min if row["unit"] in _TIMES else max)(measured, key=value, default=next(iter(sides), None))


def ratio(row: Record, ours: Figures | None, peer: Figures | None) -> str:
    """How many times as fast we are. Its range sets each side's slowest stretch against the other's best."""
    if not ours or not peer or "error" in ours or "error" in peer:
        return ""
    power = -1 if row["unit"] in _TIMES else 1
    pairs = [(mine / theirs) ** power for mine in ours["values"] for theirs in peer["values"]]
    return "over " * peer.get("lower_bound", False) + _ranged((value(ours) / value(peer)) ** power, pairs)


def quality(row: Record, ours: Figures | None, peers: Iterable[Figures | None]) -> str:
    if not ours or "quality" not in ours:
        return ""
    mine, theirs = ours["quality"], [peer["quality"] for peer in peers if peer and "quality" in peer]
    if isinstance(mine, list):
        if not theirs:
            return ""
        gaps = [abs(a - b) for outputs in theirs for a, b in zip(mine, outputs, strict=True)]
        text = f"{row['quality']} within {max(gaps):.0e}"
    else:
        gaps = [abs(mine - each) for each in theirs]
        text = f"{row['quality']} " + ", ".join(f"{each:.3f}" for each in (mine, *theirs))
    return text + DIFFERS * (not all(gap <= row["tolerance"] for gap in gaps))


def _comparison(row: Record, rates: Sequence[float]) -> list[str]:
    ours, shipped, tuned = best(row, "ours"), best(row, "shipped"), best(row, "tuned")
    if tuned and "error" not in tuned:  # an expert would keep the defaults if they were best
        tuned = best(row, "shipped", "tuned")
    sides = list({id(side): side for side in (ours, shipped, tuned) if side}.values())
    flops = ours and "error" not in ours and ours.get("flops_per_unit", 0) * value(ours)
    return [
        f"{row['title']}, {row['unit']}" if row["unit"] else row["title"],
        shown(ours),
        *(cell for peer in (shipped, tuned) for cell in (shown(peer), ratio(row, ours, peer))),
        quality(row, ours, sides[1:]),
        ", ".join(f"{side['peak_gb']:.1f}" for side in sides if side["peak_gb"]),
        ", ".join(f"{flops / rate:.0%}" for rate in rates if flops),
    ]


def _start(row: Record) -> list[str]:
    def seconds(column: str, name: str) -> str:
        side = best(row, column) or {}
        return f"{side[name]:.1f}" if name in side else ""

    ours = [seconds(column, name) for name in ("startup", "compilation") for column in ("cold", "ours")]
    return [row["title"], *ours, seconds("shipped", "startup"), seconds("tuned", "startup")]


def _tried(row: Record) -> list[str]:
    def described(side: Figures) -> str:
        if side["column"] == "cold" and "values" in side and not side["values"]:
            return ""
        notes = [side.get("note")]
        if side["column"] == "reference":
            notes.append(quality(row | {"tolerance": float("inf")}, best(row, "ours"), [side]))
        return f"{side['label']}: {shown(side)}" + "".join(f", {note}" for note in notes if note)

    sides = "; ".join(filter(None, map(described, row["sides"])))
    return [row["title"], row["note"], sides]


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Without empty columns."""
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line[index] for index in kept) + " |" for line in lines if rows)


def tables(results: dict[str, Any]) -> str:
    rows = [row for row in results["rows"] if row["sides"]]
    probe = next((row["sides"][0] for row in rows if row["title"] == MATRIX_RATE), {})
    rates = {"measured": 1e9 * value(probe)} if "values" in probe else {}
    rates |= {"nominal": results["nominal_rate"]} if results["nominal_rate"] else {}
    header = ["Work", "bert_jax", "Peer as shipped", "Ratio", "Peer, best tuned", "Ratio", "Quality"]
    header += ["Peak RAM, GB", f"Share of the {', '.join(rates)} matrix rate"]
    starts = [
        "Seconds",
        "Start-up, cold",
        "cached",
        "Compilation, cold",
        "cached",
        "Peer's start-up",
        "tuned",
    ]
    parts = [
        results["versions"],
        _markdown(header, [_comparison(row, list(rates.values())) for row in rows]),
        _markdown(starts, [_start(row) for row in rows if "startup" in (best(row, "cold") or {})]),
        _markdown(["Work", "Recipe", "All that was tried"], [_tried(row) for row in rows]),
    ]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    saved = [json.loads(Path(path).read_text()) for path in sys.argv[1:]]
    latest = {row["title"]: row for results in saved for row in results["rows"] if row["sides"]}
    print(tables(saved[-1] | {"rows": list(latest.values())}))
