"""Parsing and printing. Commands import what they need when they run, so that --help is quick."""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from bert_jax.cli import doctor, evaluators, models, results, retrieval, studies, training
from bert_jax.errors import Interrupted, UserError, printable
from bert_jax.process import tune_process
from bert_jax.progress import showing
from bert_jax.storage import refuse_url


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Refuses a URL for any path. Reports signals: Typer would turn each into a silent exit with 130."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        for value in options.values():
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Path):
                    refuse_url(each)
        try:
            command(**options)
        except Interrupted as stop:
            print(stop, file=sys.stderr)
            sys.exit(128 + stop.signal)

    return run


app = typer.Typer(
    help="Encoder-only transformers in JAX: ablation studies, fine-tuning and inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(studies.run, studies.list_studies, studies.status, studies.cancel, results.table, results.report),
    *(results.glue_submission, results.clean),
    *(training.prepare, training.pretrain, training.finetune, evaluators.probe, evaluators.score),
    *(models.evaluate, models.predict, models.fill_mask, models.export, retrieval.embed, retrieval.search),
    *(results.archive, doctor.doctor),
):
    app.command(_command.__name__.removesuffix("_studies").replace("_", "-"))(_guarded(_command))


def main() -> None:
    atexit.register(gc.freeze)  # collecting what JAX's import made would delay the exit by half a second
    try:
        tune_process()
        with showing():
            app(prog_name="bert-jax")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        where = f": {os.fsdecode(error.filename)}" if error.filename else ""
        sys.exit(printable(f"Error: {error.strerror}{where}."))
