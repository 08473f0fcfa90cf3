"""A scratch copy of the corpus's sentences, so that the raw text is decompressed and split only once.

A line is a sentence. It begins with a space, as in running text, unless it begins a document.
Where whitespace is kept and was not just that, the line goes on with the sentence as it was written.
"""

import hashlib
import itertools
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from bert_jax.chunks import batched
from bert_jax.data.layouts import sentences_of
from bert_jax.data.sentences import Verbatim, as_written
from bert_jax.data.sketches import BINS, sketch, stored
from bert_jax.scripts import well_formed

Range = tuple[int, int]  # byte offsets of whole lines
# The hash and the size leave out any kept whitespace, so they are the same for every tokenizer.
DOCUMENT = np.dtype(
    [("hash", "<u8"), ("start", "<i8"), ("end", "<i8"), ("size", "<i8"), ("sketch", "<u2", BINS)]
)

_AS_WRITTEN, _LINE_BREAK = b"\xff", b"\xfe"  # neither occurs in UTF-8
_WRITTEN_PART = re.compile(_AS_WRITTEN + b".*")
_INDEXED_BYTES = 1 << 17  # at a time: the sketches' arrays fit the processor's cache


class Span(NamedTuple):
    """Whole lines of one source, by their byte offsets."""

    start: int
    end: int
    opens_document: bool  # whatever its first line says


def write_sentences(
    file: BinaryIO, passages: Iterable[str | None], keep_whitespace: bool, in_document: bool = False
) -> None:
    for passage in passages:
        if passage is None:
            in_document = False
        elif sentences := sentences_of(passage):
            lines = (" " * in_document + "\n ".join(sentences) + "\n").encode()
            if keep_whitespace:
                text = passage if isinstance(passage, Verbatim) else " " * in_document + passage.strip()
                if text != " " * in_document + " ".join(sentences):
                    lines = _with_written(lines, as_written(sentences, well_formed(text)))
            file.write(lines)
            in_document = True


def _with_written(lines: bytes, written: list[str]) -> bytes:
    pairs = zip(
        lines.splitlines(), (text.encode().replace(b"\n", _LINE_BREAK) for text in written), strict=True
    )
    return b"".join(line + (_AS_WRITTEN + text) * (text != line) + b"\n" for line, text in pairs)


def texts_of(lines: bytes) -> list[str]:
    """What the tokenizer is to see of each line."""
    if _AS_WRITTEN not in lines:
        return lines.decode().split("\n")[:-1]
    written = (line.rpartition(_AS_WRITTEN)[2] for line in lines.split(b"\n")[:-1])
    return [line.replace(_LINE_BREAK, b"\n").decode() for line in written]


def document_lines(lines: bytes) -> np.ndarray:
    """bool [lines]: which begin a document."""
    text = np.frombuffer(b"\n" + lines, np.uint8)
    return text[np.flatnonzero(text[:-1] == ord("\n")) + 1] != ord(" ")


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
                file.writelines(block.tobytes() for block in self._indexed())
            draft.replace(index)
        with index.open("rb") as records:
            while len(block := np.fromfile(records, DOCUMENT, count=1 << 14)):
                yield block

    def _indexed(self) -> Iterator[np.ndarray]:
        start, position, size, content, carried = 0, 0, 0, hashlib.sha256(), sketch([b""])[0]
        with self.path.open("rb") as file:
            while lines := _read_lines(file, _INDEXED_BYTES):
                # A sketch misses what spans a cut, which only a long document can bear.
                while file.peek(1)[:1] == b" " and len(lines) < _INDEXED_BYTES * 1.1:
                    lines += file.readline()
                # With the next byte, to tell whether the last line ends a document.
                text = np.frombuffer(lines + (file.peek(1)[:1] or b"."), np.uint8)
                line_ends = np.flatnonzero(text[:-1] == ord("\n")) + 1
                ends = line_ends[text[line_ends] != ord(" ")].tolist()
                parts = [lines[begin:end] for begin, end in itertools.pairwise([0, *ends, len(lines)])]
                if _AS_WRITTEN in lines:
                    parts = [_WRITTEN_PART.sub(b"", part) for part in parts]
                sketches = sketch(parts)
                sketches[0] = np.minimum(sketches[0], carried)
                block, carried = np.empty(len(ends), DOCUMENT), sketches[-1]
                found = []
                for part, end in itertools.zip_longest(parts, ends):
                    content.update(part.replace(b"\n", b""))  # a copy may be split differently
                    size += len(part)
                    if end is not None:
                        found.append(
                            (int.from_bytes(content.digest()[:8], "little"), start, position + end, size)
                        )
                        start, size, content = position + end, 0, hashlib.sha256()
                block[["hash", "start", "end", "size"]], block["sketch"] = found, stored(sketches[:-1])
                position += len(lines)
                yield block

    def plain_lines(self, ranges: Iterable[Range]) -> bytes:
        """The ranges' lines without any kept whitespace. Each range begins a document."""
        return _WRITTEN_PART.sub(b"", b"".join(read_spans(self.path, [Span(*x, True) for x in ranges])))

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

    def _stretches(self, ranges: Iterable[Range], block_bytes: int) -> Iterator[tuple[bytes, bool]]:
        """Whole lines, and whether they begin a range."""
        with self.path.open("rb") as text:
            for start, end in ranges:
                text.seek(start)
                while (position := text.tell()) < end:
                    lines = _read_lines(text, min(block_bytes, end - position))
                    yield lines, position == start

    def sample(self, ranges: list[Range], limit: int) -> Iterator[str]:
        """About `limit` bytes of the ranges' text, in short stretches spread evenly over them."""
        total = sum(end - start for start, end in ranges)
        passed, taken, size = 0, 0, max(limit // 2048, 1)
        for block in batched(self._stretches(ranges, size), size, size=lambda stretch: len(stretch[0])):
            lines = b"".join(text.removeprefix(b" " * opens) for text, opens in block)
            length = len(lines.decode(errors="ignore")) - 1
            if taken * total <= passed * limit:
                taken += length
                yield _running_text(lines)
            passed += length

    def excerpts(self, count: int, size: int) -> list[str]:
        """Up to `count` short texts from all over the spool, without reading the rest."""
        with self.path.open("rb") as file:
            step = max(self.size // count, size)
            cuts = ((file.seek(start), file.read(size))[1] for start in range(0, self.size, step))
            return [
                cut.replace(_AS_WRITTEN, b" ").replace(_LINE_BREAK, b" ").decode(errors="ignore")
                for cut in cuts
            ]


def _running_text(lines: bytes) -> str:
    if _AS_WRITTEN not in lines:
        return lines.replace(b"\n ", b" ").replace(b"\n", b" ").decode()
    return "".join(
        " " * opens + text
        for opens, text in zip(document_lines(lines).tolist(), texts_of(lines), strict=True)
    )


def _read_lines(file: BinaryIO, at_least: int) -> bytes:
    lines = file.read(at_least)
    return lines if lines.endswith(b"\n") else lines + file.readline()
