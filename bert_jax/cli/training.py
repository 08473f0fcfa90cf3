"""prepare, pretrain and finetune."""

import logging
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.cli.printing import print_scores
from bert_jax.config.sections import Layout, TokenizerConfig

logger = logging.getLogger(__name__)


def prepare(
    paths: Annotated[list[str], Argument(help="Files, folders or globs of raw text.")],
    out: options.Out,
    tokenizer: Annotated[str, Option(help="wordpiece, sentencepiece, bpe, or a model's name.")] = "wordpiece",
    vocab_size: Annotated[int, Option(help="Of a new tokenizer.")] = 30522,
    lowercase: Annotated[
        bool | None, Option("--lowercase/--cased", help="By default only WordPiece lowers.")
    ] = None,
    heldout_fraction: Annotated[float, Option(help="The share of the text to hold out.")] = 0.02,
    layout: Annotated[Layout, Option(help="How plain text files part sentences and documents.")] = "auto",
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Turn raw text into a token corpus."""
    from bert_jax.data.labelled import Columns
    from bert_jax.data.prepare import prepare_corpus
    from bert_jax.runs.pretrain_plan import corpus_request

    config = TokenizerConfig(
        tokenizer, vocab_size, tokenizer.lower() == "wordpiece" if lowercase is None else lowercase
    )
    request = corpus_request(paths, config, heldout_fraction, Columns(text=text, encoding=encoding), layout)
    print(prepare_corpus(request, out).summary())


def pretrain(
    corpus: Annotated[list[str], Option(help="Raw text (files, folders, globs) or a prepared corpus.")],
    model: Annotated[str, Option(help="A preset such as fast-tiny or bert-base, or a model to continue.")],
    out: options.Out,
    more: options.MorePaths = None,
    assignments: options.Set = None,
    code: options.Code = None,
    precision: options.Precision = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
    reuse: options.Reuse = False,
    as_json: options.Json = False,
) -> None:
    """Pretrain one model. Run it again to resume."""
    from bert_jax.data.labelled import Columns
    from bert_jax.runs.execute import execute
    from bert_jax.runs.pretrain_plan import plan_pretraining

    layers, columns = [options.overrides(assignments, precision, code)], Columns(text=text, encoding=encoding)
    plan = plan_pretraining(corpus + (more or []), model, layers, columns)
    print_scores(execute(plan, out, "pretrain", reuse), as_json)


def finetune(
    task: Annotated[str, Argument(help="classify, regress, tag, qa, choice, embed, rerank or glue/<name>.")],
    model: options.Model,
    train: Annotated[str, Option(help="Labelled data to train on.")],
    out: options.Out,
    dev: Annotated[str | None, Option(help="By default a split of the training data.")] = None,
    test: Annotated[str | None, Option(help="Scored once, after the best epoch is chosen on dev.")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Train only a head, on frozen features.")] = False,
    assignments: options.Set = None,
    code: options.Code = None,
    precision: options.Precision = None,
    text: options.Text = None,
    pair: options.Pair = None,
    label: options.Label = None,
    group: options.Group = None,
    encoding: options.Encoding = "utf-8",
    reuse: options.Reuse = False,
    as_json: options.Json = False,
) -> None:
    """Train a model for a task. Run it again to resume."""
    from bert_jax.data.labelled import Columns
    from bert_jax.runs.execute import execute
    from bert_jax.runs.finetune_plan import plan_finetuning

    layers = [{"freeze": freeze}, options.overrides(assignments, precision, code)]
    sources = {"train": train, "dev": dev, "test": test}
    plan = plan_finetuning(task, model, sources, layers, Columns(text, pair, label, group, encoding))
    result = execute(plan, out, task, reuse)
    if as_json:
        logger.info(result["notes"][0])
    print_scores(result, as_json)
