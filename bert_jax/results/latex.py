"""Tables for a paper: arms down, metrics across. They need only the package booktabs."""

import re
import unicodedata
from collections.abc import Callable

from bert_jax.results import document, wording
from bert_jax.results.scores import FLOOR, is_heldout
from bert_jax.results.table import HIGHER, LOWER, Row, Table

_GREEK = {
    letter: (name.capitalize() if letter.isupper() else name).replace("amda", "ambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower()]
}
_SIGNS = {"×": "times", "±": "pm", "→": "rightarrow", "≤": "leq", "≥": "geq", "≈": "approx", "†": "dagger"}
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{character: "{" + character + "}" for character in "[]*`"},
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"$\\{name}$" for character, name in (_GREEK | _SIGNS).items()},
}
# What pdfLaTeX sets without a package: these, and Latin letters with any accent but the ogonek.
_PLAIN = "ßæÆøØœŒłŁ–—‘’“”…°"
_OGONEK = "\u0328"
# In characters of \footnotesize, for the 345 pt lines of the class article.
_LINE, _LONGEST_NAME, _GAP = 84, 26, 2

Cell = tuple[str, int]  # LaTeX, and its width in characters


def escape(text: str) -> str:
    def character(one: str) -> str:
        parts = unicodedata.normalize("NFD", one)
        if one in _ESCAPES:
            return _ESCAPES[one]
        if one in _PLAIN or (one < "ƀ" and parts[0].isascii() and one.isprintable() and _OGONEK not in parts):
            return one
        # XeLaTeX and LuaLaTeX take any character, and pdfLaTeX would stop.
        code = rf"(U+{ord(one):04X})\allowbreak"
        return rf"\ifdefined\Umathcode {one * one.isprintable()}\else{code}\fi{{}}"

    text = re.sub(r'"([^"]*)"', r"“\1”", unicodedata.normalize("NFC", " ".join(text.split())))
    return re.sub("-(?=-)", "-{}", "".join(map(character, text)))


def as_latex(table: Table) -> str:
    title = " ".join(wording.titles(table))
    spread = " ± standard deviation over pretraining seeds" * any(row.n > 1 for row in table.rows)
    centre = "Median over all runs" if table.median else f"Mean{spread}"
    marked = any(row.reading in (HIGHER, LOWER) for rows in table.downstream.values() for row in rows)
    star = (
        f" A star marks a difference from {table.baseline} at 5%, after the correction for many tests."
        * marked
    )
    marks = " ".join([star, *wording.checkpoint_notes(table)])
    floats = []
    if downstream := table.downstream:
        cited = "".join(f" {x}" for x in wording.paper_sources(table))
        floats.extend(
            _floats(f"{title} {centre}.{marks}{cited}", _tabulars(table, downstream, _score, counts=True))
        )
    compared = {
        x: mine for x, rows in downstream.items() if (mine := [r for r in rows if r.delta is not None])
    }
    if compared:
        caption = f"Differences from {table.baseline}, with 95% intervals that are not corrected.{marks}"
        floats.extend(_floats(caption, _tabulars(table, compared, _difference, counts=False)))
    for loss, arms in document.loss_groups(table):
        names = {arm.name for arm in arms}
        metrics = [
            *(x for arm in arms for x in arm.pretraining_metrics if is_heldout(x)),
            f"train_{loss}",
            FLOOR,
        ]
        rows = [row for row in table.rows if row.arm in names]
        losses = {x: mine for x in metrics if (mine := [row for row in rows if row.metric == x])}
        caption = (
            f"{title * (not downstream)} Pretraining metrics, comparable only within this table. {centre}."
        )
        floats.extend(_floats(caption, _tabulars(table, losses, _score, counts=True)))
    heading, sentences = wording.findings(table)
    notes = [heading, *sentences] if sentences else []
    notes += document.verdicts(table) + wording.warnings(table) + wording.notes(table)
    remarks = ["\n".join([r"{\footnotesize\sloppy\noindent", *map(escape, notes), r"\par}"])] if notes else []
    return "\n\n".join([r"% Needs \usepackage{booktabs}.", *floats, *remarks])


