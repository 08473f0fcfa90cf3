"""The error for a user's mistake, and help with wording it."""

import contextlib
import difflib
import errno
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# Control characters but the line feed, those that reorder a line, and those that no encoding can write.
_UNPRINTABLE = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NO_SPACE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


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
        return printable(self.args[0])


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


def lack_of_space(error: Exception) -> str | None:
    """The system's words for it, if that is the cause. Libraries in C++ and Rust pass on only those."""
    number = getattr(error, "errno", None)
    causes = (os.strerror(code) for code in _NO_SPACE if code == number or os.strerror(code) in str(error))
    return next(causes, None)


@contextlib.contextmanager
def naming_a_full_disk(place: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not (cause := lack_of_space(error)):
            raise
        place = getattr(error, "filename", None) or place
        raise UserError(
            f"The disk of {place} is full ({cause}). Free some space and repeat the command."
        ) from None


def printable(text: str) -> str:
    """The text with all that a terminal would obey spelt out, as in `\\x1b`. Line feeds stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
