"""Scores a finished model on data."""

import functools
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bert_jax.backend.runner import forward
from bert_jax.config.sections import MINER, RERANK_DEPTH, HeldoutConfig, LabelledDataConfig
from bert_jax.data.labelled import Columns
from bert_jax.data.labelled.matches import with_corpus
from bert_jax.data.labelled.pairs import read_pairs
from bert_jax.data.labelled.splits import seen_before
from bert_jax.data.prepare import CorpusRequest, prepare_corpus
from bert_jax.data.scored import heldout_sample
from bert_jax.errors import UserError
from bert_jax.evaluators.heldout import Heldout, masked_lm, next_token
from bert_jax.evaluators.pairs import score_pairs
from bert_jax.inference import Model, load
from bert_jax.retrieval import Embedder, Reranker
from bert_jax.runs.scoring_plan import PAIRS
from bert_jax.tasks.base import Records, Scores
from bert_jax.tasks.catalogue import NamedTask, task_of
from bert_jax.tasks.checks import InputCounts
from bert_jax.tasks.embedding import Embedding, Retrieval
from bert_jax.tasks.matching import are_judged, ranking_scores
from bert_jax.tasks.reranking import Reranking

logger = logging.getLogger(__name__)

_MLM_LENGTH = 128


def evaluate(
    task_name: str,
    model: Model,
    source: str,
    columns: Columns,
    rerank: Model | None = None,
    rerank_depth: int = RERANK_DEPTH,
    each_piece: bool = False,
    corpus: str | None = None,
) -> Scores:
    if rerank is not None and task_name.lower() != Retrieval.name:
        raise UserError(f"--rerank goes with the task retrieve, not {task_name}.")
    if rerank_depth < 1:
        raise UserError(f"rerank_depth must be at least 1, not {rerank_depth}.")
    if task_name.lower() == PAIRS:
        return _evaluate_pairs(model, source, columns, each_piece, corpus)
    if each_piece or corpus:
        raise UserError(f"--each-piece and --corpus go with the task pairs, not {task_name}.")
    if task_name.lower() == "mlm":
        return Scores(_evaluate_mlm(model, source, columns), {})
    named = NamedTask.find(task_name)
    embeds, reranks = issubclass(named.kind, Embedding), issubclass(named.kind, Reranking)
    bundle = model.embedder.bundle if embeds else named.aligned(model.bundle)
    module = model.embedder.module if embeds else model.module
    task = task_of(bundle, model.settings, named.kind)
    if task.name == bundle.task:
        columns = columns.trained(bundle.settings.get("columns"))
    context = task.settings.get("context")
    records = named.read(source, "test" if embeds or reranks else "dev", columns, alone=True, context=context)
    task.check_labels(records)

    # A user's own `score` needs all the vectors at once. Ours reads them from the cache.
    if named.kind.score is Embedding.score and (are_judged(records) or rerank is not None):
        reranker = None if rerank is None else rerank.reranker
        scores = _retrieve(model.embedder, reranker, with_corpus(records), rerank_depth)
    elif reranks and are_judged(records):
        logger.info(f"Reranking what {MINER} finds. To choose, use `evaluate retrieve` with --rerank.")
        scores = _retrieve(load(MINER, module.precision).embedder, model.reranker, records, rerank_depth)
    else:
        features, counts = task.encode(records), InputCounts()
        counts.add(features, task.tokenizer)
        counts.report(task.max_length)
        outputs = task.outputs_to_score(partial(forward, module, bundle.params), features.examples)
        scores = task.score(records, features, outputs)
    known = (x for each in (model, rerank) if each for x in seen_before(records, each.bundle.seen, "scored"))
    caveats = (*scores.caveats, *dict.fromkeys(known))
    return scores._replace(metrics={"examples": len(records)} | scores.metrics, caveats=caveats)


def probe(task_name: str, model: Model, train: str, dev: str | None, columns: Columns) -> dict[str, Any]:
    """The metrics, details, notes and caveats of a linear head on the model's frozen features."""
    from bert_jax.runs.scoring import default_length, prepare_probe

    bundle, sources = model.bundle, {"train": train} | ({} if dev is None else {"dev": dev})
    if task_name.lower().startswith("glue/") and Path(train).is_dir():
        sources.setdefault("dev", train)
    data = LabelledDataConfig(model.settings.get("max_length", default_length(bundle.spec)))
    task = prepare_probe(task_name, sources, columns, bundle.tokenizer, data, bundle.seen)
    return task.result(bundle, model.module)


def _evaluate_pairs(
    model: Model, source: str, columns: Columns, each_piece: bool, corpus: str | None
) -> Scores:
    scorer, pairs, counts = model.scorer, read_pairs(source, columns), model.bundle.token_counts
    if corpus is not None:
        counts = prepare_corpus(CorpusRequest((corpus,), model.tokenizer, heldout_fraction=None)).token_counts
    scores = score_pairs(scorer, pairs, counts, each_piece)
    return scores._replace(metrics={"examples": len(pairs)} | scores.metrics)


def _retrieve(embedder: Embedder, reranker: Reranker | None, queries: Records, depth: int) -> Scores:
    queries = embedder.with_candidates(queries, depth)
    first = ranking_scores(queries, ([hit.id for hit in query.candidates] for query in queries))
    if reranker is None:
        return first
    logits = reranker.logits((query.text, hit.text) for query in queries for hit in query.candidates[:depth])
    scores = replace(reranker.task, settings={"rerank_depth": depth}).score_candidates(queries, logits)
    return scores._replace(metrics=scores.metrics | {"retriever_ndcg@10": first.metrics["ndcg@10"]})


def _evaluate_mlm(model: Model, source: str, columns: Columns) -> dict[str, float]:
    """On a prepared corpus's held-out part, or on raw text as a whole; either way on a bounded sample.

    `unigram_loss` takes its frequencies from the corpus's training part, or from the raw text itself.
    """
    if not model.bundle.heads.mlm:
        raise UserError("This model has no masked-language-model head. Choose a pretrained model that has.")
    request = CorpusRequest(
        (source,), model.tokenizer, heldout_fraction=None, encoding=columns.encoding, text_column=columns.text
    )
    corpus = prepare_corpus(request)
    part = corpus.heldout if corpus.heldout.num_tokens else corpus.train
    length = model.settings.get("max_length", min(_MLM_LENGTH, model.max_length))
    sample = functools.partial(
        heldout_sample, [part], corpus.tokenizer.template, length, HeldoutConfig().max_tokens
    )
    heldout = Heldout(model.module, model.params, corpus.tokenizer, corpus.token_counts, sample)
    return {"examples": 0} | (next_token if model.bundle.task == "next-token" else masked_lm)(heldout)
