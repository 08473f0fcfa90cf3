"""Results for Python callers."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from bert_jax.errors import unknown
from bert_jax.results.document import sections
from bert_jax.results.render import FORMATS, as_html
from bert_jax.results.runs import run_records
from bert_jax.results.table import Row, Table, build_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

AnyPath = str | os.PathLike[str]


class Results:
    """A results table. It prints as text, and shows with formatted tables in a notebook."""

    def __init__(self, table: Table) -> None:
        self._table = table

    @property
    def rows(self) -> list[Row]:
        return self._table.rows

    def format(self, style: str = "text") -> str:
        """As text, markdown, latex, csv or json."""
        if style not in FORMATS:
            raise unknown("format", style, FORMATS)
        return FORMATS[style](self._table)

    def to_dataframe(self) -> "pandas.DataFrame":
        import pandas

        fields = dataclasses.fields(Row)
        frame = pandas.DataFrame(map(dataclasses.astuple, self.rows), columns=[x.name for x in fields])
        return frame.astype({x.name: float for x in fields if x.type == float | None})

    def runs(self) -> "pandas.DataFrame":
        """A row for each run: its `arm`, `seed` and `path`, the settings that vary, and its metrics.

        `seed` is the pretraining seed, and `repeat` counts the fine-tuning seeds from 0. `stage` is
        "pretrain" or a task's name, and `state` is what `status` shows. `snapshot` is the step of the
        snapshot that the run scores, if any, and `tokens` what its model was pretrained on. `chosen` says
        whether its scores count: a grid point that lost has False. Fine-tuning settings start with
        `finetune.`, and metrics are fractions. A run that arms share has a row for each.
        """
        import pandas

        return pandas.DataFrame(run_records(self._table)).astype({"snapshot": float, "tokens": float})

    def figures(self) -> "dict[str, Figure]":
        """The report's plots by name: "differences", "snapshots" and "curves", where it has them."""
        from bert_jax.results import plots

        with plots.style():
            return {x.name: x.figure for some in plots.by_section(self._table).values() for x in some}

    def report(self, out: AnyPath, figures: AnyPath | None = None, *, overwrite: bool = False) -> list[Path]:
        """Writes the HTML page, and its plots into the folder `figures`. Returns the files."""
        from bert_jax.results.report import write_report

        return write_report(self._table, Path(out), None if figures is None else Path(figures), overwrite)

    def __repr__(self) -> str:
        return self.format()

    def _repr_html_(self) -> str:
        # A notebook would take the text between two dollar signs for a formula.
        content = as_html("sections.html", sections=sections(self._table), images={})
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'

    def _repr_markdown_(self) -> str:
        return self.format("markdown")


def table(
    paths: AnyPath | Iterable[AnyPath],
    baseline: str | None = None,
    median: bool = False,
    timing: bool = False,
) -> Results:
    """The results in the folders of studies or single runs, against the `baseline` arm or else the first."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return Results(build_table([Path(path).expanduser() for path in paths], baseline, median, timing))
