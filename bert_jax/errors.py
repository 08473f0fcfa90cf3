"""The error for a user's mistake, and help with wording it."""

import difflib
import re
from collections.abc import Iterable

# Control characters but the line feed, those that reorder a line, and those that no encoding can write.
_UNPRINTABLE = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class DivergedError(UserError):
    """Training met a loss or gradient that is not finite."""


class NetworkError(UserError):
    """A download failed, and may well work the next time."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. Like Ctrl-C, it passes through `except Exception`."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)  # both, so that it can travel between processes
        self.signal = int(signal)

    def __str__(self) -> str:
        return self.args[0]


def unknown(what: str, name: object, choices: Iterable[object]) -> UserError:
    """The error for a name that is not among `choices`, offering the nearest one."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    message = f"Unknown {what} {name!r}."
    if nearest:
        message += f" Did you mean {nearest[0]!r}?"
    if len(names) <= 16 or not nearest:
        message += f" Choose from: {', '.join(names[:40])}{', …' if len(names) > 40 else ''}."
    return UserError(message)


def printable(text: str) -> str:
    """The text with all that a terminal would obey spelt out, as in `\\x1b`. Line feeds stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
