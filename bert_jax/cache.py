"""The user's cache. It only saves time: what is missing or damaged in it is made again."""

import contextlib
import fcntl
import functools
import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bert_jax.errors import UserError, naming_a_full_disk
from bert_jax.storage import atomic, checksum, digest, refuse_url, remove

logger = logging.getLogger(__name__)

_REMEMBER_BYTES = 16 << 20  # less is hashed in no time
_SETTLED_SECONDS = 2  # timestamps are coarse: a file written just now could change without changing them
_SEAL = ".checksum"


def cache_dir(*parts: str) -> Path:
    """A folder of the cache or, if that can't be written, of a stand-in among the temporary files."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "bert_jax")
    root = Path(os.environ.get("BERT_JAX_CACHE") or default)
    refuse_url(root)
    with contextlib.suppress(OSError, RuntimeError):  # the latter for a user without a home
        return _writable(root.expanduser(), *parts)
    with contextlib.suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"bert_jax-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        # Anyone may have made it, and compiled programs are trusted as code.
        if (status := spare.lstat()).st_uid == os.getuid() and not status.st_mode & 0o077:
            logger.info("The cache %s can't be written, so %s stands in for it.", root, spare)
            return _writable(spare, *parts)
    raise UserError(f"The cache {root} can't be written. Set BERT_JAX_CACHE to a folder that can.")


def _writable(root: Path, *parts: str) -> Path:
    for folder in (root, root.joinpath(*parts)):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(folder)
    with contextlib.suppress(OSError):
        _shared_lock(root)
    return folder


@functools.cache
def _shared_lock(root: Path) -> int:
    """Held until the process ends, as it may have any entry open until then."""
    lock = os.open(root / ".in-use", os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


@contextlib.contextmanager
def sole_use() -> Iterator[bool]:
    """Whether no other live process has used the cache. Any that wants to waits for the end of the block."""
    lock, is_alone = _shared_lock(cache_dir()), False
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_alone = True
    try:
        yield is_alone
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)


def remember(kind: str, key: Any, value: Any) -> None:
    """Keeps a JSON value under a JSON key, if there is room."""
    with contextlib.suppress(OSError, UserError), atomic(cache_dir(kind) / digest(key)) as draft:
        draft.write_text(json.dumps([value, digest(value)]))


def recall(kind: str, key: Any) -> Any:
    """The value that was remembered, or None."""
    return next(_values(kind, digest(key)), None)


def recall_all(kind: str) -> list[Any]:
    return list(_values(kind, "[!.]*"))


def _values(kind: str, pattern: str) -> Iterator[Any]:
    with contextlib.suppress(OSError, UserError):
        for path in sorted(cache_dir(kind).glob(pattern)):
            with contextlib.suppress(OSError, ValueError, TypeError):
                value, expected = json.loads(path.read_bytes())
                if digest(value) == expected:
                    yield value


def file_state(path: Path) -> str:
    """Changes with any write, even one that keeps the size and puts the modification time back."""
    status = path.stat()
    return f"{path.absolute()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_digests(files: list[Path], named: Iterable[str | Path]) -> list[str]:
    """Hashes of the files' bytes, reading only those that may have changed since the last time.

    One record is kept for the paths that the user `named`, however often their files change.
    """
    if sum(file.stat().st_size for file in files) < _REMEMBER_BYTES:
        return [checksum(file) for file in files]
    key = [str(Path(path).absolute()) for path in named]
    known: dict[str, str] = recall("digests", key) or {}
    settled_before = time.time_ns() - _SETTLED_SECONDS * 10**9
    states = [file_state(file) for file in files]
    if new := {state: file for state, file in zip(states, files, strict=True) if state not in known}:
        with ThreadPoolExecutor(8) as pool:
            known.update(zip(new, pool.map(checksum, new.values()), strict=True))
        settled = {state: known[state] for state in states if int(state.rpartition(" ")[2]) < settled_before}
        remember("digests", key, settled)
    return [known[state] for state in states]


def file_digest(path: Path) -> str:
    return file_digests([path], [path])[0]


def folder_digest(folder: Path) -> str:
    """A hash of the names and bytes of all files under the folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / _SEAL)
    return digest([[path.relative_to(folder).as_posix() for path in files], file_digests(files, [folder])])


def cached_folder(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """A folder that `build` fills, unless it is there and intact. One process builds, and others wait."""
    from filelock import FileLock  # slow to import, and --help imports this module

    folder = cache_dir(kind) / name
    with naming_a_full_disk(folder.parent), FileLock(f"{folder}.lock"):
        with contextlib.suppress(OSError):
            if (folder / _SEAL).read_bytes() == folder_digest(folder).encode():
                return folder
        remove(folder)
        with atomic(folder) as draft:
            draft.mkdir()
            build(draft)
            (draft / _SEAL).write_text(folder_digest(draft))
    return folder
