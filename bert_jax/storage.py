"""Content hashes, atomic writes, versioned JSON and the per-user cache."""

import contextlib
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_jax.errors import UserError

_REMEMBER_DIGEST_BYTES = 16 << 20


def cache_dir(*parts: str) -> Path:
    """A folder of the user's cache. Private, because compiled programs in it are trusted as code."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bert_jax"
    root = Path(os.environ.get("BERT_JAX_CACHE") or default)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def digest(value: Any) -> str:
    """A content hash of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A hash of the file's bytes. A large file's is remembered until the file changes."""
    status = path.stat()
    # Timestamps are coarse: a file written just now could change again without changing them.
    if status.st_size < _REMEMBER_DIGEST_BYTES or time.time() - status.st_ctime < 2:
        return checksum(path)
    state = [str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    remembered = cache_dir("digests") / digest(state)
    if not remembered.exists():
        with atomic(remembered) as draft:
            draft.write_text(checksum(path))
    return remembered.read_text()


def checksum(path: Path) -> str:
    """A hash of the file's bytes, read afresh."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a draft path to make a file or folder at; it becomes `path` only if the block succeeds.

    A file replaces an existing one. A folder replaces only an empty one.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


def remove_drafts(folder: Path, name: str = "*") -> None:
    """Removes the drafts that killed processes left. Hold a lock that keeps live ones from making any."""
    for draft in folder.glob(f".draft-????????-{name}"):
        _remove(draft)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        # On NFS, a file that is still open can't go yet.
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore or recreate the file.") from None


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Reads one of our own JSON files, whose `format_version` must be known to this release."""
    content = read_json(path)
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} was not written by bert_jax: it has no format_version.")
    if found > version:
        raise UserError(f"{path} has format version {found}; this release reads {version}. Upgrade bert_jax.")
    return content
