"""A bi-encoder: one vector for each text, near the vectors of the texts that match it."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bert_jax import metrics
from bert_jax.config.sections import TEMPERATURE
from bert_jax.config.spec import EmbeddingSpec, HeadSpec
from bert_jax.data.examples import Examples, assemble, bounds_of
from bert_jax.data.labelled import Query
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.labelled.matches import with_corpus
from bert_jax.data.packing import Slots
from bert_jax.data.vectors import Index, comparable
from bert_jax.errors import UserError
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.tasks import contrastive
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores
from bert_jax.tasks.matching import (
    Matching,
    are_judged,
    are_queries,
    check_learnable,
    ranking_scores,
    retrieve,
)
from bert_jax.tasks.objective import TaskLoss
from bert_jax.tokenization import Tokenizer

_MOST_MATCHES = 16  # of an anchor that its labels list; those in the same step's pairs are always known


def as_embedder(bundle: Bundle, pooling: Any = None, normalize: bool = False) -> Bundle:
    """The model's own way to embed, or for any other model the mean of its last states."""
    spec = bundle.heads.embedding or EmbeddingSpec(normalize=normalize)
    if pooling and (pooling,) != spec.pooling:
        if spec.dense and len(spec.pooling) > 1:
            raise UserError("This model's dense layer reads several poolings. Leave model.pooling unset.")
        spec = replace(spec, pooling=(pooling,))
    length = {"max_length": bundle.settings.get("max_length", bundle.spec.max_positions)}
    return Bundle(
        bundle.spec,
        HeadSpec(embedding=spec, num_outputs=spec.size(bundle.spec.hidden_size)),
        {name: bundle.params[name] for name in ("encoder", "projection") if name in bundle.params},
        bundle.tokenizer,
        Embedding.name,
        settings=length | (bundle.settings if bundle.heads.embedding else {}),
    )


