"""Reads texts that belong together: pairs, triplets, scored pairs, or a BEIR folder's judgements."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bert_jax.data.labelled import names
from bert_jax.data.labelled.beir import beir_folder, read_beir
from bert_jax.data.labelled.cells import Row, as_text, nested, read_numbers
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.labelled.names import Table, name_key
from bert_jax.data.labelled.passages import Passages
from bert_jax.data.labelled.records import Columns, Query, TextRecord
from bert_jax.data.labelled.table import read_table
from bert_jax.data.labelled.texts import (
    are_numbers,
    informative,
    named_label_column,
    refuse_empty,
    text_records,
)
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?(passages?|texts?|doc(ument)?s?|answers?)?\d*")
_SUBJECTS = [name for name in names.CLASSES if name not in ("class", "target")]
_GRADE = re.compile(r"relevan.*|grades?|judg.*")
_VERDICTS = dict.fromkeys(("true", "yes", "relevant", "entailment", "duplicate"), 1.0)
_VERDICTS |= dict.fromkeys(("false", "no", "irrelevant", "notrelevant", "notentailment", "notduplicate"), 0.0)


def read_matches(source: str, columns: Columns) -> list[Query] | list[TextRecord]:
    """Scored pairs come as `TextRecord`s, and all else as queries. `--label none` ignores any scores."""
    if beir_folder(source):
        return read_beir(source, columns)
    table = read_table(source, columns)
    rows, columns, group = table.rows, table.columns, table.column("group")
    # A category's number is no score.
    gradable = table if columns.label else table.without(table.matching(_SUBJECTS))
    label = None if columns.label == "none" else named_label_column(gradable, "regress")
    text, pair = _two_texts(table, table.without([label, group]))
    others = table.without([text, pair, label, group])
    negatives = [name for name in others.names if _NEGATIVE.fullmatch(name_key(name))]
    if negatives and label:
        raise table.error(f"there are both negatives and scores. Drop {label!r} with --label none")
    if label:
        if not columns.label and name_key(pair) == "hypothesis" and "2" in {x.text(label) for x in rows}:
            raise table.error(
                f"{label!r} may number NLI's classes. If it grades the pairs, name it with --label"
            )
        table.columns = replace(columns, text=text, pair=pair)
        return _grouped(text_records(table, [label], _scores(rows, label)))
    refuse_empty(table, text, pair)
    others = others.without(others.matching(_SUBJECTS))
    unexplained = [name for name, values in informative(others).items() if _is_label_like(name, values)]
    unexplained += [name for name in others.names if _grades(rows, name)]
    if unexplained and not negatives and columns.label != "none":
        raise table.error(f"{unexplained[0]!r} may grade the pairs. Name it with --label, or --label none")
    used = table.used(text=text, pair=pair, negatives=",".join(negatives) or "none")
    queries = [
        Query(
            row.text(text),
            group=row.group(group),
            where=row.where,
            columns=used,
            positives=_texts(row, pair),
            negatives=tuple(
                x for name in negatives if name in row.cells for x in _texts(row, name) if x.strip()
            ),
        )
        for row in rows
    ]
    for query in queries:
        if not query.positives:
            raise UserError(f"{query.where} has an empty list in {pair!r}. Fill it in, or remove the row.")
    if blank := [x.where for x in queries if not all(text.strip() for text in (x.text, *x.positives))]:
        logger.warning(f"{len(blank):,} pairs have an empty text, such as {blank[0]}. They are kept.")
    return _with_mirrors_grouped(queries)


def _is_label_like(column: str, values: list[Any]) -> bool:
    two_valued = len(values) > 2 and len(set(map(str, values))) == 2
    return (are_numbers(values) or two_valued) and not name_key(column).endswith("id")


def _grades(rows: Sequence[Row], column: str) -> bool:
    verdicts = sum(name_key(str(row.cells.get(column))) in _VERDICTS for row in rows)
    return bool(_GRADE.fullmatch(name_key(column))) or 4 * verdicts > len(rows)


def with_corpus(queries: Sequence[Query]) -> Sequence[Query]:
    """A table's pairs as a retrieval problem: find each text's matches among those of all rows."""
    if queries[0].corpus is not None:
        return queries
    texts = {loosely(text): text for query in queries for text in (*query.positives, *query.negatives)}
    corpus, ids = Passages(list(texts.values())), {key: str(number) for number, key in enumerate(texts, 1)}
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for query in queries:
        grades[loosely(query.text)].update((ids[loosely(text)], 1) for text in query.positives)
    return [
        replace(query, id=ids.get(key := loosely(query.text), ""), grades=grades[key], corpus=corpus)
        for query in queries
    ]


def _two_texts(table: Table, free: Table) -> tuple[str, str]:
    text, pair = table.column("text"), table.column("pair")
    firsts, seconds = zip(*names.PAIRS, strict=True)
    text = text or free.without([pair]).find("--text", *([key] for key in (*names.ANCHORS, *firsts)))
    pair = pair or free.without([text]).find("--pair", *([key] for key in (*names.MATCHES, *seconds, "text")))
    if text is None or pair is None or text == pair:
        raise table.error("can't tell which two columns hold the texts. Name them with --text and --pair")
    return text, pair


def _texts(row: Row, column: str) -> tuple[str, ...]:
    """A cell holds one text, or a list of them."""
    value = nested(row.value(column))
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return tuple(map(as_text, value))
    return (row.text(column),)


def _scores(rows: Sequence[Row], column: str) -> list[float]:
    words = [name_key(row.text(column)) for row in rows]
    return (
        [_VERDICTS[word] for word in words] if set(words) <= _VERDICTS.keys() else read_numbers(rows, column)
    )


def _grouped(records: list[TextRecord]) -> list[TextRecord]:
    """A query's passages stay on one side of a split."""
    return [replace(x, group=loosely(x.text)) if x.group is None else x for x in records]


def _with_mirrors_grouped(queries: list[Query]) -> list[Query]:
    """(a, b) and (b, a) stay on one side of a split."""
    pairs = [(loosely(query.text), loosely(query.positives[0])) for query in queries]
    known = set(pairs)
    return [
        replace(query, group=min(pair)) if query.group is None and pair[::-1] in known else query
        for query, pair in zip(queries, pairs, strict=True)
    ]
