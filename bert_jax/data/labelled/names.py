"""Finds a table's columns by the names that people give them."""

import copy
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.records import Columns, TrainedColumns
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

_ROLES = ("text", "pair", "label")

# Names are listed as `name_key` spells them.
PAIRS = (
    ("text", "pair"),
    ("text", "textpair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("1string", "2string"),
    ("question", "sentence"),
    ("query", "passage"),
    ("query", "document"),
)
TEXTS = (
    *("sentence", "message", "review", "comment", "commenttext", "reviewtext", "tweet", "utterance"),
    *("content", "body", "description", "document", "passage", "question", "query", "input"),
)
LABELS = ("label", "labels", "goldlabel")
CLASSES = ("category", "categories", "class", "intent", "sentiment", "topic", "tag", "tags", "target")
SCORES = ("score", "rating", "stars", "similarity", "relatednessscore", "quality", "isduplicate")
IDS = ("id", "idx", "index", "uid", "uuid", "guid", "unnamed0")
CONTEXTS = ("context", "article", "passage", "paragraph", "sent1")
QUESTIONS = ("question", "query", "sent2")
WORDS = ("tokens", "words")
ANCHORS = ("anchor", "query", "question", "sent0")
MATCHES = ("positive", "positives", "pos", "passage", "document", "answer", "context", "sent1")
JUDGEMENTS = (("queryid", "qid"), ("corpusid", "docid", "documentid", "pid"), ("score", "relevance", "label"))

_KNOWN = {*sum(PAIRS, ()), *TEXTS, *LABELS, *CLASSES, *SCORES, *IDS, *CONTEXTS, *QUESTIONS, *WORDS}
_KNOWN |= {*ANCHORS, *JUDGEMENTS[0], *JUDGEMENTS[1]}


def name_key(name: str) -> str:
    """A column's name without case, spaces, punctuation or the " (2)" of a repeated one."""
    return re.sub(r" \(\d+\)$|[\W_]", "", name[:200].casefold())


def header_names(columns: Columns) -> set[str]:
    """The names that mark a row as the header."""
    return _KNOWN | chosen_names(columns)


def chosen_names(columns: Columns) -> set[str]:
    """The names that the user gave, now or when the model was trained."""
    saved = columns.saved if isinstance(columns, TrainedColumns) else {}
    chosen = [columns.text, columns.pair, columns.group, columns.label, *map(saved.get, _ROLES)]
    parts = [part for name in chosen if name for part in (name, *name.split(","))]
    return {name_key(name) for name in parts if not name.strip().isdecimal()} - {""}


class Table:
    """Some rows, the names of their columns, and the user's choices among those."""

    def __init__(self, rows: Sequence[Row], columns: Columns, quiet: bool = False) -> None:
        self.rows, self.example = rows, rows[0]
        self.names = list(dict.fromkeys(name for row in rows for name in row.cells))
        self.columns = self._completed(columns, quiet)

    def without(self, taken: Sequence[str | None]) -> "Table":
        rest, excluded = copy.copy(self), set(taken)
        rest.names = [name for name in self.names if name not in excluded]
        return rest

    def matching(self, keys: Sequence[str]) -> list[str]:
        return [name for name in self.names if name_key(name) in keys]

    def find(self, option: str, *tiers: Sequence[str]) -> str | None:
        """The column with a name from the first tier that has any. Two such columns are an error."""
        for keys in tiers:
            found = self.matching(keys)
            if len(found) > 1:
                raise self.error(f"both {found[0]!r} and {found[1]!r} fit. Choose with {option}")
            if found:
                return found[0]
        return None

    def named(self, choice: str, option: str) -> str:
        """The column of that name, or of that number counted from 0."""
        if choice in self.names:
            return choice
        if found := self.find(option, [name_key(choice)]):
            return found
        if choice.strip().isdecimal() and int(choice) < len(self.names):
            return self.names[int(choice)]
        raise self.error(f"there is no column {choice!r}. Correct {option}")

    def column(self, role: str, *tiers: Sequence[str]) -> str | None:
        """The one that the user chose as "text", "pair", "label" or "group", or else one from the tiers."""
        choice = getattr(self.columns, role)
        return self.find(f"--{role}", *tiers) if choice is None else self.named(choice, f"--{role}")

    def require(self, role: str, *tiers: Sequence[str]) -> str:
        if (found := self.column(role, *tiers)) is None:
            raise self.error(f"there is no column {tiers[0][0]!r}. Name the right one with --{role}")
        return found

    def _completed(self, columns: Columns, quiet: bool) -> Columns:
        """Where the user chose no column, the one that the model was trained on, if it is here."""
        if not isinstance(columns, TrainedColumns):
            return columns
        saved, found, keys = columns.saved, {}, set(map(name_key, self.names))
        taken = {name_key(name) for role in _ROLES if (name := getattr(columns, role))}
        # A column's number means something only in another table without a header, and of the same width.
        alike = self.names == [str(position) for position in range(saved.get("width", 0))]
        for role in _ROLES:
            name = saved.get(role)
            if name is None or getattr(columns, role) is not None or name_key(name) in taken:
                continue
            parts = [name] if name_key(name) in keys else name.split(",")
            present = alike if name.isdecimal() else name == "none" or keys.issuperset(map(name_key, parts))
            if present:
                found[role] = name
            elif role != "label" and len(self.names) > 1 and not quiet:
                logger.warning(
                    f"{self.example.where} lacks the column {name!r}, which the model was trained on. "
                    f"Check the one that is read instead, or name it with --{role}."
                )
        return replace(columns, **found)

    def used(self, **roles: str | None) -> dict[str, Any]:
        """Prints which column has each role, and gives what a model must remember of that."""
        shown = [
            f"{role} = {name}" + f" ({str(self.example.cells.get(name))[:24]!r})" * name.isdecimal()
            for role, name in roles.items()
            if name
        ]
        logger.info(f"Columns: {', '.join(shown)}.")
        saved: dict[str, Any] = {}
        for role in _ROLES:
            name, choice = roles.get(role), getattr(self.columns, role)
            if name and (choice or not name.isdecimal()):  # a number that was found is found again
                saved[role] = name
            elif choice == "none":
                saved[role] = choice
        return saved | {"width": len(self.names)} if any(map(str.isdecimal, saved.values())) else saved

    def error(self, problem: str) -> UserError:
        listed = [f"{name[:40]} ({str(self.example.cells.get(name, ''))[:24]!r})" for name in self.names[:20]]
        more = ", …" if len(self.names) > 20 else ""
        return UserError(f"{self.example.where}: {problem}. The columns are: {', '.join(listed)}{more}.")
