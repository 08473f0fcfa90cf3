"""A prepared corpus: memory-mapped tokens with their sentence and document boundaries."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bert_jax import cache, storage
from bert_jax.errors import UserError

if TYPE_CHECKING:
    from bert_jax.tokenization import Tokenizer

FORMAT_VERSION = 1
MANIFEST = "corpus.json"
TOKEN_COUNTS = "token_counts.bin"
HELDOUT_TEXT = "heldout.txt"  # a sentence a line, after a space unless it begins a document
OFFSET = "<i8"


@dataclasses.dataclass
class CorpusPart:
    """Documents end to end. No sentence or document is empty."""

    tokens: np.ndarray  # uint16 or uint32 [T], without the template's tokens
    sentence_starts: np.ndarray  # int64 [S + 1]: token offsets, ending in T
    document_starts: np.ndarray  # int64 [D + 1]: token offsets, a subset of sentence_starts, ending in T

    @property
    def num_tokens(self) -> int:
        return int(self.sentence_starts[-1] - self.sentence_starts[0])

    @property
    def num_sentences(self) -> int:
        return len(self.sentence_starts) - 1

    @property
    def num_documents(self) -> int:
        return len(self.document_starts) - 1

    def between(self, start: int, end: int) -> "CorpusPart":
        """The documents from one's start to another's. Offsets still index the whole of `tokens`."""
        sentences, documents = (
            starts[starts.searchsorted(start) : starts.searchsorted(end, "right")]
            for starts in (self.sentence_starts, self.document_starts)
        )
        return CorpusPart(self.tokens, sentences, documents)


@dataclasses.dataclass
class Corpus:
    folder: Path
    identity: str
    train: CorpusPart
    heldout: CorpusPart
    token_counts: np.ndarray  # int64 [vocab]: occurrences in the training part
    # Hashes of its files and of the code that wrote them. The first corpora had neither.
    content: str = ""
    code: str = ""

    @classmethod
    def open(cls, folder: str | Path) -> "Corpus":
        folder = Path(folder)
        if not is_corpus(folder):
            raise UserError(f"{folder} is not a prepared corpus. Make one with `bert-jax prepare`.")
        manifest = storage.read_versioned(folder / MANIFEST, FORMAT_VERSION)

        def part(name: str) -> CorpusPart:
            counts = manifest[name]
            tokens, sentences, documents, _ = part_files(folder, name)
            return CorpusPart(
                _mapped(tokens, manifest["token_dtype"], counts["tokens"]),
                _mapped(sentences, OFFSET, counts["sentences"] + 1),
                _mapped(documents, OFFSET, counts["documents"] + 1),
            )

        token_counts = np.array(_mapped(folder / TOKEN_COUNTS, OFFSET, manifest["vocab_size"]))
        corpus = cls(folder, manifest["identity"], part("train"), part("heldout"), token_counts)
        if expected := manifest.get("checksums"):  # the first corpora had none
            found = checksums(folder)
            if damaged := [name for name in expected if found.get(name) != expected[name]]:
                raise _damaged(folder / damaged[0], "is missing or has changed since it was written")
            corpus.content, corpus.code = storage.digest(expected), manifest.get("code", "")
        return corpus

    @functools.cached_property
    def tokenizer(self) -> "Tokenizer":
        from bert_jax.tokenization import Tokenizer

        return Tokenizer.load(self.folder)

    def source_starts(self, sources: int) -> np.ndarray:
        """int64 [sources + 1]: where each input file's text begins in the training part."""
        return _mapped(part_files(self.folder, "train")[-1], OFFSET, sources + 1)

    def summary(self) -> str:
        train, heldout = self.train, self.heldout
        tokens = train.num_tokens + heldout.num_tokens
        return (
            f"{_count(train.num_documents + heldout.num_documents, 'document')}, "
            f"{train.num_sentences + heldout.num_sentences:,} sentences, {tokens:,} tokens; held out: "
            f"{_count(heldout.num_documents, 'document')}, {heldout.num_tokens / tokens:.1%} of the tokens"
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def is_corpus(path: str | Path) -> bool:
    # A user's raw text may be called corpus.json too.
    return (Path(path) / MANIFEST).is_file() and (Path(path) / TOKEN_COUNTS).is_file()


def part_files(folder: Path, part: str) -> list[Path]:
    """Raw little-endian arrays: a part's tokens, and where its sentences, documents and sources start."""
    return [folder / f"{part}.{array}.bin" for array in ("tokens", "sentences", "documents", "sources")]


def checksums(folder: Path) -> dict[str, str]:
    """Of all the corpus's files but the manifest. Large files are read again only after they change."""
    paths = [*part_files(folder, "train"), *part_files(folder, "heldout"), folder / HELDOUT_TEXT]
    paths += [folder / name for name in (TOKEN_COUNTS, "tokenizer.json", "tokenizer_config.json")]
    present = [path for path in paths if path.is_file()]
    digests = cache.file_digests(present, [folder / MANIFEST])
    return {path.name: digest for path, digest in zip(present, digests, strict=True)}


def _damaged(path: Path, how: str) -> UserError:
    return UserError(f"{path} {how}. Copy it again, or delete {path.parent} and prepare the corpus again.")


def _mapped(path: Path, dtype: str, length: int) -> np.ndarray:
    if not path.is_file() or path.stat().st_size != length * np.dtype(dtype).itemsize:
        raise _damaged(path, "is missing or cut short")
    return np.memmap(path, dtype, mode="r") if length else np.empty(0, dtype)
