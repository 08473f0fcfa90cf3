"""run, list, status and cancel."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.cli.results import table
from bert_jax.errors import UserError, printable
from bert_jax.studies.layout import aligned

Folder = Annotated[Path, Argument(metavar="DIR")]


def run(
    name: Annotated[
        str, Argument(metavar="STUDY", help="A bundled study (see list) or the path of your own.")
    ],
    more: options.MorePaths = None,
    scale: Annotated[str, Option(help="demo, small or paper.")] = "demo",
    seeds: Annotated[
        str | None, Option(metavar="N", help="Pretraining seeds for each arm, or auto: until it is clear.")
    ] = None,
    max_seeds: Annotated[int | None, Option(min=2, max=1000, help="The limit for --seeds auto.")] = None,
    finetune_seeds: Annotated[
        int | None, Option(min=1, max=1000, help="For each pretrained model and task.")
    ] = None,
    arms: Annotated[str | None, Option(metavar="A,B", help="Run only these arms.")] = None,
    tasks: Annotated[str | None, Option(metavar="A,B", help="Run only these downstream tasks.")] = None,
    snapshot_tasks: Annotated[
        str | None, Option(metavar="A,B", help="The tasks that score snapshots. By default all.")
    ] = None,
    branch_at: Annotated[
        str | None, Option(metavar="SHARE", help="Arms share the first arm's run up to there, or its decay.")
    ] = None,
    out: Annotated[Path | None, Option(help="By default runs/<study>-<scale>.")] = None,
    data_dir: Annotated[Path | None, Option(help="Local copies of the study's hub data sets.")] = None,
    corpus: Annotated[list[str] | None, Option(help="Pretrain on your own text.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and estimate everything; train nothing.")
    ] = False,
    workers: Annotated[
        int | None, Option(min=1, help="Processes: a core each, or a share of the GPUs.")
    ] = None,
    together: Annotated[
        int | None,
        Option(min=1, max=100, help="The most runs in a worker's step. By default, what fits a GPU."),
    ] = None,
    slurm: Annotated[
        Path | None, Option(metavar="FILE", help="Submit the runs as this TOML file says.")
    ] = None,
    wait: Annotated[bool, Option(help="With --slurm: wait for the jobs, then print the table.")] = True,
    reuse: options.Reuse = False,
    assignments: options.Set = None,
    precision: options.Precision = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Run every arm and seed of a study that is not finished, then print its table."""
    from bert_jax.results.running import forecast_study, run_study
    from bert_jax.studies.loading import load_study
    from bert_jax.studies.manifest import read_manifest, with_earlier_runs
    from bert_jax.studies.request import Request
    from bert_jax.studies.status import entries, state_of

    if more and not corpus:
        raise UserError(f"Unexpected argument {more[0]!r}. To pretrain on it, put --corpus before it.")
    request = Request(
        scale=scale,
        out=out,
        seeds=seeds,
        max_seeds=max_seeds,
        finetune_seeds=finetune_seeds,
        arms=arms,
        tasks=tasks,
        snapshot_tasks=snapshot_tasks,
        branch_at=branch_at,
        data_dir=data_dir,
        corpus=corpus and (*corpus, *(more or ())),
        text=text,
        encoding=encoding,
        settings=options.overrides(assignments, precision),
        workers=workers,
        together=together,
        slurm=slurm,
        wait=wait,
        reuse=reuse,
        dry_run=dry_run,
    )
    launcher = request.launcher(load_study(name, scale), shlex.join(["bert-jax", *sys.argv[1:]]))
    if dry_run:
        print(printable(forecast_study(launcher)))
        return
    manifest = run_study(launcher, wait)
    if not wait:
        status(manifest)
        return
    table([with_earlier_runs(manifest)])
    if any(state_of(entry.path) == "diverged" for entry in entries(*read_manifest(manifest))):
        out = launcher.planner.out
        raise UserError(f"some runs diverged. `status {out}` lists them; try a lower train.learning_rate.")


def list_studies() -> None:
    """Show the bundled studies."""
    from bert_jax.studies.loading import bundled_studies, summary

    print(aligned([[name, summary(path)] for name, path in bundled_studies().items()]))


def status(folder: Folder) -> None:
    """Show each run of a study: its state, its score and the settings that vary."""
    from bert_jax.results.runs import status_rows

    print(aligned(status_rows(folder)))


def cancel(folder: Folder) -> None:
    """Stop a study's Slurm jobs. Each checkpoints first, and `run` carries on from there."""
    from bert_jax.studies.manifest import read_manifest
    from bert_jax.studies.slurm_queue import cancel_jobs

    print(f"Cancelled {cancel_jobs(read_manifest(folder)[1])} job(s).")
