"""Streams the texts of a corpus, or of a file of queries, with their ids."""

import array
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.inputs import read_inputs
from bert_jax.data.labelled.names import name_key
from bert_jax.data.labelled.records import Columns, TextRecord
from bert_jax.data.labelled.table import source_files
from bert_jax.data.labelled.typed_tables import HUB_PREFIX
from bert_jax.data.sources import plain_suffix
from bert_jax.errors import UserError
from bert_jax.storage import digest, file_digest

_IDS = ("id", "docid", "documentid", "corpusid", "passageid", "pid", "queryid", "qid", "uid", "uuid", "guid")


class Passage(NamedTuple):
    id: str
    text: str
    where: str = ""


def read_single_texts(source: str, columns: Columns) -> Iterator[tuple[Row, str]]:
    """Each input's row and text, empty ones too."""
    for cells, record in read_inputs(source, replace(columns, pair="none" if columns.text else None), "text"):
        assert isinstance(record, TextRecord)
        if record.pair is not None:
            raise UserError(f"{record.where} has two columns of text. Choose one with --text.")
        yield Row(cells, record.where), record.text


@dataclass(frozen=True, eq=False)
class Passages:
    """Can be read any number of times. `source` is a file's name, or the texts themselves."""

    source: str | Sequence[str]
    columns: Columns = field(default_factory=Columns)

    def __iter__(self) -> Iterator[Passage]:
        """Without a column of ids, a passage's id is its number, counted from 1."""
        if not isinstance(self.source, str):
            yield from (Passage(str(number), text) for number, text in enumerate(self.source, 1))
            return
        for number, (row, text) in enumerate(read_single_texts(self.source, self.columns), 1):
            names = {name_key(name): name for name in row.cells}
            column = next((names[key] for key in _IDS if key in names), None)
            if "title" in names and len(names) > 1 + bool(column) and not self.columns.text:
                title = row.text(names["title"])
                text = text if title == text else f"{title} {text}".strip()
            name = row.text(column).strip() if column else str(number)
            if not name:
                raise UserError(f"{row.where} has no id in {column!r}. Fill it in, or remove the row.")
            yield Passage(name, text, row.where)

    def checked(self) -> Iterator[Passage]:
        """The passages, and then an error if there are none or two share an id. Keeps 8 bytes for each."""
        hashes = array.array("q")
        for passage in self:
            hashes.append(hash(passage.id))
            yield passage
        if not hashes:
            name = self.source if isinstance(self.source, str) else "The corpus"
            raise UserError(f"{name} holds no texts. Check it.")
        ordered = np.sort(hashes)
        if suspects := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist()):
            _refuse_repeats(passage for passage in self if hash(passage.id) in suspects)

    def identity(self) -> str:
        """A hash of the content, as it is read."""
        if isinstance(self.source, str) and not self.source.startswith(HUB_PREFIX):
            files = [(plain_suffix(path), file_digest(path)) for path in source_files(self.source)]
            return digest([files, asdict(self.columns)])
        content = hashlib.sha256()
        for passage in self:
            content.update(json.dumps(passage[:2]).encode())
        return content.hexdigest()


def _refuse_repeats(passages: Iterable[Passage]) -> None:
    seen: dict[str, str] = {}
    for passage in passages:
        if passage.id in seen:
            raise UserError(
                f"{passage.where} has a duplicate id: {passage.id[:60]!r} is also at {seen[passage.id]}. "
                "Give each row its own id."
            )
        seen[passage.id] = passage.where
