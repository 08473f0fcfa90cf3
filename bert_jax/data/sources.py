"""Finds the files that a user's paths name, and opens them as text whatever their compression."""

import bz2
import codecs
import contextlib
import glob
import gzip
import io
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TextIO

from bert_jax.data.limits import bounded_lines
from bert_jax.errors import UserError
from bert_jax.storage import refuse_url

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def find_files(paths: Sequence[str]) -> list[Path]:
    """The files that files, folders and globs name: sorted, each once, and hidden ones only by name."""
    found: dict[Path, Path] = {}
    for path in paths:
        refuse_url(path)
        name = os.path.expanduser(path)  # noqa: PTH111 (Path would drop a glob's trailing slash)
        matches = [name] if name and Path(name).exists() else glob.glob(name, recursive=True)  # noqa: PTH207
        if not matches:
            raise UserError(f"No file or folder matches {str(path)!r}. Check the path.")
        files = [file for match in sorted(matches) for file in _files_under(Path(match), set())]
        if not files:
            raise UserError(f"{path} holds no files. Check the path.")
        for file in files:
            found.setdefault(file.resolve(), file)
    return sorted(found.values(), key=Path.absolute)


def _files_under(path: Path, visited: set[Path]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif not path.is_dir():
        raise UserError(f"{path} is a pipe or a broken link. Save its content to a file and name that.")
    elif path.resolve() not in visited:  # links can form a circle
        visited.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child.name not in ("__pycache__", "__MACOSX"):
                yield from _files_under(child, visited)


def plain_suffix(path: Path) -> str:
    """The lower-case suffix without the compression: ".csv" for "Data.CSV.gz"."""
    compressed = path.suffix.lower() in _DECOMPRESSORS
    return (Path(path.stem) if compressed else path).suffix.lower()


def text_size(path: Path) -> int:
    """Roughly the bytes that reading it gives: compression leaves a third of prose."""
    return path.stat().st_size * (3 if path.suffix.lower() in _DECOMPRESSORS else 1)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's decompressed bytes. A damaged archive raises UserError, also while it is read."""
    try:
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (EOFError, lzma.LZMAError, zlib.error, OSError) as error:
        # An OSError with a number and another file's name (or none) is the caller's own, such as a full disk.
        if getattr(error, "errno", None) and getattr(error, "filename", None) != str(path):
            raise
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Can't read {path} ({reason}). Check the file or fetch it again.") from None


@contextlib.contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For a format that is read from its end, a compressed file is unpacked first."""
    with open_bytes(path) as file:
        if path.suffix.lower() not in _DECOMPRESSORS:
            yield file
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            yield unpacked


@contextlib.contextmanager
def decoding(file: Any, encoding: str, name: object, newline: str | None = None) -> Iterator[TextIO]:
    """A buffer of bytes as text, without a byte-order mark. It is left open."""
    try:
        codec = codecs.lookup(encoding).name
        "".encode(codec)
    except LookupError:
        raise UserError(f"Unknown --encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    # A code page such as cp1252 decodes nearly any bytes, so it would garble Unicode without an error.
    for mark, marked in _MARKS.items():
        if not codec.startswith("utf") and file.peek(3).startswith(mark):
            raise UserError(f"{name} is marked as {marked} text, not {encoding}. Pass --encoding {marked}.")
    text = io.TextIOWrapper(file, "utf-8-sig" if codec == "utf-8" else codec, newline=newline)
    try:
        yield text
    except UnicodeError as error:
        raise UserError(
            f"{name} is not {encoding} text ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    finally:
        if not text.closed:
            text.detach()


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "utf-8", newline: str | None = None) -> Iterator[TextIO]:
    with open_bytes(path) as file, decoding(file, encoding, path, newline) as text:
        yield text


def read_lines(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    """With their ends. Pass `newline=""` for the csv module."""
    with open_text(path, encoding, newline) as file:
        yield from bounded_lines(file, path)
