"""Orbax checkpoints. Data order and randomness follow from the step, so they need no saving.

A checkpoint is `<step>/state`, whole arrays with no trace of the devices, and `<step>/progress.json`, which
has each file's checksum. The checksums alone say what is damaged: no other failure to read removes anything.
So renaming a folder need not be atomic: a checkpoint that was only half moved fails its checksums.

Those of a finished run serve only to make a deleted `model/` again without pretraining from the start.
"""

import json
import logging
import math
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from bert_jax.errors import UserError
from bert_jax.storage import atomic, checksum, digest, read_json, write_json
from bert_jax.training import hosts
from bert_jax.training.step import State

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = 2
_REST = 4  # times as long as a write took
_RECORD = "progress.json"
_saving = threading.Lock()  # Orbax and the hooks around it keep state for the whole process


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = (run / "checkpoints").resolve()
        self._writing: threading.Thread | None = None
        self._failure: Exception | None = None
        self._rested_at = 0.0

    def save(self, step: int, state: State, progress: dict[str, Any]) -> None:
        """Writes `state`, which is on the host, in the background."""
        self.wait()
        if hosts.writes():
            self._rested_at = math.inf
            self._writing = threading.Thread(target=self._write, args=(step, state, progress), daemon=True)
            self._writing.start()

    @property
    def is_rested(self) -> bool:
        """Whether another now would still leave the disk idle most of the time."""
        return time.monotonic() >= self._rested_at

    def check(self) -> None:
        """Raises what went wrong in the background."""
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure

    def wait(self) -> None:
        if self._writing is not None:
            self._writing.join()
        self.check()

    def restore(self, structure: Callable[[], State]) -> tuple[State, dict[str, Any]] | None:
        """The newest sound checkpoint, if there is one. It has the form of `structure()`."""
        if (step := hosts.ask_writer(self.newest_sound)) is None:
            return None
        arrays = _checkpointer().restore(self.folder / str(step) / "state")
        like = structure()
        state = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in _by_name(like)])
        return state, read_json(self.folder / str(step) / _RECORD)["progress"]

    def _write(self, step: int, state: State, progress: dict[str, Any]) -> None:
        began = time.monotonic()
        try:
            with atomic(self.folder / str(step)) as draft:
                draft.mkdir()
                with _saving:
                    _save_arrays(draft / "state", _by_name(state))
                files = sorted(path for path in draft.rglob("*") if path.is_file())
                checksums = {str(path.relative_to(draft)): checksum(path) for path in files}
                record = {"format_version": FORMAT_VERSION, "progress": progress, "files": checksums}
                write_json(draft / _RECORD, record | {"checksum": digest(record)})
            for old in self._steps()[:-_KEPT]:
                shutil.rmtree(self.folder / str(old))
        except Exception as error:
            self._failure = error
        self._rested_at = began + (1 + _REST) * (time.monotonic() - began)

    def _steps(self) -> list[int]:
        found = self.folder.iterdir() if self.folder.exists() else ()
        return sorted(int(path.name) for path in found if path.name.isdecimal())

    def newest_sound(self) -> int | None:
        steps = self._steps()
        for step in reversed(steps):
            if _is_sound(path := self.folder / str(step)):
                return step
            logger.warning(f"The checkpoint {path} is damaged, and has been removed.")
            shutil.rmtree(path)
        if steps:
            logger.warning(f"All checkpoints in {self.folder} were damaged. Training starts again.")
        return None


def _is_sound(folder: Path) -> bool:
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        version, expected = int(record["format_version"]), record.pop("checksum", None)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a later release. Upgrade bert_jax to resume it.")
    try:
        return digest(record) == expected and all(
            checksum(folder / name) == value for name, value in record["files"].items()
        )
    except FileNotFoundError:
        return False


def _by_name(state: State) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """Orbax raises a failed write's error. It would also log it, and print a traceback for each array."""
    checkpointer, log, report = _checkpointer(), logging.getLogger("absl"), sys.unraisablehook

    def is_news(record: logging.LogRecord) -> bool:
        return not record.exc_info

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    log.addFilter(is_news)
    sys.unraisablehook = report_others
    try:
        checkpointer.save(path, arrays)
    finally:
        log.removeFilter(is_news)
    sys.unraisablehook = report  # not after a failure, when other arrays are still on their way


def _checkpointer() -> Any:
    """One that waits for no other host. Orbax is slow to import, so a run that saves nothing never does."""
    import orbax.checkpoint as ocp

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )
