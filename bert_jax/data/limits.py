"""The stated limits on input, which keep a wrong file from filling the memory or the stack."""

from collections.abc import Iterator
from typing import Any, TextIO

from bert_jax.errors import UserError

MAX_LINE_CHARACTERS = 16_000_000  # also of a record's text
MAX_DEPTH = 100


def bounded_lines(file: TextIO, name: object) -> Iterator[str]:
    """The file's lines with their ends. An overlong one is refused before it fills the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise too_long(f"{name}:{number}")
        yield line


def bounded_text(text: str, where: str) -> str:
    if len(text) > MAX_LINE_CHARACTERS:
        raise too_long(where)
    return text


def too_long(where: str) -> UserError:
    return UserError(f"{where} is longer than {MAX_LINE_CHARACTERS:,} characters. Split it.")


def check_depth(value: Any, where: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (item for held in level for item in (held.values() if isinstance(held, dict) else held))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise too_deep(where)


def too_deep(where: str) -> UserError:
    return UserError(f"{where} nests JSON more than {MAX_DEPTH} levels deep. Flatten it.")
