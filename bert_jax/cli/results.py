"""table and report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.errors import printable

Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Of studies or single runs.")]
Baseline = Annotated[str | None, Option(metavar="ARM", help="By default the first arm.")]
Median = Annotated[bool, Option("--median", help="Add the median over all runs, as the papers report.")]


def table(
    folders: Folders,
    baseline: Baseline = None,
    style: Annotated[str, Option("--format", help="text, markdown, latex, csv or json.")] = "text",
    median: Median = False,
    timing: Annotated[bool, Option("--timing", help="Add each arm's pretraining time and speed.")] = False,
) -> None:
    """Print a results table."""
    from bert_jax.results import api

    print(api.table(folders, baseline, median, timing).format(style))


def report(
    folders: Folders,
    out: Annotated[Path, Option(metavar="FILE.html")],
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the plots as PNG and PDF.")
    ] = None,
    baseline: Baseline = None,
    median: Median = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the table, its plots and its provenance as one HTML page."""
    from bert_jax.results import api

    for path in api.table(folders, baseline, median).report(out, figures, overwrite=overwrite):
        print(printable(str(path)))