class Embedding(Matching):
    name = "embed"
    num_outputs = 2  # a stand-in, for `metric_names`: the vectors' size is the model's
    unsaved = ("scored", "temperature")

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        check_learnable(records, "If they all match, give --label none.")
        return cls(tokenizer, (), settings | {"similarity": "cosine", "scored": not are_queries(records)})

    def comparable(self, vectors: np.ndarray) -> np.ndarray:
        return comparable(vectors, self.settings.get("similarity", "cosine"))

    def objective(self, model: Transformer) -> TaskLoss:
        loss = contrastive.ScoreOrder if self.settings.get("scored") else contrastive.InBatchNegatives
        return TaskLoss(model, joint_loss=loss(self.settings.get("temperature", TEMPERATURE)))

    def encode_texts(self, texts: Sequence[str], prompts: Sequence[str]) -> Features:
        """An example for each distinct text and prompt. `alignment` [texts] gives each text's example."""
        asked = list(zip(prompts, texts, strict=True))
        numbers = dict(zip(dict.fromkeys(asked), itertools.count()))
        places = np.fromiter(map(numbers.__getitem__, asked), int)
        template = self.tokenizer.template
        whole = self.tokenize([prompt + text for prompt, text in numbers])
        budget = self.budget(pairs=False)
        examples = assemble(template, replace(whole, lengths=np.minimum(whole.lengths, budget)))
        opening = {x: len(template.prefix) + len(self.tokenizer.encode([x]).ids) for x in set(prompts) if x}
        skipped = np.array([opening.get(prompt, 0) for prompt, _ in numbers], np.int32)[:, None]
        truncated = int((whole.lengths > budget)[places].sum())
        return Features(replace(examples, labels=skipped), np.arange(len(texts) + 1), truncated, places)

    def encode(self, records: Records, training: bool = False) -> Features:
        if are_queries(records):
            return self._encode_matches(records) if training else self._encode_search(with_corpus(records))
        texts = [text for record in records for text in (record.text, record.pair) if text is not None]
        if len(texts) not in (len(records), 2 * len(records)):
            raise UserError(f"{records[0].where}: single texts are mixed with pairs. Give one kind.")
        features = self.encode_texts(texts, [self.prompt()] * len(texts))
        if not training:
            return features
        # Only their order counts, and ranks keep it in float32.
        ranks = np.unique([record.label for record in records], return_inverse=True)[1]
        return _for_training(features, ranks.repeat(2)[:, None], np.full(len(records), 2))

    def _encode_search(self, queries: Records) -> Features:
        corpus = list(queries[0].corpus)
        prompts = [self.prompt("query_prompt")] * len(queries)
        prompts += [self.prompt("document_prompt")] * len(corpus)
        features = self.encode_texts([each.text for each in (*queries, *corpus)], prompts)
        return replace(features, alignment=(features.alignment, queries, corpus))

    def _encode_matches(self, queries: Sequence[Query]) -> Features:
        """A record for each of a query's positives: the query, that positive, and the query's negatives."""
        groups = [(query.text, text, *query.negatives) for query in queries for text in query.positives]
        numbers: dict[str, int] = defaultdict(itertools.count(1).__next__)
        numbered = [[numbers[loosely(text)] for text in group] for group in groups]
        matches: dict[int, dict[int, None]] = defaultdict(dict)
        for anchor, positive, *_ in numbered:
            matches[anchor][positive] = matches[positive][anchor] = None
        width = min(max(len(matches[group[0]]) for group in numbered), _MOST_MATCHES)

        counts = np.array([len(group) for group in groups])
        firsts = bounds_of(counts)[:-1]
        known = np.zeros((counts.sum(), 1 + width), np.int32)
        for first, (anchor, positive, *_) in zip(firsts, numbered, strict=True):
            listed = [positive, *itertools.islice(matches[anchor], width)]
            known[first, : len(listed)] = listed
        roles = np.full(counts.sum(), contrastive.NEGATIVE)
        texts = np.fromiter(itertools.chain(*numbered), int)
        roles[firsts], roles[firsts + 1] = contrastive.ANCHOR, contrastive.POSITIVE
        prompts = [
            self.prompt("document_prompt" if at else "query_prompt") for n in counts for at in range(n)
        ]
        features = self.encode_texts(list(itertools.chain(*groups)), prompts)
        labels = np.column_stack([roles, texts, texts[firsts].repeat(counts), known])
        return _for_training(features, labels, counts)

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        if records[0].pair is None:
            return [{"vector": vector} for vector in logits.examples[features.alignment].tolist()]
        return [{"score": score} for score in self._similarities(features, logits).tolist()]

    def _similarities(self, features: Features, logits: Slots) -> np.ndarray:
        vectors = self.comparable(logits.examples)[features.alignment]
        return (vectors[::2] * vectors[1::2]).sum(1)

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        if not are_queries(records):
            gold = np.array([record.label for record in records])
            return item_scores(metrics.correlations, gold, self._similarities(features, logits))
        places, queries, corpus = features.alignment
        asked, stored = np.split(self.comparable(logits.examples)[places], [len(queries)])
        found = retrieve(Index(corpus.__getitem__, stored), queries, asked, metrics.RETRIEVAL_DEPTH)
        return ranking_scores(queries, ([hit.id for hit in hits] for hits in found))

    def metric_names(self, records: Records) -> list[str]:
        if are_judged(records) and type(self).score is Embedding.score:
            return list(metrics.RETRIEVAL_METRICS)  # without tokenizing the corpus
        return super().metric_names(records)


class Similarity(Embedding):
    """Scores a model as it is, on scored pairs."""

    name = "similarity"
    trains = False

    def check_labels(self, records: Records) -> None:
        if are_queries(records):
            raise UserError(
                f"{records[0].where} has no score. Name its column with --label, or use the task retrieve."
            )


class Retrieval(Embedding):
    """Scores a model as it is, on a BEIR folder or on matching pairs."""

    name = "retrieve"
    trains = False

    def check_labels(self, records: Records) -> None:
        if not are_queries(records):
            raise UserError(
                f"{records[0].where} has scored pairs. Give a BEIR folder, or use the task similarity."
            )


def _for_training(features: Features, labels: np.ndarray, counts: np.ndarray) -> Features:
    """An example for each text, with `labels` after the model's own column, in records of `counts` texts."""
    examples: Examples = features.examples.take(features.alignment)
    assert examples.labels is not None
    examples = replace(examples, labels=np.hstack([examples.labels, labels]).astype(np.int32))
    return Features(examples, bounds_of(counts), features.truncated, texts=len(examples))
