"""The stated limits on input, which keep a wrong file from filling the memory or the stack."""

from collections.abc import Iterator
from typing import TextIO

from bert_jax.errors import UserError

MAX_LINE_CHARACTERS = 16_000_000  # also of a record's text
MAX_DEPTH = 100  # of JSON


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
