"""Streams the texts of a corpus, or of a file of queries, with their ids."""

import array
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bert_jax.cache import file_digest
from bert_jax.data.labelled.cells import Row
from bert_jax.data.labelled.inputs import read_inputs
from bert_jax.data.labelled.names import name_key
from bert_jax.data.labelled.records import Columns, TextRecord
from bert_jax.data.labelled.table import source_files
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.data.sources import plain_suffix
from bert_jax.errors import UserError
from bert_jax.storage import digest

_IDS, _QUERY_IDS = ("id", "uid", "uuid", "guid"), ("queryid", "qid")
_DOCUMENT_IDS = ("docid", "docno", "documentid", "corpusid", "passageid", "pid")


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
    are_queries: bool = False
    judged: bool = False  # judgements name them by id, so numbers must not stand in

    def __iter__(self) -> Iterator[Passage]:
        """Without a column of ids, a passage's id is its number, counted from 1, and a blank one is a gap."""
        if isinstance(self.source, str):
            found = self._read(self.source)
        else:
            found = (Passage("", text) for text in self.source)
        for number, passage in enumerate(found, 1):
            if passage.id or passage.text.strip() or self.are_queries:
                yield passage._replace(id=passage.id or str(number))

    def _read(self, source: str) -> Iterator[Passage]:
        for row, text in read_single_texts(source, self.columns):
            names = {name_key(name): name for name in row.cells}
            column = self._id_column(row, text, names)
            if not self.columns.text and not self.are_queries and names.keys() >= {"question", "answer"}:
                raise UserError(
                    f"{row.where} has a question and an answer. Choose one to search with --text."
                )
            if "title" in names and len(names) > 1 + bool(column) and not self.columns.text:
                title = row.text(names["title"])
                text = text if title == text else f"{title} {text}".strip()
            name = row.text(column).strip() if column else ""
            if column and not name:
                raise UserError(f"{row.where} has no id in {column!r}. Fill it in, or remove the row.")
            yield Passage(name, text, row.where)

    def _id_column(self, row: Row, text: str, names: dict[str, str]) -> str | None:
        keys = (*_QUERY_IDS, *_IDS) if self.are_queries else ("id", *_DOCUMENT_IDS, *_QUERY_IDS, *_IDS)
        if column := next((names[key] for key in keys if key in names), None):
            return column
        if list(row.cells) == ["0", "1"] and row.text("1") == text:  # no header
            return "0"
        if self.judged:
            raise UserError(f"{row.where} has no id for the judgements to name. Call its column _id.")
        return None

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
