"""Takes a long list of inputs through a model in chunks, encoding one while the device runs another."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from bert_jax.backend.runner import Runner
from bert_jax.chunks import Item, by_size
from bert_jax.data.packing import Slots
from bert_jax.tasks.base import Features, Task
from bert_jax.tasks.checks import InputCounts
from bert_jax.tokenization import Encoded, Tokenizer
from bert_jax.tokenization.wordwise import WordwiseEncoder, splits_as_bert

Chunk = TypeVar("Chunk")
SomeTask = TypeVar("SomeTask", bound=Task)

_FEWEST_BY_WORD = 200  # texts; fewer share too few words
_CHARACTERS = 1_000_000  # the device idles while the first chunk is encoded


def in_chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    for chunk in by_size(items):
        size = math.ceil(len(chunk) / (1 + sum(map(len, map(str, chunk))) // _CHARACTERS))
        yield from (chunk[first : first + size] for first in range(0, len(chunk), size))


def run_chunks(
    task: SomeTask,
    runner: Runner,
    chunks: Iterable[Chunk],
    encode: Callable[[SomeTask, Chunk], Features],
    counts: InputCounts,
) -> Iterator[tuple[Chunk, Features, Slots]]:
    """Each chunk with its features and outputs. It reads one chunk ahead."""
    task = replace(task, tokenizer=RememberingTokenizer(task.tokenizer))
    previous: tuple[Chunk, Features, Callable[[], Slots]] | None = None

    def started() -> Iterator[Any]:
        try:
            for chunk in chunks:
                features = encode(task, chunk)
                counts.add(features, task.tokenizer)
                yield chunk, features, runner.start(features.examples)
        except Exception:
            yield None  # the chunk before a bad one still gets its answers
            raise
        yield None

    for current in started():
        if previous is not None:
            chunk, features, wait = previous
            yield chunk, features, wait()
        previous = current


class RememberingTokenizer(Tokenizer):
    """Gives the same ids, but BERT's tokenizer sees each word once: it is slower than an accelerator."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        vars(self).update(vars(tokenizer))
        self._plain = tokenizer

    def encode(self, texts: Sequence[str], *, needed: int | None = None, **options: Any) -> Encoded:
        if options or len(texts) < _FEWEST_BY_WORD or self._by_word is None:
            return self._plain.encode(texts, needed=needed, **options)
        return self._by_word.encode([self.opening(text, needed) for text in texts])

    @functools.cached_property
    def _by_word(self) -> WordwiseEncoder | None:
        return WordwiseEncoder(self._plain) if splits_as_bert(self._plain) else None
