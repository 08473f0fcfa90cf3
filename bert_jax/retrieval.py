"""A model at work as a bi-encoder or a reranker, and the search that joins the two."""

import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from bert_jax import metrics, progress
from bert_jax.backend import Precision
from bert_jax.backend.runner import Runner
from bert_jax.chunks import by_size
from bert_jax.code.stages import loaded_code
from bert_jax.config.references import reference_code
from bert_jax.data.labelled import Query, TextRecord
from bert_jax.data.labelled.passages import Passages
from bert_jax.data.vectors import Hit, Index, cached_index
from bert_jax.errors import UserError, unknown
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.tasks.base import Features
from bert_jax.tasks.checks import InputCounts
from bert_jax.tasks.embedding import Embedding, as_embedder
from bert_jax.tasks.matching import retrieve
from bert_jax.tasks.reranking import Reranking
from bert_jax.tasks.streams import in_chunks, run_chunks


class Embedder:
    def __init__(self, bundle: Bundle, precision: Precision, settings: dict[str, Any]) -> None:
        if bundle.task == Reranking.name:
            raise UserError("This model is a reranker, and makes no vectors. Give it as --rerank.")
        self.bundle = bundle = as_embedder(bundle)
        self.module = Transformer.on_devices(bundle.spec, bundle.heads, precision)
        self.task = Embedding(bundle.tokenizer, (), bundle.settings | settings)
        self.size = bundle.heads.num_outputs
        self._runner = Runner.lasting(self.module, bundle.params)

    def prompt(self, text: str | None = None, name: str | None = None) -> str:
        """The text if there is one, or else the model's prompt of that name, or its default."""
        if text is not None and name is not None:
            raise UserError("Give a prompt or a prompt's name, not both.")
        if name is None:
            return self.task.prompt() if text is None else text
        own = {role: self.task.prompt(f"{role}_prompt") for role in ("query", "document")}
        if name not in (prompts := self.task.settings.get("prompts", {}) | own):
            raise unknown("prompt", name, prompts)
        return str(prompts[name])

    def blocks(self, texts: Iterable[str], prompt: str, name: str = "Input") -> Iterator[np.ndarray]:
        """The texts' vectors in order, [some texts, size] at a time."""
        counts = InputCounts()

        def encode(task: Embedding, chunk: list[str]) -> Features:
            return task.encode_texts(chunk, [prompt] * len(chunk))

        for chunk, features, (vectors, _) in run_chunks(
            self.task, self._runner, in_chunks(texts), encode, counts
        ):
            yield vectors if len(vectors) == len(chunk) else vectors[features.alignment]
        counts.report(self.task.max_length, name, only_trouble=True)

    def embed(self, texts: Iterable[str], prompt: str, name: str = "Input") -> np.ndarray:
        return np.concatenate([np.empty((0, self.size), np.float32), *self.blocks(texts, prompt, name)])

    def queries(self, texts: Iterable[str]) -> np.ndarray:
        return self.task.comparable(self.embed(texts, self.prompt(name="query"), "Queries"))

    def index(self, corpus: Passages) -> Index:
        task, prompt = self.task, self.prompt(name="document")

        def embed(texts: Iterable[str], count: int) -> Iterator[np.ndarray]:
            done = 0
            progress.report("Embedding the corpus", done, count, "")
            for block in self.blocks(texts, prompt, "Corpus"):
                progress.report("Embedding the corpus", done := done + len(block), count, "")
                yield task.comparable(block)

        settings = [task.max_length, prompt, task.settings.get("similarity", "cosine"), self.module.precision]
        return cached_index(corpus, embed, self.size, [loaded_code("vectors"), *self._content, *settings])

    def with_candidates(self, queries: Sequence[Query], depth: int = 0) -> list[Query]:
        """The queries, each with the best passages of their corpus: `depth`, or as many as metrics read."""
        index, vectors = self.index(queries[0].corpus), self.queries(query.text for query in queries)
        found = retrieve(index, queries, vectors, max(depth, metrics.RETRIEVAL_DEPTH))
        return [replace(query, candidates=hits) for query, hits in zip(queries, found, strict=True)]

    @functools.cached_property
    def _content(self) -> list[Any]:
        bundle, weights = self.bundle, hashlib.sha256()
        for _, weight in sorted(flatten_dict(bundle.params).items()):
            weights.update(np.ascontiguousarray(weight).data)
        code = map(reference_code, bundle.spec.own_pieces.values())
        return [
            asdict(bundle.spec),
            asdict(bundle.heads),
            bundle.tokenizer.digest,
            weights.hexdigest(),
            *code,
        ]


class Reranker:
    """A one-output classifier reranks through a sigmoid, though its `predict` gives the raw number."""

    def __init__(self, bundle: Bundle, precision: Precision, settings: dict[str, Any]) -> None:
        if bundle.task not in (Reranking.name, "regress") or bundle.heads.num_outputs != 1:
            raise UserError(
                "This model gives no single score for a pair, so it can't rerank. "
                "Choose a cross-encoder, or run `finetune rerank` first."
            )
        self._runner = Runner.lasting(
            Transformer.on_devices(bundle.spec, bundle.heads, precision), bundle.params
        )
        length = {"max_length": bundle.spec.max_positions}
        self.task = Reranking(bundle.tokenizer, (), length | bundle.settings | settings)

    def logits(self, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
        """[pairs], for (query, passage)."""
        counts, found = InputCounts(), [np.empty(0, np.float32)]
        chunks = ([TextRecord(*pair) for pair in chunk] for chunk in in_chunks(pairs))
        for _, _, outputs in run_chunks(self.task, self._runner, chunks, Reranking.encode, counts):
            found.append(outputs.examples[:, 0])
        counts.report(self.task.max_length, "Reranking", only_trouble=True)
        return np.concatenate(found)

    def order(self, query: str, passages: Iterable[str]) -> list[tuple[int, float]]:
        """Each passage's index and score, best first."""
        logits = self.logits((query, passage) for passage in passages)
        order = np.argsort(-logits, kind="stable")
        return list(zip(order.tolist(), self.task.activated(logits)[order].tolist(), strict=True))


def search(
    embedder: Embedder,
    queries: Iterable[str],
    corpus: Passages,
    top_k: int,
    reranker: Reranker | None,
    depth: int,
) -> Iterator[list[Hit]]:
    """Each query's `top_k` passages. A reranker chooses them from the best `depth`, or `top_k` if more."""
    index = embedder.index(corpus)
    for chunk in by_size(queries):
        found = index.search(embedder.queries(chunk), max(top_k, depth) if reranker else top_k)
        for query, hits in zip(chunk, found, strict=True):
            if reranker:
                order = reranker.order(query, [hit.text for hit in hits])
                hits = [hits[place]._replace(score=score) for place, score in order[:top_k]]
            yield hits
