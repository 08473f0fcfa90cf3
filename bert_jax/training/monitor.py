"""Shows and records a run as it goes: a progress bar, metrics.jsonl, TensorBoard events and trackers."""

import contextlib
import json
import mmap
import os
import time
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from bert_jax import progress
from bert_jax.training import hosts
from bert_jax.training.trackers import Tracker, open_tracker

_SECONDS_BETWEEN_REPORTS = 0.5


class Monitor:
    """Does nothing on hosts that don't write."""

    def __init__(self, folder: Path, title: str, done: int, steps: int, trackers: Iterable[str] = ()) -> None:
        self.title, self.steps, self._active = title, steps, hosts.writes()
        self._trackers: list[Tracker] = []
        self._finished = False
        self._last_shown = time.monotonic()
        if not self._active:
            return
        _drop_lines_after(lines := folder / "metrics.jsonl", done)
        # Each attempt has a file of events, and TensorBoard reads them in the order of their names.
        events = folder / f"events.out.tfevents.{time.time():.6f}"
        with contextlib.ExitStack() as files:
            self._lines = files.enter_context(lines.open("a", buffering=1))
            # TensorBoard's own writer has a thread, whose failure on a full disk would go unheard.
            self._events = RecordWriter(files.enter_context(events.open("wb")))
            self._add_event(file_version="brain.Event:2")
            # Tells TensorBoard to drop the later steps of an earlier attempt.
            self._add_event(step=done + 1, session_log=SessionLog(status=SessionLog.START))
            for kind in dict.fromkeys(trackers):
                self._trackers.append(tracker := open_tracker(kind, folder, title))
                files.callback(lambda tracker=tracker: tracker.close(self._finished))  # type: ignore[misc]
            self._files = files.pop_all()
        if steps:
            progress.report(title, done, steps, "compiling")

    def show(
        self, step: int, loss: float, token_rate: float, utilisation: float, seconds_left: float
    ) -> None:
        """`utilisation` is 0 if it is not known."""
        is_due = time.monotonic() - self._last_shown > _SECONDS_BETWEEN_REPORTS
        if self._active and is_due and step < self.steps:
            self._last_shown, left = time.monotonic(), timedelta(seconds=round(seconds_left))
            speed = f"{token_rate:,.0f} tokens/s" + f"  {utilisation:.0%} MFU" * (utilisation > 0)
            progress.report(self.title, step, self.steps, f"loss {loss:.3f}  {speed}  {left} left")

    def record(self, step: int, group: str, values: dict[str, float]) -> None:
        if self._active:
            named = {f"{group}/{name}": value for name, value in values.items()}
            self._lines.write(json.dumps({"step": step} | named) + "\n")
            scalars = [{"tag": name, "simple_value": value} for name, value in named.items()]
            self._add_event(step=step, summary={"value": scalars})
            for tracker in self._trackers:
                tracker.log(step, named)

    def conclude(self, scores: dict[str, dict[str, float]]) -> None:
        """The scores of the run's result, by group."""
        for group, values in scores.items():
            self.record(self.steps, group, values)
        self._finished = True

    def _add_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()

    def close(self) -> None:
        if self._active:
            if self.steps:
                progress.report(self.title, self.steps, self.steps, "ended")
            self._files.close()


def _drop_lines_after(path: Path, step: int) -> None:
    """A resumed run repeats the steps after its checkpoint, and a killed one may have left half a line.

    It reads from the end, and so only what it drops.
    """
    path.touch()
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n") + 1
        while end:
            start = text.rfind(b"\n", 0, end - 1) + 1
            with contextlib.suppress(ValueError):
                if json.loads(text[start:end])["step"] <= step:
                    break
            end = start
    os.truncate(path, end)
