"""Reads questions whose answers are spans of a context."""

import logging
from collections.abc import Iterator
from typing import Any

from bert_jax.data.labelled.cells import Row, as_text, nested, whole_number
from bert_jax.data.labelled.names import CONTEXTS, QUESTIONS, Table
from bert_jax.data.labelled.records import Columns, QuestionRecord
from bert_jax.data.labelled.table import read_rows, read_table
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)


def read_questions(source: str, columns: Columns) -> list[QuestionRecord]:
    """`--text` names the question's column, `--pair` the context's and `--label` the answers'."""
    table = read_table(source, columns, question_rows)
    question, context = question_columns(table)
    label = table.require("label", ["answers"], ["answer", "answertext"])
    offset, group = table.find("--label", ["answerstart", "answerstarts"], ["start"]), table.column("group")
    used = table.used(text=question, pair=context, label=label)
    records, guessed = [], []
    for row in table.rows:
        passage, asked = row.text(context), row.text(question)
        if not passage.strip() or not asked.strip():
            raise UserError(f"{row.where} lacks its question or its context. Fill it in, or remove the row.")
        answers = []
        for text, start in _stated_answers(row, label, offset, passage):
            if start in (None, "") and passage.count(text) > 1:
                guessed.append(row.where)
            answers.append((text, _checked_start(text, start, passage, row.where)))
        records.append(
            QuestionRecord(asked, passage, tuple(answers), row.group(group), row.where, columns=used)
        )
    if guessed:
        logger.warning(
            f"{len(guessed)} answers have no answer_start and occur more than once in their context, "
            f"such as {guessed[0]}. Took the first occurrence."
        )
    return records


def question_columns(table: Table) -> tuple[str, str]:
    return table.require("text", ["question"], QUESTIONS), table.require(
        "pair", ["context"], CONTEXTS, ["text"]
    )


def question_rows(source: str, columns: Columns) -> Iterator[Row]:
    return (question for row in read_rows(source, columns) for question in _flattened(row))


def _flattened(row: Row) -> Iterator[Row]:
    """A row per question, from SQuAD's articles or paragraphs. Other rows pass through."""
    key = next((key for key in ("paragraphs", "qas") if key in row.cells), None)
    if key is None:
        yield row
        return
    shared = {name: value for name, value in row.cells.items() if name != key}
    for child in row.items(key):
        if not isinstance(child, dict):
            raise UserError(f"{row.where}: {key!r} must hold objects, as in SQuAD's files.")
        cells = shared | child
        yield from _flattened(
            Row(cells, f"{row.where} (id {cells.get('id')})" if key == "qas" else row.where)
        )


def _stated_answers(row: Row, label: str, offset: str | None, context: str) -> list[tuple[str, Any]]:
    """(text, start or None) from SQuAD's list of objects, the hub's object of lists, or plain cells."""
    if row.cells.get("is_impossible") is True:
        return []
    value = row.value(label)
    if isinstance(value, str) and value not in context:  # "[1]" is an answer if the context has it
        value = nested(value)
    starts = nested(row.cells.get(offset or ""))
    if isinstance(value, dict):
        value, starts = Row(value, row.where).value("text"), value.get("answer_start")
    texts = value if isinstance(value, list) else [value]
    if not isinstance(starts, list):
        starts = [None] * len(texts) if starts in (None, "") or not texts else [starts]
    if len(starts) != len(texts):
        raise UserError(f"{row.where} has {len(texts)} answers but {len(starts)} starts. Give each its own.")
    answers = []
    for text, start in zip(texts, starts, strict=True):
        if isinstance(text, dict):
            text, start = Row(text, row.where).value("text"), text.get("answer_start")
        answers.append((as_text(text, row.where), start))
    return [(text, start) for text, start in answers if text.strip()]


def _checked_start(text: str, stated: Any, context: str, where: str) -> int:
    found = context.find(text)
    if found < 0:
        raise UserError(
            f"{where}: the answer {text[:60]!r} is not in the context. Copy it from there exactly."
        )
    start = found if stated in (None, "") else whole_number(stated)
    if start is None or not context.startswith(text, start):
        raise UserError(
            f"{where}: the answer {text[:60]!r} does not start at character {stated} of the context. "
            f"Correct answer_start; the answer first occurs at {found}."
        )
    return start
