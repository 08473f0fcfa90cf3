"""run, list, status and cancel."""

import shlex
import sys
from dataclasses import replace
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
    from bert_jax.data.labelled import Columns
    from bert_jax.results.running import forecast_study, run_in_stages
    from bert_jax.studies import planning
    from bert_jax.studies.launcher import Launcher
    from bert_jax.studies.loading import load_study, with_seed_rule
    from bert_jax.studies.manifest import check_folder
    from bert_jax.studies.public_data import with_local_data
    from bert_jax.studies.slurm_file import read_slurm_file
    from bert_jax.studies.status import run_states

    if more and not corpus:
        raise UserError(f"Unexpected argument {more[0]!r}. To pretrain on it, put --corpus before it.")
    if ((workers or together) and slurm) or not (wait or slurm):
        raise UserError("--workers and --together are for this machine, --no-wait for --slurm. Drop one.")
    whole = with_seed_rule(load_study(name, scale), seeds, max_seeds)
    overrides = options.overrides(assignments, precision)
    overrides |= {"corpus": (*corpus, *(more or ()))} if corpus else {}
    planning.refuse_varied(whole, overrides)
    if seeds and whole.seeds > 1 and not any(map(planning.has_seeds, whole.arms.values())):
        raise UserError("This study pretrains nothing, so it has no --seeds. Use --finetune-seeds.")
    if data_dir is not None:
        whole = with_local_data(whole, data_dir)
    whole = replace(whole, finetune_seeds=finetune_seeds or whole.finetune_seeds)
    study = planning.select(whole, _names(arms), _names(tasks))
    out = out or Path("runs", f"{study.name}-{scale}")
    check_folder(out, study)
    columns = Columns(text=text, encoding=encoding)
    planner = planning.Planner(study, whole, out, overrides, columns, dry_run, reuse)
    command = shlex.join(["bert-jax", *sys.argv[1:]])
    launcher = Launcher(planner, command, workers, read_slurm_file(slurm) if slurm else None, together)
    if dry_run:
        print(printable(forecast_study(launcher)))
        return
    manifest = run_in_stages(launcher, wait) if study.points or study.looks else launcher.launch(wait)
    if not wait:
        status(manifest)
        return
    table([manifest])
    if any(state == "diverged" for _, _, _, state, _ in run_states(manifest, ask_slurm=False)):
        raise UserError(f"some runs diverged. `status {out}` lists them; try a lower train.learning_rate.")


def _names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def list_studies() -> None:
    """Show the bundled studies."""
    from bert_jax.studies.loading import bundled_studies, summary

    print(aligned([[name, summary(path)] for name, path in bundled_studies().items()]))


def status(folder: Folder) -> None:
    """Show the state of each run of a study."""
    from bert_jax.studies.status import run_states

    print(aligned([["arm", "seed", "stage", "state", "folder"], *run_states(folder)]))


def cancel(folder: Folder) -> None:
    """Stop a study's Slurm jobs. Each checkpoints first, and `run` carries on from there."""
    from bert_jax.studies.manifest import read_manifest
    from bert_jax.studies.slurm_queue import cancel_jobs

    print(f"Cancelled {cancel_jobs(read_manifest(folder)[1])} job(s).")
