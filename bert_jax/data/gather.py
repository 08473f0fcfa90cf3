"""Splits every source into sentences, on all cores, and carries on where a killed process left off.

A hub data set, or a file that is over a quarter of the input, is read by one process and split by all.
After an interruption, its finished text is read again but not split again.
"""

import contextlib
import functools
import logging
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_jax.data.disk import Journal
from bert_jax.data.documents import Reading, Source, read_source
from bert_jax.data.layouts import END
from bert_jax.data.sources import text_size
from bert_jax.data.spool import Spool, write_sentences
from bert_jax.data.workers import in_processes

logger = logging.getLogger(__name__)

BATCH_BYTES = 1_000_000  # of text, for one worker at a time
PARALLEL_BATCHES = 12  # fewer are read before the workers would have paid for their start
_MOST_WORKERS = 16
_LOG_EVERY = 500_000_000  # bytes


class _Job(NamedTuple):
    """Whole files for a worker to read, or a stretch of one source that this process has read."""

    files: list[Source]
    passages: list[str | None]
    in_document: bool  # whether the passages go on with one
    reached: dict[str, int]  # after this job: the finished sources, and the next one's finished passages


class _Part(NamedTuple):
    path: Path
    source_ends: list[int]
    layouts: list[tuple[str, Source]]
    reached: dict[str, int]


def gather(folder: Path, sources: list[Source], reading: Reading) -> Spool:
    """The sources' sentences in order, whatever the number of cores. Logs each layout at its first file."""
    text, ends, parts = folder / "sentences", folder / "source-ends", folder / "parts"
    journal = Journal(folder / "read.json", [text, ends], {"sources": 0, "passages": 0})
    if journal.sizes[0]:
        logger.info("Carrying on after the %s MB of text already read.", f"{journal.sizes[0] / 1e6:,.1f}")
    shutil.rmtree(parts, ignore_errors=True)
    parts.mkdir(exist_ok=True)

    reader = _Reader(sources, reading)
    work = functools.partial(_split, parts, reading)
    workers = _MOST_WORKERS if sum(reader.sizes) >= PARALLEL_BATCHES * BATCH_BYTES else 1
    with contextlib.closing(in_processes(work, reader.jobs(**journal.state), workers)) as finished:
        for part in finished:
            for layout, source in part.layouts:
                reader.report(layout, source)
            before = journal.sizes[0]
            with part.path.open("rb") as file:
                blocks = iter(functools.partial(file.read, 1 << 20), b"")
                journal.commit(
                    [blocks, [(np.array(part.source_ends, "<i8") + before).tobytes()]], part.reached
                )
            part.path.unlink()
            if before // _LOG_EVERY < journal.sizes[0] // _LOG_EVERY:
                logger.info("Read %.1f GB of text.", journal.sizes[0] / 1e9)
    return Spool(text, np.fromfile(ends, "<i8"))


class _Reader:
    def __init__(self, sources: list[Source], reading: Reading) -> None:
        self.sources, self.reading = sources, reading
        large = PARALLEL_BATCHES * BATCH_BYTES
        self.sizes = [text_size(source) if isinstance(source, Path) else large for source in sources]
        self._layouts: set[str] = set()

    def report(self, layout: str, source: Source) -> None:
        if layout not in self._layouts:
            self._layouts.add(layout)
            logger.info("Reading %s%s as %s.", source, " and files like it" * (len(self.sources) > 1), layout)

    def jobs(self, sources: int, passages: int) -> Iterator[_Job]:
        """Those after so many sources and passages."""
        dominant = max(BATCH_BYTES, sum(self.sizes) / 4)  # one worker would be busy with it alone
        batch: list[Source] = []
        size = 0
        for number, source in enumerate(self.sources[sources:], sources):
            shared_out = self.sizes[number] > dominant or not isinstance(source, Path)
            if batch and (shared_out or size >= BATCH_BYTES):
                yield _Job(batch, [], False, {"sources": number, "passages": 0})
                batch, size = [], 0
            if shared_out:
                yield from self._stretches(number, passages if number == sources else 0)
            else:
                batch.append(source)
                size += self.sizes[number]
        if batch:
            yield _Job(batch, [], False, {"sources": len(self.sources), "passages": 0})

    def _stretches(self, number: int, done: int) -> Iterator[_Job]:
        layout, passages = read_source(self.sources[number], self.reading)
        self.report(layout, self.sources[number])
        stretch: list[str | None] = []
        size, in_document, began_in_document = 0, False, False
        for count, passage in enumerate(passages, 1):
            in_document = passage is not END and (in_document or bool(passage and not passage.isspace()))
            if count > done:
                stretch.append(passage)
                size += len(passage or "") + 1
            if size >= BATCH_BYTES:
                yield _Job([], stretch, began_in_document, {"sources": number, "passages": count})
                stretch, size = [], 0
            if not stretch:
                began_in_document = in_document
        yield _Job([], stretch, began_in_document, {"sources": number + 1, "passages": 0})


def _split(folder: Path, reading: Reading, job: _Job) -> _Part:
    # A name of its own: a killed process's worker may still be writing the same job.
    part = _Part(folder / uuid.uuid4().hex, [], [], job.reached)
    with part.path.open("wb") as file:
        for source in job.files:
            layout, passages = read_source(source, reading)
            write_sentences(file, passages, reading.keep_whitespace)
            part.layouts.append((layout, source))
            part.source_ends.append(file.tell())
        write_sentences(file, job.passages, reading.keep_whitespace, job.in_document)
        if not job.files and not job.reached["passages"]:
            part.source_ends.append(file.tell())
    return part
