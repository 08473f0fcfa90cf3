"""What bi-encoders and rerankers share: their data, and the scores of rankings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_jax import metrics
from bert_jax.data.labelled import Query, read_matches
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.vectors import Hit, Index
from bert_jax.errors import UserError
from bert_jax.tasks.base import Records, Scores, Task, item_scores

PROMPTS = ("prompt", "query_prompt", "document_prompt")


class Matching(Task):
    """Its records are all queries, or all scored pairs."""

    headline = "spearman"
    read = staticmethod(read_matches)

    def prompt(self, name: str = "prompt") -> str:
        """What precedes a text, for one of `PROMPTS`."""
        return str(self.settings.get(name, ""))

    def headline_on(self, records: Records) -> str:
        return "ndcg@10" if are_queries(records) else self.headline


def are_queries(records: Records) -> bool:
    return isinstance(records[0], Query)


def are_judged(records: Records) -> bool:
    """Whether they are a BEIR folder's."""
    return are_queries(records) and records[0].corpus is not None


def check_learnable(records: Records, remedy: str) -> None:
    source = records[0].where.rpartition(":")[0]
    if are_queries(records) and not any(query.positives for query in records):
        raise UserError(f"No query of {source} has a relevant document to train on. Check the judgements.")
    if not are_queries(records) and len({record.label for record in records}) < 2:
        raise UserError(f"All training pairs of {source} have the same score. {remedy}")


def retrieve(index: Index, queries: Sequence[Query], vectors: np.ndarray, count: int) -> list[list[Hit]]:
    """Each query's best passages, in the order in which they are scored.

    Where queries are themselves in the corpus, under the same id, none finds itself.
    """

    def best(query: Query, hits: list[Hit]) -> list[Hit]:
        others = {
            hit.id: hit
            for hit in hits
            if hit.id != query.id
            or query.grades.get(hit.id, 0) > 0
            or loosely(query.text) not in loosely(hit.text)
        }
        return [others[name] for name in metrics.ranking({x.id: x.score for x in others.values()})[:count]]

    return [best(query, hits) for query, hits in zip(queries, index.search(vectors, count + 1), strict=True)]


def ranking_scores(queries: Sequence[Any], rankings: Iterable[Sequence[str]]) -> Scores:
    by_query = [
        metrics.query_scores(ranked, query.grades) for query, ranked in zip(queries, rankings, strict=True)
    ]
    return item_scores(metrics.retrieval_metrics, np.array(by_query))
