"""Writing that survives a killed process or a full disk."""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from bert_jax.errors import NetworkError, UserError, naming_a_full_disk
from bert_jax.storage import remove_drafts

logger = logging.getLogger(__name__)

_PREFIX, _LOCK = ".preparing-", "lock"
_ABANDONED_KEPT = 3


@contextlib.contextmanager
def workspace(place: Path, key: str) -> Iterator[Path]:
    """A folder beside `place` in which one process at a time makes it.

    Work with the same `key` that was cut off is still there. Success or a refusal removes it.
    """
    home = workspace_of(place)
    with naming_a_full_disk(place.parent), _locked(home, wait=True):
        _clear(home, keep=key)
        (home / key).mkdir(exist_ok=True)
        try:
            yield home / key
        except UserError as error:
            if not isinstance(error, NetworkError):
                _remove(home)
            raise
        _remove(home)


def workspace_of(place: Path) -> Path:
    return place.with_name(_PREFIX + place.name)


def remove_abandoned(parent: Path) -> None:
    """Keeps only the newest few of the workspaces that no process is using."""
    ages = {}
    for home in parent.glob(_PREFIX + "*"):
        with contextlib.suppress(FileNotFoundError):
            ages[home] = home.stat().st_mtime
    for home in sorted(ages, key=ages.__getitem__)[:-_ABANDONED_KEPT]:
        with contextlib.suppress(Timeout), _locked(home, wait=False):
            _remove(home)


@contextlib.contextmanager
def _locked(home: Path, wait: bool) -> Iterator[None]:
    lock = FileLock(home / _LOCK)
    while not lock.is_locked:
        try:
            home.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1 if wait else 0)
        except (FileNotFoundError, FileExistsError):
            if home.is_file() or not home.parent.is_dir():
                raise  # otherwise its holder has just removed it
        except Timeout:
            if not wait:
                raise
            logger.info("Waiting for another process that is working in %s.", home)
            with contextlib.suppress(FileNotFoundError):
                lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _clear(home: Path, keep: str = "") -> None:
    for child in home.iterdir():
        if child.name not in (keep, _LOCK):
            shutil.rmtree(child, ignore_errors=True)


def _remove(home: Path) -> None:
    _clear(home)
    with contextlib.suppress(OSError):  # a waiting process may have moved in
        (home / _LOCK).unlink()
        home.rmdir()


class Journal:
    """Files that only grow, and a note of how far the work has come. Opening goes back to the last commit."""

    def __init__(self, record: Path, paths: Sequence[Path], start: dict[str, int]) -> None:
        self._record, self._paths = record, paths
        self.sizes, self.state = [0] * len(paths), start
        for path in paths:
            path.touch()
        with contextlib.suppress(FileNotFoundError, ValueError):  # a power cut can damage either
            sizes, state = json.loads(record.read_bytes())
            if all(path.stat().st_size >= size for path, size in zip(paths, sizes, strict=True)):
                self.sizes, self.state = sizes, state
        if not any(self.sizes):
            record.unlink(missing_ok=True)
        for path, size in zip(paths, self.sizes, strict=True):
            os.truncate(path, size)

    def commit(self, additions: Sequence[Iterable[bytes]], state: dict[str, int]) -> None:
        for number, (path, addition) in enumerate(zip(self._paths, additions, strict=True)):
            with path.open("ab") as file:
                self.sizes[number] += sum(map(file.write, addition))
        self.state = state
        draft = self._record.with_suffix(".draft")
        draft.write_text(json.dumps([self.sizes, state]))
        draft.replace(self._record)


def publish(draft: Path, place: Path) -> None:
    """Moves a finished folder into place, once its files are on the disk itself."""
    remove_drafts(draft)
    for path in draft.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    draft.replace(place)
