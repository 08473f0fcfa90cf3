"""The results table in each format. Names stay text in all of them."""

import csv
import dataclasses
import io
import json
import re
import textwrap
from collections.abc import Callable
from typing import Any

from bert_jax.errors import printable
from bert_jax.results.document import Block, Bullets, Grid, Section, sections
from bert_jax.results.latex import as_latex
from bert_jax.results.table import Row, Table
from bert_jax.studies.layout import aligned

_WIDTH = 110


def as_text(table: Table) -> str:
    def wrapped(text: str, first: str = "", rest: str = "") -> str:
        return textwrap.fill(
            text,
            _WIDTH,
            initial_indent=first,
            subsequent_indent=rest,
            break_on_hyphens=False,
            break_long_words=False,
        )

    def block(one: Block) -> str:
        if isinstance(one, Grid):
            return f"\n{aligned([one.header, *one.rows])}\n"
        if isinstance(one, Bullets):
            return "\n".join(wrapped(x, "- ", "  ") for x in one.items)
        return f"\n{wrapped(one)}"

    parts = [
        "\n".join([title, "-" * len(title), "\n".join(map(block, blocks)).strip("\n")]).strip("\n")
        for title, blocks in sections(table)
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(parts))


def as_html(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bert_jax.results", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.tests |= {"grid": lambda x: isinstance(x, Grid), "bullets": lambda x: isinstance(x, Bullets)}
    return environment.get_template(template).render(**values)


def escape(text: str) -> str:
    """For Markdown."""
    return re.sub(r"([\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[])", r"\\\1", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    return markdown(sections(table), "**{}**")


def markdown(parts: list[Section], heading: str) -> str:
    def paragraph(text: str) -> str:
        """Its first word may be a name that would open a heading or a list."""
        return re.sub(r"^(\d*)(#|[-+.)](?= ))", r"\1\\\2", escape(text))

    def block(one: Block) -> str:
        if isinstance(one, Grid):
            rule = ["--:" if numeric else "---" for numeric in one.numeric]
            return "\n".join(f"| {' | '.join(map(escape, row))} |" for row in [one.header, rule, *one.rows])
        return (
            "\n".join(f"- {paragraph(x)}" for x in one.items) if isinstance(one, Bullets) else paragraph(one)
        )

    texts = [[heading.format(title)] * bool(title) + [*map(block, blocks)] for title, blocks in parts]
    return "\n\n".join(text for part in texts for text in part)


def as_csv(table: Table) -> str:
    from bert_jax.data.labelled.predictions import spreadsheet_cell

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Row))
    for row in table.rows:
        cells = (dataclasses.asdict(row) | {"caveats": " ".join(row.caveats)}).values()
        writer.writerow(spreadsheet_cell(printable(x) if isinstance(x, str) else x) for x in cells)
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
