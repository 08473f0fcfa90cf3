"""A tag for each word, read from its first token: entities, parts of speech, personal data."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bert_jax import metrics
from bert_jax.data.examples import NO_TARGET, Slices, assemble, bounds_of, ranges, special_count
from bert_jax.data.labelled import Columns, TaggedRecord, read_tagged, split_words
from bert_jax.data.labelled.tagged import bio_tags
from bert_jax.errors import UserError, unknown
from bert_jax.models.model import Slots, Transformer
from bert_jax.tasks.base import Features, Prediction, Records, Scores, Task, item_scores, softmax
from bert_jax.tasks.objective import Objective, target_class_loss
from bert_jax.tasks.windows import cover
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)

_MOST_UNKNOWN_SHARE = 0.02  # of the tagged words; more means a wrong column or model, not a rare tag

Spans = tuple[tuple[int, int], ...]


class _Words(NamedTuple):
    spans: list[Spans]  # in each record's text
    has_token: np.ndarray  # bool [words]: which the tokenizer keeps, and so have an output


class Tagging(Task):
    name = "tag"
    classifier = "token"

    @property
    def headline(self) -> str:
        return "f1" if self._tags_entities else "accuracy"

    @property
    def _tags_entities(self) -> bool:
        """Bare names beside O (O, PER, LOC) are entities too, but not marks or single letters."""
        bare = "O" in self.labels and all(len(tag) > 1 for tag in self.labels if tag != "O")
        return bare or metrics.is_entity_scheme(self.labels)

    @staticmethod
    def read(source: str, columns: Columns) -> Records:
        return read_tagged(source, columns)

    @classmethod
    def for_training(cls, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        tags = {tag for record in records for tag in record.tags}
        if len(tags) < 2:
            raise UserError(
                f"{records[0].where}: all words have the same tag. Name the tags' column with --label."
            )
        if metrics.is_entity_scheme(tags):
            tags |= {"O", *(prefix + tag[2:] for tag in tags - {"O"} for prefix in ("B-", "I-"))}
        return cls(tokenizer, tuple(sorted(tags, key=lambda tag: (tag != "O", tag))), settings)

    def objective(self, model: Transformer) -> Objective:
        return Objective(model, target_class_loss)

    def check_labels(self, records: Records) -> None:
        # A published tagger may use another scheme for the same kinds of entity.
        kind = (lambda tag: _prefixed(tag)[2:]) if self._tags_entities else str
        known = set(map(kind, self.labels))
        tagged = [(tag, record.where) for record in records for tag in record.tags if tag != "O"]
        strange = {tag for tag in {tag for tag, _ in tagged} if kind(tag) not in known}
        if found := [(tag, where) for tag, where in tagged if tag in strange]:
            message = f"{found[0][1]}: {unknown('tag', found[0][0], self.labels)}"
            if len(found) > _MOST_UNKNOWN_SHARE * len(tagged):
                raise UserError(message)
            logger.warning(f"{message} Words with tags that the model lacks count as errors: {len(found)}.")

    def encode(self, records: Records, training: bool = False) -> Features:
        for record in records:
            if getattr(record, "pair", None) is not None:
                raise UserError(f"{record.where}: a tagger takes single texts. Give one (--pair none).")
        word_spans = [
            record.spans if isinstance(record, TaggedRecord) else split_words(record.text)
            for record in records
        ]
        words = [
            [record.text[start:end] for start, end in spans]
            for record, spans in zip(records, word_spans, strict=True)
        ]
        # Spaced out, so that raw text is tokenized as files of words are.
        texts = ["".join(" " + word for word in text) for text in words]
        encoded = self.tokenizer.encode(texts, spans=True)
        assert encoded.spans is not None
        lengths = np.diff(encoded.bounds)
        spans = (
            encoded.spans
            + np.repeat(bounds_of(np.array([len(text) for text in texts]))[:-1], lengths)[:, None]
        )
        flat_words = [word for text in words for word in text]
        word_bounds = bounds_of(np.array([len(word) + 1 for word in flat_words], np.int64))
        word_starts = word_bounds[:-1] + 1

        first, has_token = _first_tokens(spans, word_starts, word_bounds[1:])
        tags = np.full(len(encoded.ids), NO_TARGET, np.int32)
        if training:
            self._write_tags(tags, records, flat_words, word_starts, spans)
        else:
            tags[first[has_token]] = 0

        template = self.tokenizer.template
        windows = cover(lengths, self.max_length - special_count(template, False), self.settings)
        text_starts = encoded.bounds[windows.text]
        examples = assemble(template, Slices(encoded.ids, text_starts + windows.start, windows.length))
        targets = np.full(len(examples.tokens), NO_TARGET, np.int32)
        own_places = examples.bounds[:-1] + len(template.prefix) + windows.own_start - windows.start
        targets[ranges(own_places, windows.own_end - windows.own_start)] = tags
        alignment = _Words(word_spans, has_token)
        return Features(replace(examples, targets=targets), windows.text_bounds, alignment=alignment)

    def _write_tags(
        self, tags: np.ndarray, records: Records, words: list[str], starts: np.ndarray, spans: np.ndarray
    ) -> None:
        ids = {tag: index for index, tag in enumerate(self.labels)}
        inner, whole = [], []
        gold = (tag for record in records for tag in record.tags)
        for word, start, tag in zip(words, starts.tolist(), gold, strict=True):
            whole.append((start, start + len(word), ids[tag]))
            if self._continuation(tag) in ids and not word.isalnum():
                # Raw text is split at "U.S."'s dots too, so the model must learn that the entity goes on.
                inner += [
                    (start + a, start + b, ids[self._continuation(tag)]) for a, b in split_words(word)[1:]
                ]
        for pieces in (inner, whole):
            piece_starts, piece_ends, piece_tags = np.array(pieces, np.int64).reshape(-1, 3).T
            first, has_token = _first_tokens(spans, piece_starts, piece_ends)
            tags[first[has_token]] = piece_tags[has_token]

    @staticmethod
    def _continuation(tag: str) -> str:
        return "I-" + tag[2:] if tag.startswith("B-") else tag

    def _decode(self, words: _Words, logits: Slots) -> list[tuple[list[str], np.ndarray]]:
        """Each record's tags and their probabilities. A word that the tokenizer drops is outside."""
        ids = np.full(len(words.has_token), self.labels.index("O") if "O" in self.labels else 0)
        scores = np.zeros(len(words.has_token))
        ids[words.has_token] = logits.targets.argmax(-1)
        scores[words.has_token] = softmax(logits.targets).max(-1)
        names = list(map(_prefixed, self.labels)) if self._tags_entities else self.labels
        cuts = np.cumsum([len(spans) for spans in words.spans])[:-1]
        parts = zip(np.split(ids, cuts), np.split(scores, cuts), strict=True)
        return [([names[index] for index in tags], chances) for tags, chances in parts]

    def predict(self, records: Records, features: Features, logits: Slots, top_k: int) -> list[Prediction]:
        find = metrics.entity_spans if self._tags_entities else _single_words
        decoded, predictions = self._decode(features.alignment, logits), []
        for record, spans, (tags, scores) in zip(records, features.alignment.spans, decoded, strict=True):
            entities = []
            for label, first, last in find(tags):
                start, end = spans[first][0], spans[last - 1][1]
                entity = {"text": record.text[start:end], "label": label, "start": start, "end": end}
                entities.append(entity | {"score": float(scores[first:last].mean())})
            predictions.append({"entities": entities})
        return predictions

    def score(self, records: Records, features: Features, logits: Slots) -> Scores:
        gold = [record.tags for record in records]
        predicted: list[Any] = [tags for tags, _ in self._decode(features.alignment, logits)]
        details = {}
        if self._tags_entities:  # one scheme on both sides, or right entities would have wrong words
            gold, predicted = ([_as_bio(tags) for tags in side] for side in (gold, predicted))
            details = metrics.entity_details(gold, predicted)
        return item_scores(_tag_metrics, gold, predicted, details=details)


