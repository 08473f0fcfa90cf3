"""A scratch copy of the corpus's sentences, so that the raw text is decompressed and split only once.

A line is a sentence. It begins with a space, as in running text, unless it begins a document.
"""

import hashlib
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from bert_jax.data.sentences import split_sentences

Range = tuple[int, int]  # byte offsets of whole lines
DOCUMENT = np.dtype([("hash", "<u8"), ("start", "<i8"), ("end", "<i8")])


class Span(NamedTuple):
    """Whole lines of one source, by their byte offsets."""

    start: int
    end: int
    opens_document: bool  # whatever its first line says


def write_sentences(file: BinaryIO, passages: Iterable[str | None], in_document: bool = False) -> None:
    for passage in passages:
        if passage is None:
            in_document = False
        elif sentences := split_sentences(passage):
            file.write((" " * in_document + "\n ".join(sentences) + "\n").encode())
            in_document = True


def read_spans(path: Path, spans: list[Span]) -> list[bytes]:
    texts = []
    with path.open("rb") as file:
        for start, end, opens_document in spans:
            file.seek(start)
            texts.append(file.read(end - start).removeprefix(b" " * opens_document))
    return texts


class Spool:
    """A finished file of sentences, and where each source ends in it."""

    def __init__(self, path: Path, source_ends: np.ndarray) -> None:
        self.path, self.source_ends, self.size = path, source_ends, path.stat().st_size

    def documents(self) -> Iterator[np.ndarray]:
        """Blocks of `DOCUMENT` records."""
        index = self.path.with_name("documents")
        if not index.exists():
            with (draft := index.with_suffix(".draft")).open("wb") as file:
                file.writelines(self._hashed_documents())
            draft.replace(index)
        with index.open("rb") as records:
            while len(block := np.fromfile(records, DOCUMENT, count=1 << 18)):
                yield block

    def _hashed_documents(self) -> Iterator[bytes]:
        start, position, content = 0, 0, hashlib.sha256()
        with self.path.open("rb") as file:
            while lines := _read_lines(file, 1 << 20):
                # With the next byte, to tell whether the last line ends a document.
                text = np.frombuffer(lines + (file.peek(1)[:1] or b"."), np.uint8)
                line_ends = np.flatnonzero(text[:-1] == ord("\n")) + 1
                done = 0
                for end in line_ends[text[line_ends] != ord(" ")].tolist():
                    content.update(lines[done:end].replace(b"\n", b""))  # a copy may be split differently
                    yield content.digest()[:8] + struct.pack("<qq", start, position + end)
                    start, done, content = position + end, end, hashlib.sha256()
                content.update(lines[done:].replace(b"\n", b""))
                position += len(lines)

    def line_start(self, document: Range, offset: int) -> int:
        """The start of the document's line that holds the byte at `offset`."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return max(text.rfind(b"\n", document[0], max(offset, 0)) + 1, document[0])

    def blocks(self, ranges: Iterable[Range], block_bytes: int, after: int) -> Iterator[list[Span]]:
        """The ranges' text past the offset `after`, in blocks. Each range begins a document."""
        block: list[Span] = []
        room = block_bytes
        with self.path.open("rb") as text:
            for start, end in ranges:
                position = max(start, after)
                while position < end:
                    stop = min(end, int(self.source_ends[self.source_ends.searchsorted(position, "right")]))
                    if position + room < stop:
                        stop = text.seek(position + room - 1) + len(text.readline())
                    block.append(Span(position, stop, position == start))
                    room, position = room - (stop - position), stop
                    if room <= 0:
                        yield block
                        block, room = [], block_bytes
        if block:
            yield block

    def _stretches(self, ranges: Iterable[Range], block_bytes: int) -> Iterator[bytes]:
        block: list[bytes] = []
        size = 0
        with self.path.open("rb") as text:
            for start, end in ranges:
                position = text.seek(start)
                while position < end:
                    lines = _read_lines(text, min(block_bytes, end - position))
                    block.append(lines.removeprefix(b" ") if position == start else lines)
                    position += len(lines)
                    size += len(lines)
                    if size >= block_bytes:
                        yield b"".join(block)
                        block, size = [], 0
        if block:
            yield b"".join(block)

    def sample(self, ranges: list[Range], limit: int) -> Iterator[str]:
        """About `limit` bytes of the ranges' text, in short stretches spread evenly over them."""
        total = sum(end - start for start, end in ranges)
        passed = taken = 0
        for lines in self._stretches(ranges, max(limit // 2048, 1)):
            stretch = lines[:-1].decode()
            if taken * total <= passed * limit:
                taken += len(stretch)
                yield stretch.replace("\n", " ")
            passed += len(stretch)


def _read_lines(file: BinaryIO, at_least: int) -> bytes:
    lines = file.read(at_least)
    return lines if lines.endswith(b"\n") else lines + file.readline()
