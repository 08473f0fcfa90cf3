"""score and probe. `evaluate pairs` is with the other tasks."""

import json
import sys
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.cli.models import open_model
from bert_jax.cli.printing import print_scores


def score(
    file: Annotated[str, Argument(help="Plain lines, a table or JSON lines; - reads standard input.")],
    model: options.Model,
    each_piece: options.EachPiece = False,
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Print each text's pseudo-log-likelihood, as JSON lines."""
    from bert_jax.chunks import as_they_come, by_size
    from bert_jax.data.labelled import Columns, read_inputs

    loaded = open_model(model, code, precision, max_length=max_length)
    rows = read_inputs(file, Columns(text, "none", encoding=encoding), "text")
    texts = (record.text for _, record in rows)  # type: ignore[union-attr]
    for chunk in (as_they_come if file == "-" else by_size)(texts):
        sys.stdout.writelines(json.dumps(found) + "\n" for found in loaded.score(chunk, each_piece))
        sys.stdout.flush()


def probe(
    task: Annotated[str, Argument(help="classify, regress, tag or glue/<name>.")],
    model: options.Model,
    train: Annotated[str, Option(help="Labelled data to fit the head on.")],
    dev: Annotated[str | None, Option(help="To score. By default a split of the training data.")] = None,
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    group: options.Group = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Score a linear head on a model's frozen features."""
    loaded = open_model(model, code, precision, max_length=max_length)
    from bert_jax.data.labelled import Columns
    from bert_jax.runs.evaluate import probe

    print_scores(probe(task, loaded, train, dev, Columns(text, pair, label, group, encoding)), as_json)
