"""The commands that use a finished model."""

import contextlib
import itertools
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.cli.printing import print_scores
from bert_jax.config.sections import RERANK_DEPTH
from bert_jax.errors import printable

if TYPE_CHECKING:
    from bert_jax.data.labelled import PredictionWriter
    from bert_jax.inference import Model


def open_model(name: str, code: options.Code, precision: options.Precision, **settings: Any) -> "Model":
    from bert_jax.hub.locate import locate

    folder = locate(name)  # a wrong name needn't wait for JAX to import
    from bert_jax.hub.load import read_model
    from bert_jax.inference import Model

    return Model(read_model(folder, name, code or ()), precision or "auto", **settings)


def evaluate(
    task: Annotated[
        str,
        Argument(help="A task of finetune, or similarity, retrieve, pairs or mlm."),
    ],
    model: options.Model,
    data: Annotated[str, Option(help="Labelled data, a BEIR folder, or text for mlm.")],
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    no_answer_threshold: options.Threshold = None,
    rerank: options.Rerank = None,
    rerank_depth: options.RerankDepth = RERANK_DEPTH,
    each_piece: options.EachPiece = False,
    corpus: Annotated[
        str | None, Option(help="For pairs: the text whose word frequencies give the floor.")
    ] = None,
    prompt: options.Prompt = None,
    query_prompt: options.QueryPrompt = None,
    document_prompt: options.DocumentPrompt = None,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Score a model."""
    prompts = {"prompt": prompt, "query_prompt": query_prompt, "document_prompt": document_prompt}
    loaded = open_model(
        model, code, precision, max_length=max_length, no_answer_threshold=no_answer_threshold, **prompts
    )
    reranker = None if rerank is None else open_model(rerank, code, precision)
    from bert_jax.data.labelled import Columns
    from bert_jax.runs.evaluate import evaluate

    columns = Columns(text, pair, label, encoding=encoding)
    scores = evaluate(task, loaded, data, columns, reranker, rerank_depth, each_piece, corpus)
    print_scores(scores._asdict(), as_json)


def predict(
    file: Annotated[str, Argument(help="Plain lines, a table or JSON lines; - reads standard input.")],
    model: options.Model,
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv or .jsonl file: the input's columns and the predictions.")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="Also give the best N classes.")] = 1,
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    no_answer_threshold: options.Threshold = None,
    text: options.Text = None,
    pair: options.Pair = None,
    encoding: options.Encoding = "utf-8",
    overwrite: options.Overwrite = False,
) -> None:
    """Print one JSON line for each input, in order."""
    from bert_jax.data.labelled import Columns, PredictionWriter, read_inputs
    from bert_jax.outputs import writing_output

    writer = None if out is None else PredictionWriter(out)
    with writing_output(writer.path, file, overwrite) if writer else contextlib.nullcontext():
        loaded = open_model(
            model, code, precision, max_length=max_length, no_answer_threshold=no_answer_threshold
        )
        columns = Columns(text, pair, encoding=encoding).trained(loaded.task.settings.get("columns"))
        rows = read_inputs(file, columns, loaded.task.input_shape)
        _answer(loaded, rows, top_k, writer, piped=file == "-")


def _answer(
    loaded: "Model", rows: Iterator[Any], top_k: int, writer: "PredictionWriter | None", piped: bool
) -> None:
    from bert_jax.chunks import as_they_come, by_size
    from bert_jax.tasks.checks import InputCounts

    counts = InputCounts()

    def answered(chunks: Iterable[list[Any]]) -> Iterator[tuple[list[Any], list[Any]]]:
        waiting: deque[list[Any]] = deque()

        def records() -> Iterator[list[Any]]:
            for chunk in chunks:
                waiting.append(chunk)
                yield [record for _, record in chunk]

        for predictions in loaded.predict_chunks(records(), top_k, counts):
            yield waiting.popleft(), predictions

    # Reading ahead on standard input would hold each answer back until the next line.
    streams = ([chunk] for chunk in as_they_come(rows)) if piped else [by_size(rows)]
    with writer or contextlib.nullcontext():
        for chunk, predictions in itertools.chain.from_iterable(map(answered, streams)):
            if writer is None:
                sys.stdout.writelines(json.dumps(prediction) + "\n" for prediction in predictions)
                sys.stdout.flush()
            else:
                for (row, _), prediction in zip(chunk, predictions, strict=True):
                    writer.write(row, prediction)
    counts.report(loaded.max_length)


def fill_mask(
    text: Annotated[str, Argument(help="A text with [MASK] in place of a word.")],
    model: options.Model,
    top_k: Annotated[int, Option(min=1, help="How many tokens to show.")] = 5,
    code: options.Code = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Show the best tokens for a mask."""
    found = open_model(model, code, precision).fill_mask(text, top_k)
    if as_json:
        print(json.dumps(found))
        return
    for guess in found:
        which = f"mask {guess['mask'] + 1}  " if "mask" in guess else ""
        print(f"{which}{guess['score']:.3f}  {printable(guess['token'])}")


def export(
    model: Annotated[str, Argument(help="A study's folder, a run's, or any other model.")],
    out: options.Out,
    arm: options.Arm = None,
    task: Annotated[str | None, Option(help="Of a study: the model that was fine-tuned for it.")] = None,
    seed: options.Seed = None,
    code: options.Code = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a folder that transformers, or sentence-transformers, loads."""
    from bert_jax import api

    api.export(model, out, arm=arm, task=task, seed=seed, code=code or (), overwrite=overwrite)
    print(printable(str(out)))
