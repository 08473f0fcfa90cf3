"""Reads a run's folder. Of several hosts, one reads it for all."""

import fcntl
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from bert_jax.config.overrides import flatten
from bert_jax.runs.plans import Code
from bert_jax.storage import read_versioned
from bert_jax.training import hosts

FORMAT_VERSION = 1
LOCK = ".lock"
Result = dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def result(self) -> Result | None:
        """`result.json` is written last, so a run that has one is finished."""
        return hosts.ask_writer(lambda: self._read("result.json"))

    def config(self) -> dict[str, Any] | None:
        return self._read("config.json")

    def code(self) -> Code:
        stored = self._read("code.json") or {}
        return Code(**{each.name: stored[each.name] for each in fields(Code) if each.name in stored})

    def is_complete(self) -> bool:
        """Finished, and with the model that it made, if it made one."""
        if (result := self._read("result.json")) is None:
            return False
        trained = result.get("kind") == "pretrain" or "train" in result.get("data", ())
        return not trained or (self.path / "model" / "config.json").is_file()

    def has_ended(self) -> bool:
        return self.is_complete() or bool(self.failure())

    def failure(self) -> str | None:
        return (self._read("failure.json") or {}).get("message")

    def state(self) -> str:
        if self.result():
            return "finished"
        return "diverged" if self.failure() else "started" if self.config() else "waiting"

    def busy(self) -> bool:
        """Whether a live process holds the folder. Asking writes nothing."""
        try:
            with (self.path / LOCK).open("rb") as file:
                # Shared, so that two who ask at once don't take each other for a run.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except BlockingIOError:
            return True
        return False

    def contents(self) -> list[Path]:
        return [path for path in self.path.iterdir() if path.name[0] != "."] if self.path.is_dir() else []

    def holds_work(self) -> bool:
        def is_preamble(path: Path) -> bool:
            if path.name == "metrics.jsonl":  # the first step is always logged
                return not path.stat().st_size
            return path.name in ("config.json", "code.json") or path.name.startswith("events.out.tfevents.")

        return not all(map(is_preamble, self.contents()))

    def _read(self, name: str) -> dict[str, Any] | None:
        return read_versioned(self.path / name, FORMAT_VERSION) if (self.path / name).is_file() else None


def requested_settings(config: Any) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in flatten(config).items()}
