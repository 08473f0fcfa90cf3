"""Traces `train.profile` steps with JAX's profiler."""

import logging

import jax

from bert_jax.training import hosts
from bert_jax.training.run import LiveRun

logger = logging.getLogger(__name__)

_WARM_STEPS = 5  # the first ones wait for the compiler and for their batches


class Profiler:
    """Of runs that are trained together, the first gets the trace of them all.

    Of several hosts, only the first is traced. A resumed run is traced again.
    """

    def __init__(self, run: LiveRun) -> None:
        self._title, self._folder, self._tracing = run.title, run.folder / "profile", False
        done, count = run.progress.step, run.config.profile or 0
        first = 1 + max(done, min(done + _WARM_STEPS, run.steps - count))
        # The steps before which the trace starts and stops.
        self.switches = (first, first + count) if count else ()

    def switch(self) -> None:
        if self._tracing:
            self.close()
        elif hosts.writes():
            jax.profiler.start_trace(self._folder)
            self._tracing = True

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
            logger.info(f"{self._title}: the profile is in {self._folder}.")
