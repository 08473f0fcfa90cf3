"""Keeps what a command writes off the user's own files.

Each output is marked with a hash of its name and bytes. Once edited or renamed, it is the user's.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from bert_jax.cache import file_digest, folder_digest, recall, remember
from bert_jax.errors import UserError, naming_a_full_disk
from bert_jax.storage import digest, refuse_url

_ATTRIBUTE = "user.bert_jax"


@contextlib.contextmanager
def writing_output(out: Path, source: str, overwrite: bool) -> Iterator[None]:
    """Goes around all the work that makes the file `out` from `source`, so that a refusal comes at once."""
    refuse_inside([source], out)
    refuse_overwrite(out, overwrite)
    with naming_a_full_disk(out):
        yield
    mark_as_ours(out)


def refuse_inside(sources: Iterable[str], out: Path) -> None:
    """Refuses an output that the `sources`, which are files, folders or globs, would name once it exists."""
    refuse_url(out)
    out = out.expanduser()
    for source in sources:
        path = Path(source).expanduser()
        if path.is_file() and out.exists() and out.samefile(path):
            raise UserError(f"--out {out} is the input file. Choose another name.")
        is_glob = not path.exists() and any(sign in str(source) for sign in "*?[")
        if (path.is_dir() and out.resolve().is_relative_to(path.resolve())) or (
            is_glob and _matches(path.resolve().parts, out.resolve().parts)
        ):
            raise UserError(f"{out} is inside {source}, so it would be read as data. Choose another --out.")


def _matches(pattern: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    """Whether a glob matches a path, or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or _matches(pattern, parts[1:])
    return fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def refuse_overwrite(out: Path, overwrite: bool) -> None:
    """Passes a file or folder that is new, empty or our own earlier output, and any with `overwrite`."""
    refuse_url(out)
    path = out.resolve()
    if overwrite or not path.exists() or not (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        return
    mark = recall("outputs", str(path))
    with contextlib.suppress(OSError, AttributeError):
        mark = os.getxattr(path, _ATTRIBUTE).decode(errors="replace")
    if mark is None or mark != _mark(path):
        raise UserError(
            f"{out} already exists, and is not an unchanged output of bert_jax. "
            "Choose another name, or replace it with --overwrite (in Python, overwrite=True)."
        )


def mark_as_ours(out: Path) -> None:
    path = out.resolve()
    mark = _mark(path)
    try:
        os.setxattr(path, _ATTRIBUTE, mark.encode())
    except (OSError, AttributeError):  # not every system or file system has extended attributes
        remember("outputs", str(path), mark)


def _mark(path: Path) -> str:
    return digest([path.name, folder_digest(path) if path.is_dir() else file_digest(path)])
