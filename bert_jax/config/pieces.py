"""Settings that name a piece of the model or of training: a built-in one, or a user's own."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_jax.config.references import is_reference, load_reference, located, reference_file
from bert_jax.errors import UserError


def resolve(name: str, built_in: Mapping[str, Any]) -> Any:
    return load_reference(name) if is_reference(name) else built_in[name]


def call_with(piece: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Passes those of the `offered` keywords that the piece asks for by name."""
    asked = _parameters(piece)
    return piece(*arguments, **{name: value for name, value in offered.items() if name in asked})


@functools.lru_cache(maxsize=64)
def _parameters(piece: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(piece).parameters)


def broken(piece: Any, complaint: str) -> UserError:
    """The error for a piece that breaks its contract, with the line that defines it."""
    try:
        place = f"{inspect.getfile(piece)}:{inspect.getsourcelines(piece)[1]}: "
    except (OSError, TypeError):
        place = ""
    return UserError(f"{place}{getattr(piece, '__name__', piece)} {complaint}")


@contextlib.contextmanager
def blaming(*references: Any) -> Iterator[None]:
    """Turns an error in the block into one that names the last line of these pieces that it passed."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not references:
            raise
        files = {str(reference_file(reference)) for reference in references}
        passed = [
            frame.filename for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files
        ]
        raise located(error, Path(passed[-1] if passed else " or ".join(references))) from None


def place_of(reference: str) -> str:
    return reference.rpartition(":")[0]
