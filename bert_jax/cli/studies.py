"""run, list, status and table."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.errors import UserError, unknown
from bert_jax.studies.layout import aligned


def run(
    name: Annotated[
        str, Argument(metavar="STUDY", help="A bundled study (see list) or the path of your own.")
    ],
    more: options.MorePaths = None,
    scale: Annotated[str, Option(help="demo, small or paper.")] = "demo",
    seeds: Annotated[int | None, Option(min=1, help="Pretraining seeds for each arm.")] = None,
    finetune_seeds: Annotated[
        int | None, Option(min=1, max=1000, help="For each pretrained model and task.")
    ] = None,
    arms: Annotated[str | None, Option(metavar="A,B", help="Run only these arms.")] = None,
    out: Annotated[Path | None, Option(help="By default runs/<study>-<scale>.")] = None,
    data_dir: Annotated[Path | None, Option(help="Local copies of the study's hub data sets.")] = None,
    corpus: Annotated[list[str] | None, Option(help="Pretrain on your own text.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything, and train nothing.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Runs at once on a CPU, one core each.")] = None,
    assignments: options.Set = None,
    precision: options.Precision = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Run every arm and seed of a study that is not finished, then print its table."""
    from bert_jax.data.labelled import Columns
    from bert_jax.studies import executor, manifest, planning
    from bert_jax.studies.definition import load_study
    from bert_jax.studies.scales import with_local_data

    if more and not corpus:
        raise UserError(f"Unexpected argument {more[0]!r}. To pretrain on it, put --corpus before it.")
    study, overrides = load_study(name, scale), options.overrides(assignments, precision)
    planning.refuse_varied(study, overrides)
    if data_dir is not None:
        study = with_local_data(study, data_dir, corpus=not corpus)
    study = replace(
        study,
        seeds=seeds or study.seeds,
        finetune_seeds=finetune_seeds or study.finetune_seeds,
        corpus=(*corpus, *(more or ())) if corpus else study.corpus,
    )
    if arms is not None:
        study = planning.select_arms(study, [arm.strip() for arm in arms.split(",")])
    out = out or Path("runs", f"{study.name}-{scale}")
    manifest.check_folder(out, study)
    cells = planning.plan_study(study, overrides, Columns(text=text, encoding=encoding), out)

    runs = executor.pending(cells)
    sizes = executor.rehearse(study, cells, download=not dry_run) if runs or dry_run else []
    if dry_run:
        if sizes:
            print(aligned([["arm", "steps", "tokens", "epochs"], *sizes]))
        print(f"{study.seeds} seeds; {len(runs)} runs to do in {out}.")
        return
    mine = manifest.write_manifest(out, study, cells)
    executor.run_all(runs, cells, workers)
    table([mine])
    if any(state == "diverged" for _, _, _, state, _ in manifest.run_states(mine)):
        sys.exit(f"Error: some runs diverged. `status {out}` lists them; try a lower train.learning_rate.")


def list_studies() -> None:
    """Show the bundled studies."""
    from bert_jax.studies.definition import bundled_studies, summary

    print(aligned([[name, summary(path)] for name, path in bundled_studies().items()]))


def status(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Show the state of each run of a study."""
    from bert_jax.studies.manifest import run_states

    print(aligned([["arm", "seed", "stage", "state", "folder"], *run_states(folder)]))


def table(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Of studies or single runs.")],
    baseline: Annotated[str | None, Option(metavar="ARM", help="By default the first arm.")] = None,
    style: Annotated[str, Option("--format", help="text, markdown, latex, csv or json.")] = "text",
) -> None:
    """Print a results table."""
    from bert_jax.results.render import FORMATS
    from bert_jax.results.table import build_table

    if style not in FORMATS:
        raise unknown("format", style, FORMATS)
    print(FORMATS[style](build_table(folders, baseline)))


COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "list": list_studies,
    "status": status,
    "table": table,
}
