"""Shows the package's log on standard error, with a bar for each run that reports progress.

Progress travels as log records, so that runs in other processes are shown like this one's.
"""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

from bert_jax.errors import printable

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_LINES_REMEMBERED = 1000
_STUDY = "All runs"
ROUTINE = {"routine": True}  # the `extra` of a line that every run logs, and that a study does not show


def report(title: str, step: int, steps: int, status: str) -> None:
    logger.info("%s: step %d/%d  %s", title, step, steps, status, extra={"bar": (title, step, steps, status)})


def report_study(ended: int, runs: int, status: str) -> None:
    line = ", ".join(filter(None, [f"{ended} of {runs} runs have ended", status]))
    logger.info("%s.", line, extra={"bar": (_STUDY, ended, runs, status)})


class Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()
        self._bars: Any = None
        self._rows: dict[str, Any] = {}
        self._last_lines: dict[str, float] = {}
        self._in_study = False

    def emit(self, record: logging.LogRecord) -> None:
        line = "Note: " * (record.levelno > logging.INFO) + printable(record.getMessage())
        bar = getattr(record, "bar", None)
        self._in_study |= bar is not None and bar[0] == _STUDY
        if self._in_study and hasattr(record, "routine"):
            return
        if bar is None:
            if line not in self._said:  # a study reads the same data for every run
                print(line, file=sys.stderr)
            if len(self._said) < _LINES_REMEMBERED:
                self._said.add(line)
        elif self._bars is not None or sys.stderr.isatty():
            self._draw(*bar)
        elif (
            time.monotonic() - self._last_lines.setdefault(bar[0], time.monotonic()) > _SECONDS_BETWEEN_LINES
        ):
            self._last_lines[bar[0]] = time.monotonic()
            print(line, file=sys.stderr)

    def _draw(self, title: str, step: int, steps: int, status: str) -> None:
        if self._bars is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
            self._bars = Progress(
                *columns,
                TextColumn("{task.fields[status]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._bars.start()
        if title not in self._rows:
            self._rows[title] = self._bars.add_task(printable(title), total=steps, status="")
        self._bars.update(self._rows[title], completed=step, status=printable(status))
        if step == steps:
            self._bars.remove_task(self._rows.pop(title))
        if not self._rows:
            self.close()

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
        self._bars, self._rows = None, {}


@contextlib.contextmanager
def showing() -> Iterator[None]:
    """Shows the package's log for a while, unless the program has set its level itself."""
    package = logging.getLogger("bert_jax")
    if package.level != logging.NOTSET:
        yield
        return
    with contextlib.closing(Display()) as handler:
        package.setLevel(logging.INFO)
        package.addHandler(handler)
        propagate, package.propagate = package.propagate, False
        try:
            yield
        finally:
            package.setLevel(logging.NOTSET)
            package.removeHandler(handler)
            package.propagate = propagate
