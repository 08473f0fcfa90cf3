"""Hashes a corpus's files, reading only those that may have changed since the last time."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bert_jax import storage

_REMEMBER_BYTES = 16 << 20  # less is hashed in no time
_SETTLED_SECONDS = 2  # timestamps are coarse: a file written just now could change without changing them


def file_state(path: Path) -> str:
    """Changes with any write, even one that keeps the size and puts the modification time back."""
    status = path.stat()
    return f"{path.absolute()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_digests(files: list[Path], named: tuple[str, ...]) -> list[str]:
    """One record is kept for the paths that the user `named`, however often their files change."""
    if sum(file.stat().st_size for file in files) < _REMEMBER_BYTES:
        return [storage.checksum(file) for file in files]
    record = storage.cache_dir("digests") / storage.digest([str(Path(path).absolute()) for path in named])
    known: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError, ValueError):
        known = json.loads(record.read_bytes())
    settled_before = time.time_ns() - _SETTLED_SECONDS * 10**9
    states = [file_state(file) for file in files]
    new = {state: file for state, file in zip(states, files, strict=True) if state not in known}
    if new:
        with ThreadPoolExecutor(8) as pool:
            known.update(zip(new, pool.map(storage.checksum, new.values()), strict=True))
        settled = {state: known[state] for state in states if int(state.rpartition(" ")[2]) < settled_before}
        with contextlib.suppress(OSError), storage.atomic(record) as draft:  # it only saves time
            draft.write_text(json.dumps(settled))
    return [known[state] for state in states]
