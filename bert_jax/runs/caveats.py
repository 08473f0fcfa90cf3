"""Whatever qualifies a score goes wherever the score goes."""

from typing import Any

from bert_jax.runs.folder import Result


def caveats_of(result: Result) -> list[str]:
    """Results without "caveats" have them as notes, after the one that says what was scored."""
    return [*result.get("notes", [])[1:], *result.get("caveats", [])]


def qualified(result: Result) -> dict[str, Any]:
    """The metrics, with a list of sentences under "caveats" if there are any."""
    caveats = caveats_of(result)
    return result["metrics"] | ({"caveats": caveats} if caveats else {})
