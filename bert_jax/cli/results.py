"""table, report, glue-submission and clean."""

import collections
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.errors import printable
from bert_jax.studies.layout import aligned, megabytes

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


def glue_submission(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="A study, or a run for each task.")],
    out: Annotated[Path, Option(metavar="FILE.zip")],
    arm: options.Arm = None,
    seed: options.Seed = None,
    data: Annotated[str | None, Option(help="GLUE, with its test sets. By default the runs' own.")] = None,
    fill: Annotated[
        bool, Option("--fill", help="Give one answer throughout a task without a model.")
    ] = False,
    code: options.Code = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Predict GLUE's test sets, and write the archive for its leaderboard."""
    from bert_jax import api

    api.glue_submission(
        folders, out, arm=arm, seed=seed, data=data, fill=fill, code=code or (), overwrite=overwrite
    )
    print(printable(str(out)))


def clean(
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="A run's, a study's, or one that holds several.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete it.")] = False,
    all_models: Annotated[
        bool, Option("--all-models", help="Also the fine-tuned models that export would take.")
    ] = False,
    cache: Annotated[bool, Option("--cache", help="Also the cache.")] = False,
) -> None:
    """List the checkpoints and models that no table or later stage needs."""
    from bert_jax import api
    from bert_jax.cache import cache_dir

    found = api.clean(folder, yes=yes, all_models=all_models, cache=cache)
    # The cache's entries are many, and their names say nothing.
    places: dict[tuple[Path, str], int] = collections.defaultdict(int)
    for path, size, kind in found.items:
        places[path if path.name == "model" else path.parent, kind] += size
    if places:
        print(
            aligned([["MB", "what", "where"], *([megabytes(x), y[1], str(y[0])] for y, x in places.items())])
        )
    for path in found.in_use:
        print(printable(f"{path} is in use, so it is left alone."))
    total = f"{megabytes(found.size)} MB"
    print(
        "Nothing can go."
        if not places
        else f"Deleted {total}."
        if yes
        else f"{total} can go. Add --yes to delete it."
    )
    is_cache = folder is None or folder.resolve() == cache_dir().resolve()
    if not (cache or is_cache) and (spare := api.clean(cache=True).size) > 1e6:
        print(f"With --cache, {megabytes(spare)} MB can go from the cache too.")


def archive(
    folder: Annotated[Path, Argument(metavar="DIR", help="Of a study.")],
    out: Annotated[Path, Option(metavar="DIR")],
    overwrite: options.Overwrite = False,
) -> None:
    """Keep a study's results, without its models, in a few text files that table and report read."""
    from bert_jax.results.archive import write_archive

    write_archive(folder, out, overwrite)
    print(printable(str(out)))
