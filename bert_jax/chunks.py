"""Groups a stream of inputs into chunks of bounded size."""

import math
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

MOST_ITEMS = 4096
_MOST_CHARACTERS = 4_000_000
_MOST_WAITING = 512


def batched(
    items: Iterable[Item], most_size: int, most_items: float = math.inf, size: Callable[[Any], int] = len
) -> Iterator[list[Item]]:
    """A chunk ends with the item that takes it to either limit."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if len(chunk) >= most_items or total >= most_size:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def by_size(items: Iterable[Item]) -> Iterator[list[Item]]:
    return batched(items, _MOST_CHARACTERS, MOST_ITEMS, lambda item: len(str(item)))


def as_they_come(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Whatever has arrived: a lone line is answered at once, and a flood is batched."""
    waiting: queue.Queue[Any] = queue.Queue(_MOST_WAITING)

    def read() -> None:
        try:
            for item in items:
                waiting.put(item)
            waiting.put(StopIteration())
        except Exception as error:  # raised in the caller's thread, after the items before it
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        arrived = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        end = arrived.pop() if isinstance(arrived[-1], Exception) else None
        yield from by_size(arrived)
        if isinstance(end, StopIteration):
            return
        if end is not None:
            raise end
