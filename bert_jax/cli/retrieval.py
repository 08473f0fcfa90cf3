"""embed and search."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bert_jax.cli import options
from bert_jax.cli.models import open_model
from bert_jax.config.sections import RERANK_DEPTH
from bert_jax.errors import UserError, printable

logger = logging.getLogger(__name__)

_CHARACTERS_SHOWN = 200


def embed(
    file: Annotated[str, Argument(help="Plain lines, a table or JSON lines; - reads standard input.")],
    model: options.Model,
    out: Annotated[Path, Option(help="The .npy file to write.")],
    prompt: options.Prompt = None,
    prompt_name: Annotated[str | None, Option(help="One of the model's prompts, such as query.")] = None,
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
    overwrite: options.Overwrite = False,
) -> None:
    """Write one vector for each input, in order."""
    from bert_jax.data.labelled import Columns
    from bert_jax.data.labelled.passages import read_single_texts
    from bert_jax.data.vectors import write_vectors
    from bert_jax.outputs import refuse_inside, writing_output

    out = out.expanduser()
    refuse_inside([file], out)  # the graver mistake of the two
    if out.resolve().suffix.lower() != ".npy" or out.is_dir():
        raise UserError(f"--out {out} must name a .npy file.")
    with writing_output(out, file, overwrite):
        embedder = open_model(model, code, precision, max_length=max_length).embedder
        texts = (found for _, found in read_single_texts(file, Columns(text, encoding=encoding)))
        rows = write_vectors(out, embedder.blocks(texts, embedder.prompt(prompt, prompt_name)), embedder.size)
    logger.info(f"Wrote {rows:,} vectors of size {embedder.size} to {out}.")


def search(
    model: options.Model,
    corpus: Annotated[str, Option(help="Plain lines, a table, JSON lines or a BEIR folder.")],
    query: Annotated[list[str] | None, Option(help="What to look for. Repeatable.")] = None,
    queries: Annotated[str | None, Option(help="A file of queries; - reads standard input.")] = None,
    query_text: Annotated[str | None, Option(metavar="COL", help="The column of the queries.")] = None,
    top_k: Annotated[int, Option(min=1, help="How many passages to show.")] = 10,
    rerank: options.Rerank = None,
    rerank_depth: options.RerankDepth = RERANK_DEPTH,
    query_prompt: options.QueryPrompt = None,
    document_prompt: options.DocumentPrompt = None,
    code: options.Code = None,
    precision: options.Precision = None,
    max_length: options.MaxLength = None,
    text: options.Text = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Find the best passages for each query."""
    from bert_jax.data.labelled import Columns
    from bert_jax.data.labelled.beir import corpus_of
    from bert_jax.data.labelled.passages import Passages

    if (query is None) == (queries is None):
        raise UserError("Give either --query TEXT or --queries FILE.")
    if corpus == "-":
        raise UserError("The corpus can't be standard input. Save it to a file and name that.")
    given = Passages(query or str(queries), Columns(query_text, encoding=encoding), are_queries=True)
    try:
        asked = list(given if queries == "-" else given.checked())
    except UserError as error:  # --text is the corpus's
        raise UserError(str(error).replace("--text", "--query-text")) from None
    prompts = {"query_prompt": query_prompt, "document_prompt": document_prompt}
    embedder = open_model(model, code, precision, max_length=max_length, **prompts).embedder
    reranker = None if rerank is None else open_model(rerank, code, precision).reranker
    from bert_jax.retrieval import search

    passages = corpus_of(corpus, Columns(text, encoding=encoding))
    found = search(embedder, [each.text for each in asked], passages, top_k, reranker, rerank_depth)
    for each, hits in zip(asked, found, strict=True):
        if as_json:
            print(json.dumps({"id": each.id, "query": each.text, "hits": [hit._asdict() for hit in hits]}))
            continue
        if len(asked) > 1:
            print(f"\n{_one_line(each.text)}")
        for rank, hit in enumerate(hits, 1):
            print(f"{rank:>2}  {hit.score:7.3f}  {_one_line(f'[{hit.id}] {hit.text}')}")


def _one_line(text: str) -> str:
    """Without line breaks or anything that a terminal would obey."""
    shown = printable(" ".join(text[:_CHARACTERS_SHOWN].split()))
    return shown + "…" * (len(text) > _CHARACTERS_SHOWN)
