"""Lets training choose the moment at which a signal stops it."""

import contextlib
import signal
import threading
from typing import Any

from bert_jax.errors import Interrupted

# SIGUSR2 is submitit's notice of preemption or of the time limit.
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2


class StopRequest(contextlib.ExitStack):
    """In its block, notes signals instead of acting on them. Look at it once more after the block."""

    def __init__(self) -> None:
        super().__init__()
        self.signal, self.interrupts = 0, 0  # the first to arrive, and how many were Ctrl-C
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number)
            # Workers and background jobs ignore Ctrl-C on purpose.
            if (number, before) != (signal.SIGINT, signal.SIG_IGN):
                self.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
                signal.signal(number, self.receive)

    @property
    def is_urgent(self) -> bool:
        """Only a second Ctrl-C: a scheduler sends several signals as a matter of course."""
        return self.interrupts > 1

    def receive(self, number: int, frame: Any) -> None:
        self.signal = self.signal or number
        self.interrupts += number == signal.SIGINT
        if number == signal.SIGINT and self.is_urgent:
            raise Interrupted(
                "Stopped at once. The same command carries on from the last checkpoint.", number
            )


def stopped(title: str, number: int, step: int) -> Interrupted:
    name = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
    return Interrupted(f"{title}: stopped by {name} after step {step}. The same command carries on.", number)
