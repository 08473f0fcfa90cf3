"""Content hashes, atomic writes and versioned JSON."""

import contextlib
import fcntl
import glob
import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_jax.errors import UserError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", re.DOTALL)  # a `Path` keeps only one of the slashes


def refuse_url(path: str | Path) -> None:
    """gs://bucket/run would be the local folder `gs:`, and go with a pre-empted machine."""
    if url := _URL.fullmatch(str(path)):
        stray = f" First move {Path(path).absolute()} off this machine." * Path(path).exists()
        raise UserError(
            f"{url[1]}://{url[2]} is a URL, and only files and folders can be used. Mount a disk, NFS share "
            "or bucket that outlives the machine, and give a path in it: a pre-empted run then resumes from "
            f"there. gcsfuse needs a hierarchical namespace, or --rename-dir-limit=1000.{stray}"
        )


def digest(value: Any) -> str:
    """A content hash of any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def checksum(path: Path) -> str:
    """A hash of the file's bytes, read afresh."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a draft path to make a file or folder at; it becomes `path` only if the block succeeds.

    A file replaces an existing one. A folder replaces only an empty one.
    """
    with drafting(path) as draft:
        yield draft
        draft.replace(path.resolve())


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields an unused path beside `path`, and removes whatever is left there."""
    refuse_url(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path.parent, glob.escape(path.name))
    while True:
        draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}-{path.name}")
        with _lock_of(draft).open("wb") as lock:
            try:
                with contextlib.suppress(OSError):  # without locks, nobody can take the draft for abandoned
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if _lock_of(draft).exists():  # or else another process cleared it just before it was locked
                    yield draft
                    return
            finally:
                remove(draft)
                remove(_lock_of(draft))


def remove_drafts(folder: Path, name: str = "*") -> None:
    """Removes the drafts that killed processes left. A live process holds its draft's lock."""
    for left in list(folder.glob(f".draft-{'[0-9a-f]' * 8}[-.]{name}")):
        with contextlib.suppress(OSError), _lock_of(left).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(left)
            remove(_lock_of(left))


def _lock_of(draft: Path) -> Path:
    """.draft-0123abcd.NAME, for .draft-0123abcd-NAME and for itself."""
    return draft.with_name(f"{draft.name[:15]}.{draft.name[16:]}")


def remove(path: Path) -> None:
    if path.is_dir():
        # On NFS, a file that is still open can't go yet.
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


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
