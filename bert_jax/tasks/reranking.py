"""A reranker, or cross-encoder: reads a query with a passage, and scores how well they match."""

import functools
import itertools
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bert_jax import metrics
from bert_jax.config.sections import NEGATIVES, RERANK_DEPTH
from bert_jax.data.examples import bounds_of
from bert_jax.data.labelled import Query, TextRecord
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.packing import Slots
from bert_jax.errors import UserError
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores, sigmoid
from bert_jax.tasks.classification import MultiLabel, encode_texts
from bert_jax.tasks.matching import Matching, are_judged, are_queries, check_learnable, ranking_scores
from bert_jax.tokenization import Tokenizer


class Reranking(Matching):
    """A BEIR folder's queries come with `candidates`, which a bi-encoder has retrieved."""

    name = "rerank"
    num_outputs = 1
    loss = staticmethod(MultiLabel.loss)
    unsaved = ("negatives", "rerank_depth")

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        check_learnable(records, "A reranker needs pairs that don't match, too.")
        return cls(tokenizer, (), settings | {"activation": "sigmoid"})

    def activated(self, logits: np.ndarray) -> np.ndarray:
        """The scores that users see. Ranks come from the logits, since a sigmoid rounds large ones to 1."""
        return logits if self.settings.get("activation") == "identity" else sigmoid(logits)

    def check_labels(self, records: Records) -> None:
        if are_queries(records) and not are_judged(records) and not any(x.negatives for x in records):
            raise UserError(
                f"{records[0].where} has only matching pairs, and a reranker needs others too. "
                "Add a column of labels or of negatives, or give a BEIR folder."
            )

    def headline_on(self, records: Records) -> str:
        if are_judged(records) or _are_lists(pairs := self._pairs(records)):
            return "ndcg@10"
        return "average_precision" if {pair.label for pair in pairs} <= {0, 1} else "spearman"

    def encode(self, records: Records, training: bool = False) -> Features:
        pairs = self._pairs(records, training)
        if pairs[0].pair is None:
            raise UserError(f"{pairs[0].where}: a reranker takes a query and a passage. Give both (--pair).")
        prompt = self.prompt()
        prompted = [replace(pair, text=prompt + pair.text) for pair in pairs] if prompt else pairs
        features = encode_texts(self.tokenizer, self.max_length, prompted)
        if not training:
            return features
        labels = np.array([[pair.label] for pair in pairs], np.float64)
        if labels.min() < 0 or labels.max() > 1:
            labels = (labels - labels.min()) / np.ptp(labels)
        return replace(features, examples=replace(features.examples, labels=labels))

    def _pairs(self, records: Records, training: bool = False) -> Sequence[TextRecord]:
        if not are_queries(records):
            return records
        if are_judged(records) and not training:
            return [TextRecord(query.text, hit.text) for query in records for hit in self._shortlist(query)]
        return [
            TextRecord(query.text, text, label, where=query.where)
            for query in records
            for label, texts in ((1.0, query.positives), (0.0, query.negatives or self.mined(query)))
            for text in texts
        ]

    def _shortlist(self, query: Query) -> Sequence[Any]:
        return query.candidates[: self.settings.get("rerank_depth", RERANK_DEPTH)]

    def mined(self, query: Query) -> list[str]:
        """A fixed sample of the candidates that are not relevant, nor copies of a relevant one."""
        relevant = {loosely(text) for text in (query.text, *query.positives)}
        texts = [hit.text for hit in self._shortlist(query) if loosely(hit.text) not in relevant]
        count = self.settings.get("negatives", NEGATIVES) * len(query.positives)
        return random.Random(query.text).sample(texts, min(count, len(texts)))

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        return [{"score": score} for score in self.activated(logits.examples[:, 0]).tolist()]

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        if are_judged(records):
            return self.score_candidates(records, logits.examples[:, 0])
        pairs = self._pairs(records)
        gold, lists = np.array([pair.label for pair in pairs]), defaultdict(list)
        for index, pair in enumerate(pairs):
            lists[loosely(pair.text)].append(index)
        measure = functools.partial(
            _pair_metrics, gold, logits.examples[:, 0], set(gold) <= {0, 1}, _are_lists(pairs)
        )
        return item_scores(measure, list(lists.values()))

    def score_candidates(self, queries: Sequence[Query], logits: np.ndarray) -> Scores:
        """`logits` are those of all queries' shortlists. The other candidates keep their order, below."""
        bounds = bounds_of(np.array([len(self._shortlist(query)) for query in queries]))
        rankings = []
        for query, scores in zip(queries, np.split(logits, bounds[1:-1]), strict=True):
            ids = [hit.id for hit in query.candidates]
            best = metrics.ranking(dict(zip(ids, scores.tolist(), strict=False)))
            rankings.append(best + ids[len(scores) :])
        return ranking_scores(queries, rankings)

    def metric_names(self, records: Records) -> list[str]:
        if are_judged(records):  # their candidates are not yet known
            return list(self.score(records, None, Slots(np.zeros((0, 1)), None)).metrics)  # type: ignore[arg-type]
        return super().metric_names(records)


def _are_lists(pairs: Sequence[TextRecord]) -> bool:
    """Whether queries have several passages each, to be ranked."""
    return len(pairs) >= 2 * len({loosely(pair.text) for pair in pairs})


def _pair_metrics(
    gold: np.ndarray, logits: np.ndarray, binary: bool, ranked: bool, lists: list[list[int]]
) -> dict[str, float]:
    """`lists` holds each query's indices into the pairs."""
    found = {}
    if ranked:
        # Ties count against the model, since files often list the right passage first.
        orders = ([str(i) for i in sorted(each, key=lambda i: (-logits[i], gold[i]))] for each in lists)
        by_query = [metrics.query_scores(order, {i: gold[int(i)] for i in order}) for order in orders]
        found = metrics.retrieval_metrics(by_query)
        del found["recall@100"]
    chosen = list(itertools.chain(*lists))
    gold, logits = gold[chosen], logits[chosen]
    if binary:
        found["average_precision"] = metrics.average_precision(gold, logits)
        found["accuracy"] = float(((logits > 0) == gold).mean())
    return found | metrics.correlations(gold, logits)
