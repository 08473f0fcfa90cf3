"""Parsing and printing. Commands import what they need when they run, so that --help is quick."""

import os
import sys

import typer

from bert_jax.cli import models, retrieval, studies, training
from bert_jax.errors import UserError
from bert_jax.process import tune_process
from bert_jax.progress import showing

app = typer.Typer(
    help="Encoder-only transformers in JAX: ablation studies, fine-tuning and inference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name, _command in (studies.COMMANDS | training.COMMANDS | models.COMMANDS | retrieval.COMMANDS).items():
    app.command(_name)(_command)


def main() -> None:
    try:
        tune_process()
        with showing():
            app(prog_name="bert-jax")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        sys.exit(
            f"Error: {error.strerror}" + (f": {os.fsdecode(error.filename)}" if error.filename else "") + "."
        )