def _floats(caption: str, tabulars: list[str]) -> list[str]:
    """One for each, as a float can't break across pages."""
    captions = [escape(caption)] + ["The previous table, continued."] * (len(tabulars) - 1)
    size = r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}"
    return [
        "\n".join([r"\begin{table}[htbp]", r"\centering", rf"\caption{{{text}}}", size, body, r"\end{table}"])
        for text, body in zip(captions, tabulars, strict=True)
    ]


def _tabulars(
    table: Table, by_metric: dict[str, list[Row]], cell: Callable[[Table, Row, int], Cell], counts: bool
) -> list[str]:
    """As many as it takes for the columns to fit the line."""
    rows = [row for of_metric in by_metric.values() for row in of_metric]
    arms = [name for name in table.arms if any(row.arm == name for row in rows)]
    seeds = {name: sorted({row.n for row in rows if row.arm == name}) for name in arms}
    names, widths = zip(*map(_name, arms), strict=True)
    start = [["", "arm", *names]]
    if counts:
        start.append(["", "$n$", *("--".join(map(str, sorted({x[0], x[-1]}))) for x in seeds.values())])
    room = _LINE - max(widths) - 4 * counts
    parts: list[list[list[str]]] = []
    left = 0
    for metric, mine in by_metric.items():
        task, _, name = metric.rpartition("/")
        scale = 100 if metric in table.in_points else 1
        name += " (%)" * (scale == 100)
        cells = {row.arm: cell(table, row, scale) for row in mine}
        columns = [[escape(task), escape(name), *(cells[arm][0] if arm in cells else "" for arm in arms)]]
        width = max(len(task), len(name), *(width for _, width in cells.values())) + _GAP
        if counts and (paper := {row.arm: row.paper * scale for row in mine if row.paper is not None}):
            columns.append(["", "paper", *(f"{paper[arm]:.1f}" if arm in paper else "" for arm in arms)])
            width += len("paper") + _GAP
        if width > left:
            parts.append([*start])
            left = room
        parts[-1] += columns
        left -= width
    return [_tabular(columns) for columns in parts]


def _tabular(columns: list[list[str]]) -> str:
    rows = [row for row in zip(*columns, strict=True) if any(row)]
    lines = [" & ".join(row) + r" \\" for row in rows]
    head = 2 if any(column[0] for column in columns) else 1
    opening = rf"\begin{{tabular}}{{@{{}}l{'c' * (len(columns) - 1)}}}"
    body = [r"\toprule", *lines[:head], r"\midrule", *lines[head:], r"\bottomrule"]
    return "\n".join([opening, *body, r"\end{tabular}"])


def _name(name: str) -> Cell:
    width = len(name) + len("(U+0000)") * escape(name).count("Umathcode")
    if width <= _LONGEST_NAME:
        return escape(name), width
    breakable = r"\allowbreak{}".join(map(escape, re.split(r"(?<=[/_+,=])(?=\w)", name)))
    return rf"\parbox[t]{{{_LONGEST_NAME / 2:g}em}}{{\raggedright {breakable}\strut}}", _LONGEST_NAME


def _marks(table: Table, row: Row) -> str:
    """Set without width, so that a column's numbers stay in line."""
    found = table.contrast(row)
    marks = "*" * (row.reading in (HIGHER, LOWER) and row.metric in table.downstream)
    marks += r"\dagger" * bool(found and found.one_checkpoint)
    return rf"\rlap{{$^{{{marks}}}$}}" if marks else ""


def _score(table: Table, row: Row, scale: int) -> Cell:
    if row.mean is None or row.median is None:
        return "--", 1
    style = ".1f" if scale == 100 else ".3f"
    text = format(scale * (row.median if table.median else row.mean), style)
    if row.sd is not None and not table.median and row.metric != FLOOR:
        text += f" ± {scale * row.sd:{style}}"
    return "$" + text.replace("±", r"\pm") + "$" + _marks(table, row), len(text)


def _difference(table: Table, row: Row, scale: int) -> Cell:
    style = "+z.1f" if scale == 100 else "+z.3f"
    delta, *ends = (format(scale * x, style) for x in (row.delta, row.ci_low, row.ci_high) if x is not None)
    interval = f" [${ends[0]}$, ${ends[1]}$]" if ends else ""
    return f"${delta}${interval}{_marks(table, row)}", len(delta + interval.replace("$", ""))
