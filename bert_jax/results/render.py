"""The results table as text, Markdown, LaTeX, CSV or JSON. Names stay text in each."""

import csv
import dataclasses
import io
import json
import re
import textwrap
from collections.abc import Callable

from bert_jax.data.labelled.predictions import spreadsheet_cell
from bert_jax.results.table import Row, Table
from bert_jax.results.wording import findings, heading, reading
from bert_jax.studies.layout import Grid, aligned

_HEADER = ["metric", "arm", "n", "mean", "sd", "difference", "95% interval", "reading"]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{character: "\\" + character for character in "&%$#_{}"},
}


def _grid(table: Table) -> Grid:
    def number(value: float | None, style: str = ".4f") -> str:
        return "" if value is None else format(value, style)

    grid = [_HEADER]
    for metric in dict.fromkeys(row.metric for row in table.rows):
        rows = [row for row in table.rows if row.metric == metric]
        if metric == "unigram_loss" and len({row.mean for row in rows}) == 1:
            grid.append([metric, "(word frequencies)", "", number(rows[0].mean), "", "", "", ""])
            continue
        for row in rows:
            interval = "" if row.ci_low is None else f"[{row.ci_low:+.4f}, {row.ci_high:+.4f}]"
            figures = [str(row.n), number(row.mean), number(row.sd), number(row.delta, "+.4f"), interval]
            grid.append([metric if row is rows[0] else "", row.arm, *figures, reading(row, table.baseline)])
        majorities = {arm.majorities[metric] for arm in table.arms.values() if metric in arm.majorities}
        if len(majorities) == 1:
            grid.append(["", "(majority class)", "", number(majorities.pop()), "", "", "", ""])
    return grid


def _blocks(table: Table) -> list[str | Grid]:
    """Paragraphs and grids, in order. A paper's figures stand apart: they come from another scale."""
    blocks: list[str | Grid] = [*heading(table), _grid(table), *findings(table)]
    for manifest in table.manifests:
        if paper := manifest["paper"]:
            metrics = list(dict.fromkeys(metric for figures in paper.values() for metric in figures))
            rows = [
                [arm, *(f"{row[m]:.3f}" if m in row else "" for m in metrics)] for arm, row in paper.items()
            ]
            blocks += [f"The paper's figures ({manifest['paper_source']}):", [["arm", *metrics], *rows]]
    return blocks


def as_text(table: Table) -> str:
    blocks = (textwrap.fill(x, 110) if isinstance(x, str) else f"\n{aligned(x)}\n" for x in _blocks(table))
    return "\n".join(blocks).strip("\n")


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(
            r"([\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|^#)", r"\\\1", " ".join(text.split())
        )

    def grid(rows: Grid) -> str:
        lines = [[escape(cell) for cell in row] for row in rows]
        return "\n".join(
            f"| {' | '.join(line)} |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]]
        )

    return "\n\n".join(escape(block) if isinstance(block, str) else grid(block) for block in _blocks(table))


def as_latex(table: Table) -> str:
    """Needs the package booktabs."""

    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    def grid(rows: Grid) -> str:
        header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
        opening = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
        return "\n".join([opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])

    return "\n\n".join(escape(block) if isinstance(block, str) else grid(block) for block in _blocks(table))


def as_csv(table: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Row))
    writer.writerows(map(spreadsheet_cell, dataclasses.astuple(row)) for row in table.rows)
    return text.getvalue().removesuffix("\n")


def as_json(table: Table) -> str:
    return json.dumps([dataclasses.asdict(row) for row in table.rows], indent=2)


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
    "json": as_json,
}
