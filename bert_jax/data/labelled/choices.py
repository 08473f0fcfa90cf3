"""Reads multiple-choice questions: RACE, SWAG and tables of options."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from bert_jax.data.labelled.cells import Row, as_text, whole_number
from bert_jax.data.labelled.json_rows import parse_row
from bert_jax.data.labelled.names import CONTEXTS, LABELS, QUESTIONS, Table, name_key
from bert_jax.data.labelled.records import ChoiceRecord, Columns
from bert_jax.data.labelled.table import read_rows, read_table, refuse_mixed_splits
from bert_jax.data.limits import MAX_LINE_CHARACTERS
from bert_jax.errors import UserError

_ARCHIVE = re.compile(r"(?P<file>.+?\.(tar|tgz|tar\.(gz|bz2|xz)))(/(?P<folder>.*))?")
_OPTION_COLUMN = re.compile(r"(ending|option|choice)(\d+|[a-rt-z])|[a-h]")  # "options" is a list of them


def read_choices(source: str, columns: Columns) -> list[ChoiceRecord]:
    """`--text` names the question's column, `--pair` the context's and `--label` the right option's."""
    table = read_table(source, columns, choice_rows)
    layout = ChoiceLayout(table)
    label = table.require("label", LABELS, ["answer", "answerkey", "correct"])
    used = table.used(text=layout.question, pair=layout.context, label=label)
    records = [layout.record(row) for row in table.rows]
    answers = [row.text(label).strip() for row in table.rows]
    return [
        replace(record, label=index, columns=used)
        for record, index in zip(records, _option_indices(answers, records, layout.first), strict=True)
    ]


class ChoiceLayout:
    """Where a table keeps the parts of a question."""

    def __init__(self, table: Table) -> None:
        self.question, self.context = (
            table.column("text", QUESTIONS),
            table.column("pair", CONTEXTS, ["text"]),
        )
        self.group = table.column("group")
        self.listed = table.find("a single column of options", ["options", "choices", "endings"])
        spread = [name for name in table.names if _OPTION_COLUMN.fullmatch(name_key(name))]
        self.spread = sorted(spread, key=lambda name: (len(name_key(name)), name_key(name)))
        if self.question is None and self.context is None:
            raise table.error("there is no column 'question' or 'context'. Name them with --text and --pair")
        if self.listed is None and len(self.spread) < 2:
            raise table.error("there are no options. Add a list 'options', or columns option0, option1, …")
        # The number of the first option: columns option1, option2 … suggest labels that count from 1.
        self.first = int(self.listed is None and name_key(self.spread[0]).endswith("1"))

    def record(self, row: Row) -> ChoiceRecord:
        """The row's question, without its answer."""
        cells = row.items(self.listed) if self.listed else [row.cells.get(name) for name in self.spread]
        options = [as_text(cell, row.where) for cell in cells]
        while not self.listed and options and not options[-1].strip():
            options.pop()
        if len(options) < 2:
            raise UserError(f"{row.where} has {len(options)} options. Give it at least two.")
        context, question = row.optional_text(self.context) or "", row.optional_text(self.question) or ""
        return ChoiceRecord(context, question, tuple(options), None, row.group(self.group), row.where)


def archive_part(source: str) -> tuple[Path, str] | None:
    """The archive and the folder in it, for a source such as RACE.tar.gz/dev/high."""
    found = _ARCHIVE.fullmatch(source)
    if found and (path := Path(found["file"]).expanduser()).is_file():
        return path, found["folder"] or ""
    return None


def choice_rows(source: str, columns: Columns) -> Iterator[Row]:
    """A row per question. RACE keeps several under each article."""
    archive = archive_part(source)
    for row in _archived_rows(*archive, columns.encoding) if archive else read_rows(source, columns):
        if "questions" not in row.cells:
            yield row
            continue
        lists = {"question": row.items("questions"), "options": row.items("options")}
        if "answers" in row.cells:
            lists["answer"] = row.items("answers")
        if len(set(map(len, lists.values()))) > 1:
            raise UserError(
                f"{row.where}: questions, options and answers differ in number. Correct the lists."
            )
        shared = {
            key: cell for key, cell in row.cells.items() if key not in ("questions", "options", "answers")
        }
        for number, parts in enumerate(zip(*lists.values(), strict=True), 1):
            yield Row(shared | dict(zip(lists, parts, strict=True)), f"{row.where} (question {number})")


def _archived_rows(path: Path, folder: str, encoding: str) -> list[Row]:
    """The JSON files under a folder of a tar archive, in the order that the unpacked folder would give."""
    wanted = f"/{folder.strip('/')}/" if folder.strip("/") else "/"
    rows = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if not member.isfile() or name.name.startswith(".") or wanted not in f"/{name}":
                    continue
                if member.size > MAX_LINE_CHARACTERS:
                    raise UserError(f"{path}/{name} is over {MAX_LINE_CHARACTERS:,} bytes. Unpack it first.")
                if file := archive.extractfile(member):
                    rows[name] = parse_row(file.read().decode(encoding), f"{path}/{name}")
    except (tarfile.TarError, EOFError, OSError, zlib.error, UnicodeError, LookupError) as error:
        raise UserError(f"Can't read {path} ({error}). Check the file and --encoding.") from None
    refuse_mixed_splits(f"{path}{wanted}", map(str, rows))
    return [rows[name] for name in sorted(rows)]


def _option_indices(answers: list[str], records: list[ChoiceRecord], first: int) -> list[int]:
    """Reads all the answers in the one way that fits them all: as numbers, letters or the options' text."""
    numbers = [whole_number(answer) for answer in answers]
    first = 0 if 0 in numbers else first
    readings = [
        [-1 if number is None else number - first for number in numbers],
        [
            ord(answer.lower()) - ord("a") if len(answer) == 1 and answer.isascii() else -1
            for answer in answers
        ],
        [
            next((i for i, option in enumerate(record.options) if answer and option.strip() == answer), -1)
            for answer, record in zip(answers, records, strict=True)
        ],
    ]
    misfits = [
        [row for row, index in enumerate(indices) if not 0 <= index < len(records[row].options)]
        for indices in readings
    ]
    fewest = min(misfits, key=len)
    if fewest:
        record = records[fewest[0]]
        raise UserError(
            f"{record.where}: the answer {answers[fewest[0]][:60]!r} is none of the {len(record.options)} "
            f"options. Give every answer as a number from {first}, a letter from A, or the option's text."
        )
    fitting = {tuple(indices) for indices, wrong in zip(readings, misfits, strict=True) if not wrong}
    if len(fitting) > 1:
        raise UserError(
            f"{records[0].where}: the answers could be the options' positions or their text. "
            "Give them as letters if the options are numbers, and as numbers from 0 if they are letters."
        )
    return list(fitting.pop())
