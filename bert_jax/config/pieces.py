"""Settings that name a piece of the model or of training: a built-in one, or a user's own."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from bert_jax.config.references import is_reference, load_reference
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
