"""A run's folder: what it holds, and who may work in it. Of several hosts, one reads and writes for all."""

import contextlib
import errno
import fcntl
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bert_jax.config.overrides import flatten
from bert_jax.errors import DivergedError, UserError
from bert_jax.runs.first_release import first_identity
from bert_jax.runs.spec import Code, RunSpec
from bert_jax.storage import digest, read_json, read_versioned, remove, remove_drafts, write_json
from bert_jax.training import hosts

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
LOCK, SNAPSHOTS, CLEANED = ".lock", "snapshots", "cleaned.json"
_PREAMBLE = ("config.json", "code.json", "trackers.json", "wandb")
Result = dict[str, Any]
_RESUMED = "Other code began this run, and it was resumed with --reuse."
_OTHER_INPUTS = "its data or model differs"
_REUSED = "Other code made this run, and it was accepted with --reuse."


@dataclass(frozen=True)
class RunFolder:
    path: Path
    run: RunSpec = field(default_factory=RunSpec)  # that wants the folder; reading it takes none

    def result(self) -> Result | None:
        """`result.json` is written last, so a run that has one is finished."""
        return hosts.ask_writer(lambda: self._read("result.json"))

    def config(self) -> dict[str, Any] | None:
        return self._read("config.json")

    def code(self) -> Code:
        stored = self._read("code.json") or {}
        return Code(**{each.name: stored[each.name] for each in fields(Code) if each.name in stored})

    def is_complete(self) -> bool:
        """Finished, and with the model that it made, if it made one and `clean` has not removed it."""
        if (result := self._read("result.json")) is None:
            return False
        data = result.get("data", {})  # a probe has training data, but no epochs and no model
        trained = result.get("kind") == "pretrain" or ("train" in data and data.get("epochs") != 0)
        return not trained or self.has_model() or (self.path / CLEANED).is_file()

    def has_model(self) -> bool:
        return (self.path / "model" / "config.json").is_file()

    def snapshot(self, step: int) -> Path:
        return self.path / SNAPSHOTS / str(step)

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
            return path.name in _PREAMBLE or path.name.startswith("events.out.tfevents.")

        return not all(map(is_preamble, self.contents()))

    def begun_with(self) -> tuple[Any, str | None]:
        """The precision, and the code that prepared the corpus."""
        config = self.config() if self.holds_work() else None
        return (config["precision"], self.code().corpus) if config else (self.run.config.precision, None)

    def has_other_code(self) -> bool:
        return self.holds_work() and self.code().digest != self.run.code.digest

    def final_code(self) -> Code:
        """What will have made the run, once it has ended."""
        if not self.holds_work():
            return self.run.code
        return self.code() if self.is_complete() else self.code().continued_by(self.run.code)

    def stamp(self) -> str:
        """Of the run, once it has ended."""
        identity = (self.config() or {}).get("identity") if self.is_complete() else None
        return self.final_code().stamp(identity or self.run.identity)

    def check_owner(self, claimed: bool = False) -> None:
        """Refuses a folder that holds anything but this run, or another that ended before its first step."""
        if not hosts.writes() or not self.path.exists() or (self.path.is_dir() and not self.contents()):
            return
        config = read_json(self.path / "config.json") if (self.path / "config.json").is_file() else {}
        if not isinstance(config, dict) or "identity" not in config:
            raise UserError(f"{self.path} is in use and is not a run's folder. Choose another --out.")
        is_same = config["identity"] == self.run.identity or config["identity"] == first_identity(self.run)
        if not is_same and (self.holds_work() or (not claimed and self.busy())):
            old, new = config["requested"], requested_settings(self.run.config)
            keys = [key for key in new if old.get(key, new[key]) != new[key]]
            reason = "; ".join(f"{key} is {old[key]} there, not {new[key]}" for key in keys[:3])
            raise UserError(
                f"{self.path} holds another run: {reason or _OTHER_INPUTS}. Choose another --out."
            )
        if not self.run.reuse and self.has_other_code():
            raise UserError(
                f"{self.path} holds a run of other code ({self.code().difference(self.run.code)}). "
                "Choose another --out, or accept that run with --reuse (in Python, reuse=True)."
            )

    @contextlib.contextmanager
    def claim(self, resolved: dict[str, Any]) -> Iterator[None]:
        """Holds the folder for this run. Another process that wants it waits, and then finds the result."""
        if not hosts.writes():
            hosts.meet()
            yield
            return
        self.check_owner()
        self.path.mkdir(parents=True, exist_ok=True)
        with self._wait_for_lock():
            self.check_owner(claimed=True)
            for folder in (self.path, *self.path.glob("*/")):
                remove_drafts(folder)
            if not self.is_complete():
                self._reopen(resolved)
            hosts.meet()
            yield

    def _reopen(self, resolved: dict[str, Any]) -> None:
        code, requested = self.final_code(), requested_settings(self.run.config)
        if (self.path / "result.json").exists() and self.run.stage == "finetune":
            remove(self.path / "checkpoints")  # the best epoch before them has gone with the model
        head = {"identity": self.run.identity, "kind": self.run.stage}
        self._write("config.json", head | resolved | {"requested": requested})
        self._write("code.json", asdict(code))
        for earlier in ("failure.json", "result.json", CLEANED):
            (self.path / earlier).unlink(missing_ok=True)

    def reserve(self) -> FileLock | None:
        """For a launcher, unless another is at work: a worker takes seconds to claim the folder."""
        lock = FileLock(self.path.parent / ".reserved" / self.path.name)
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=0)
        if lock.is_locked and self.busy():
            lock.release()
        return lock if lock.is_locked else None

    def _wait_for_lock(self) -> contextlib.AbstractContextManager[Any]:
        # Only the system's lock dies with its process.
        lock = FileLock(self.path / LOCK, fallback_to_soft=False, preserve_lock_file=True)
        try:
            return lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another process that is working in %s.", self.path)
            return lock.acquire(poll_interval=0.5)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK):
                raise
            raise UserError(
                f"The file system of {self.path} has no locks. Choose another --out, or have it mounted "
                "with them (Lustre: flock; NFS: without nolock)."
            ) from None

    def discard(self, parts: list[Path]) -> bool:
        """Removes these from a finished run, which stays finished. False if a process is at work in it."""
        lock = FileLock(self.path / LOCK, fallback_to_soft=False, preserve_lock_file=True)
        with contextlib.suppress(Timeout), lock.acquire(timeout=0):
            if self.path / "model" in parts:
                self._write(CLEANED, {"removed": ["model"]})
            for part in parts:
                remove(part)
            with contextlib.suppress(OSError):
                (self.path / "checkpoints").rmdir()
            return True
        return False

    def fail(self, error: DivergedError) -> None:
        if hosts.writes():
            self._write("failure.json", {"message": str(error)})

    def ending(self) -> Result | DivergedError:
        """Of a run that has ended."""
        if (result := self.result()) is None:
            return DivergedError(hosts.ask_writer(self.failure))
        if hosts.ask_writer(self.has_other_code) and _RESUMED not in result.get("caveats", ()):
            result["caveats"] = [*result.get("caveats", ()), _REUSED]
        return result

    def finish(self, result: Result) -> None:
        """Stamps the result with its code."""
        if hosts.writes():
            code = self.code()
            own = {Path(each.reference).name: digest(each.code) for each in self.run.own.values()}
            codes = {"code": digest([code.package, code.begun_by]), "own_code": own}
            stamps = {"identity": code.stamp(self.run.identity), "provenance": result["provenance"] | codes}
            if code.begun_by:
                stamps["caveats"] = [*result.get("caveats", ()), _RESUMED]
            self._write("result.json", result | stamps)
        hosts.meet()

    def _write(self, name: str, content: dict[str, Any]) -> None:
        write_json(self.path / name, {"format_version": FORMAT_VERSION, **content})

    def _read(self, name: str) -> dict[str, Any] | None:
        return read_versioned(self.path / name, FORMAT_VERSION) if (self.path / name).is_file() else None


def requested_settings(config: Any) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in flatten(config).items()}


def caveats_of(result: Result) -> list[str]:
    """Results without "caveats" have them as notes, after the one that says what was scored."""
    return [*result.get("notes", [])[1:], *result.get("caveats", [])]


def qualified(result: Result) -> dict[str, Any]:
    """The metrics, with a list of sentences under "caveats" if there are any."""
    caveats = caveats_of(result)
    return result["metrics"] | ({"caveats": caveats} if caveats else {})