def _tag_metrics(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, float]:
    counts = Counter(tag for tags in gold for tag in tags)
    majority = {"majority_accuracy": max(counts.values(), default=0) / max(counts.total(), 1)}
    return metrics.tagging_metrics(gold, predicted) | majority


@functools.lru_cache(maxsize=1024)
def _prefixed(tag: str) -> str:
    """A bare name, such as PER, says that the word is inside an entity."""
    return tag if tag == "O" or metrics.is_entity_scheme([tag]) else f"I-{tag}"


def _as_bio(tags: Sequence[str]) -> tuple[str, ...]:
    return bio_tags(metrics.entity_spans(list(map(_prefixed, tags))), len(tags))


def _single_words(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    return [(tag, word, word + 1) for word, tag in enumerate(tags) if tag != "O"]


def _first_tokens(spans: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of the tokens `spans` [tokens, 2] in each stretch of characters, and whether it has any."""
    # A token of only the space before a word has an empty span at the word's start, and belongs to it.
    reach = np.maximum.accumulate(np.maximum(spans[:, 1], spans[:, 0] + 1))
    first = np.searchsorted(reach, starts, "right")
    has_token = np.append(spans[:, 0], np.iinfo(np.int64).max)[first] < ends
    # A token that covers several stretches belongs to the first.
    has_token[has_token] = np.diff(first[has_token], prepend=-1) > 0
    return first, has_token
