"""Tokenizes a spool into the files that `Corpus.open` reads, on several cores and from any interruption."""

import contextlib
import functools
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_jax import storage
from bert_jax.code.stages import loaded_code
from bert_jax.data import corpus
from bert_jax.data.disk import Journal
from bert_jax.data.spool import Range, Span, Spool, document_lines, read_spans, texts_of
from bert_jax.data.workers import in_processes
from bert_jax.errors import UserError
from bert_jax.tokenization import Encoded, Tokenizer
from bert_jax.tokenization.wordwise import WordwiseEncoder

logger = logging.getLogger(__name__)

BLOCK = 1_000_000  # bytes of text tokenized at a time
PARALLEL_BLOCKS = 64  # each worker has to look up the common words anew
_MOST_WORKERS = 6  # each remembers about 150 MB of words
_LOG_EVERY = 100_000_000  # tokens


class _Block(NamedTuple):
    """Starts are token offsets within the block."""

    spans: list[Span]
    tokens: np.ndarray
    sentence_starts: np.ndarray
    document_starts: np.ndarray
    span_starts: np.ndarray


class SentenceEncoder:
    """Tokenizes a document's sentences as parts of its running text, in which "[MASK]" is just text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        inner = tokenizer.without_prefix_space() if tokenizer.is_byte_level else tokenizer
        self._adds_space = tokenizer.encode(["a"]).ids.tolist() != inner.encode(["a"]).ids.tolist()
        self._words = WordwiseEncoder(inner, parse_special=False)

    def encode(self, sentences: list[str], first: np.ndarray) -> Encoded:
        """`first` [sentences] says which begin a document."""
        if self._adds_space:
            sentences = sentences.copy()
            for number in np.flatnonzero(first).tolist():
                sentences[number] = " " + sentences[number].removeprefix(" ")
        return self._words.encode(sentences)


def write_corpus(
    folder: Path, identity: str, tokenizer: Tokenizer, spool: Spool, train: list[Range], heldout: list[Range]
) -> None:
    """Notes of its progress go beside the spool."""
    dtype = "<u2" if tokenizer.vocab_size <= 1 << 16 else "<u4"
    encoder = SentenceEncoder(tokenizer)
    kept = _write_part(folder, "train", spool, train, encoder, dtype)
    held = _write_part(folder, "heldout", spool, heldout, encoder, dtype)
    if not kept["tokens"] or (heldout and not held["tokens"]):
        raise UserError("The corpus has too little visible text to hold some out. Add text.")
    counts = np.zeros(tokenizer.vocab_size, corpus.OFFSET)
    with corpus.part_files(folder, "train")[0].open("rb") as file:
        while len(tokens := np.fromfile(file, dtype, count=1 << 20)):
            counts += np.bincount(tokens, minlength=len(counts))
    (folder / corpus.TOKEN_COUNTS).write_bytes(counts.tobytes())
    (folder / corpus.HELDOUT_TEXT).write_bytes(spool.plain_lines(heldout))
    tokenizer.save(folder)
    manifest = {
        "format_version": corpus.FORMAT_VERSION,
        "identity": identity,
        "code": loaded_code("corpus"),
        "vocab_size": tokenizer.vocab_size,
        "token_dtype": dtype,
        "checksums": corpus.checksums(folder),
    }
    storage.write_json(folder / corpus.MANIFEST, manifest | {"train": kept, "heldout": held})


def _write_part(
    folder: Path, name: str, spool: Spool, ranges: list[Range], encoder: SentenceEncoder, dtype: str
) -> dict[str, int]:
    """Returns the part's sizes."""
    start = {"text": 0, "tokens": 0, "sentence": -1, "document": -1, "sources": 0}
    journal = Journal(spool.path.with_name(f"{name}.json"), corpus.part_files(folder, name), start)
    source_starts = np.concatenate([[0], spool.source_ends])

    def append(block: _Block, text: int, begun: np.ndarray) -> None:
        """`begun` counts the sources that begin at or before each of the block's spans."""
        state = journal.state
        sentences = _new_starts(block.sentence_starts + state["tokens"], state["sentence"])
        documents = _new_starts(block.document_starts + state["tokens"], state["document"])
        sources = np.repeat(block.span_starts + state["tokens"], np.diff(begun, prepend=state["sources"]))
        offsets = ([starts.astype(corpus.OFFSET).tobytes()] for starts in (sentences, documents, sources))
        reached = {
            "text": text,
            "tokens": state["tokens"] + len(block.tokens),
            "sentence": int(sentences.max(initial=state["sentence"])),
            "document": int(documents.max(initial=state["document"])),
            "sources": int(begun[-1]),
        }
        journal.commit([[block.tokens.tobytes()], *offsets], reached)

    done = journal.state["text"]
    left = sum(max(0, end - max(start, done)) for start, end in ranges)
    work = functools.partial(_tokenize, spool.path, encoder, dtype)
    workers = _MOST_WORKERS if left >= PARALLEL_BLOCKS * BLOCK else 1
    with contextlib.closing(in_processes(work, spool.blocks(ranges, BLOCK, done), workers)) as blocks:
        for block in blocks:
            begun = np.searchsorted(source_starts, [span.start for span in block.spans], "right")
            append(block, block.spans[-1].end, begun)
            if journal.state["tokens"] % _LOG_EVERY < len(block.tokens):
                logger.info("Tokenized %s tokens.", f"{journal.state['tokens']:,}")
    end = np.zeros(1, np.int64)  # every list of starts closes with the number of tokens
    append(_Block([], np.empty(0, dtype), end, end, end), spool.size, np.array([len(source_starts)]))
    sentences, documents = (size // np.dtype(corpus.OFFSET).itemsize - 1 for size in journal.sizes[1:3])
    return {"tokens": journal.state["tokens"], "sentences": sentences, "documents": documents}


def _new_starts(starts: np.ndarray, latest: int) -> np.ndarray:
    """A text without tokens, such as a control character, starts where the next one does."""
    return starts[np.diff(starts, prepend=latest) > 0]


def _tokenize(path: Path, encoder: SentenceEncoder, dtype: str, spans: list[Span]) -> _Block:
    texts = read_spans(path, spans)
    lines = b"".join(texts)
    opens_document = document_lines(lines)
    ids, bounds, _ = encoder.encode(texts_of(lines), opens_document)
    first_lines = np.cumsum([0, *(text.count(b"\n") for text in texts[:-1])])
    starts = bounds[:-1]
    return _Block(spans, ids.astype(dtype), starts, starts[opens_document], starts[first_lines])
