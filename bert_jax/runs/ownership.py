"""A run's folder in the hands of a plan: whether it may use the folder, and what it writes there."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bert_jax.errors import DivergedError, UserError
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.first_release import first_identity
from bert_jax.runs.folder import FORMAT_VERSION, LOCK, Result, RunFolder, requested_settings
from bert_jax.runs.plans import Code
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.storage import digest, read_json, remove, remove_drafts, write_json
from bert_jax.training import hosts

logger = logging.getLogger(__name__)

_RESUMED = "Other code began this run, and it was resumed with --reuse."
_REUSED = "Other code made this run, and it was accepted with --reuse."


@dataclass(frozen=True)
class OwnedFolder(RunFolder):
    plan: PretrainPlan | FinetunePlan

    def has_other_code(self) -> bool:
        return self.holds_work() and self.code().digest != self.plan.code.digest

    def final_code(self) -> Code:
        """What will have made the run, once it has ended."""
        if not self.holds_work():
            return self.plan.code
        return self.code() if self.is_complete() else self.code().continued_by(self.plan.code)

    def stamp(self) -> str:
        """Of the run, once it has ended."""
        identity = (self.config() or {}).get("identity") if self.is_complete() else None
        return self.final_code().stamp(identity or self.plan.identity)

    def check_owner(self, claimed: bool = False) -> None:
        """Refuses a folder that holds anything but this run, or another that ended before its first step."""
        if not hosts.writes() or not self.path.exists() or (self.path.is_dir() and not self.contents()):
            return
        config = read_json(self.path / "config.json") if (self.path / "config.json").is_file() else {}
        if not isinstance(config, dict) or "identity" not in config:
            raise UserError(f"{self.path} is in use and is not a run's folder. Choose another --out.")
        is_same = config["identity"] == self.plan.identity or config["identity"] == first_identity(self.plan)
        if not is_same and (self.holds_work() or (not claimed and self.busy())):
            old, new = config["requested"], requested_settings(self.plan.config)
            changed = [
                f"{key} is {old[key]} there, not {new[key]}"
                for key in new
                if old.get(key, new[key]) != new[key]
            ]
            reason = "; ".join(changed[:3]) or "its data or model differs"
            raise UserError(f"{self.path} holds another run: {reason}. Choose another --out.")
        if not self.plan.reuse and self.has_other_code():
            raise UserError(
                f"{self.path} holds a run of other code ({self.code().difference(self.plan.code)}). "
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
        with self._locked():
            self.check_owner(claimed=True)
            for folder in (self.path, *self.path.glob("*/")):
                remove_drafts(folder)
            if not self.is_complete():
                self._reopen(resolved)
            hosts.meet()
            yield

    def _reopen(self, resolved: dict[str, Any]) -> None:
        code, requested = self.final_code(), requested_settings(self.plan.config)
        if (self.path / "result.json").exists() and self.plan.stage == "finetune":
            remove(self.path / "checkpoints")  # the best epoch before them has gone with the model
        self._write("config.json", {"identity": self.plan.identity, **resolved, "requested": requested})
        self._write("code.json", asdict(code))
        for earlier in ("failure.json", "result.json"):
            (self.path / earlier).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        # Only the system's lock dies with its process.
        lock = FileLock(self.path / LOCK, fallback_to_soft=False, preserve_lock_file=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another process that is working in %s.", self.path)
            lock.acquire(poll_interval=0.5)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK):
                raise
            raise UserError(
                f"The file system of {self.path} has no locks. Choose another --out, or have it mounted "
                "with them (Lustre: flock; NFS: without nolock)."
            ) from None
        try:
            yield
        finally:
            lock.release()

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

    def finish(self, result: Result) -> Result:
        """Stamps the result with its code."""
        if hosts.writes():
            code = self.code()
            own = {Path(each.reference).name: digest(each.code) for each in self.plan.own.values()}
            codes = {"code": digest([code.package, code.begun_by]), "own_code": own}
            stamps = {"identity": code.stamp(self.plan.identity), "provenance": result["provenance"] | codes}
            if code.begun_by:
                stamps["caveats"] = [*result.get("caveats", ()), _RESUMED]
            self._write("result.json", result | stamps)
        return hosts.ask_writer(lambda: read_json(self.path / "result.json"))

    def _write(self, name: str, content: dict[str, Any]) -> None:
        write_json(self.path / name, {"format_version": FORMAT_VERSION, **content})
