"""Reads a folder in BEIR's layout: corpus.jsonl, queries.jsonl and qrels/<split>.tsv."""

import logging
from collections.abc import Sequence
from pathlib import Path

from bert_jax.data.labelled.cells import read_numbers
from bert_jax.data.labelled.names import JUDGEMENTS, Table
from bert_jax.data.labelled.passages import Passages
from bert_jax.data.labelled.records import Columns, Query
from bert_jax.data.labelled.table import READERS, read_table
from bert_jax.data.sources import plain_suffix
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)


def beir_folder(source: str) -> Path | None:
    """The folder, if `source` is one in this layout or a file in its qrels/."""
    path = Path(source).expanduser()
    if path.is_file():
        return path.absolute().parents[1] if path.absolute().parent.name == "qrels" else None
    return (
        path if (path / "qrels").is_dir() or (_tables(path, "corpus") and _tables(path, "queries")) else None
    )


def beir_file(folder: Path, *names: str) -> str:
    """The folder's table with the first of these names that it has, in any format."""
    for name in names:
        if len(found := _tables(folder, name)) > 1:
            raise UserError(f"{folder} has both {found[0].name} and {found[1].name}. Remove one.")
        if found:
            return str(found[0])
    suffix = ".tsv" if folder.name == "qrels" else ".jsonl"
    raise UserError(
        f"{folder} has no {names[0]}{suffix}. A BEIR folder holds corpus.jsonl, queries.jsonl, and in qrels/ "
        "a file for each split: train.tsv, dev.tsv, test.tsv."
    )


def beir_files(folder: Path) -> list[Path]:
    """Its data, without whatever else is kept there."""
    judgements = sorted(path for path in (folder / "qrels").glob("[!.]*") if path.is_file())
    return [*_tables(folder, "corpus"), *_tables(folder, "queries"), *judgements]


def judgements_file(source: str, splits: Sequence[str]) -> str:
    """For a BEIR folder, the file of the first of `splits` that it has. Any other source stays as it is."""
    folder = beir_folder(source)
    if folder is None:
        return source
    if Path(source).expanduser().is_dir():
        return beir_file(folder / "qrels", *splits)
    if "train" in splits and _stem(Path(source)) in ("dev", "test"):
        raise UserError(f"{source} holds judgements for scoring, not training. Give the folder as --train.")
    return source


def corpus_of(source: str, columns: Columns) -> Passages:
    """The passages of a BEIR folder, or of any other source."""
    folder = beir_folder(source)
    return (
        Passages(beir_file(folder, "corpus"), columns, judged=True) if folder else Passages(source, columns)
    )


def read_beir(source: str, columns: Columns) -> list[Query]:
    """The queries that the file `source`, in qrels/, judges, in the order of the folder's queries."""
    folder, plain = beir_folder(source), Columns(encoding=columns.encoding)
    assert folder is not None
    judged, places = _judgements(read_table(source, plain))
    corpus = corpus_of(source, plain)
    wanted = {document for _, document in places}
    texts = {passage.id: passage.text for passage in corpus.checked() if passage.id in wanted}
    queries = [
        Query(
            query.text,
            where=query.where,
            positives=tuple(texts[name] for name, grade in grades.items() if grade > 0 and name in texts),
            id=query.id,
            grades=grades,
            corpus=corpus,
        )
        for query in Passages(beir_file(folder, "queries"), plain, are_queries=True, judged=True).checked()
        if (grades := judged.get(query.id))
    ]
    for side, what, present, outcome in (
        (0, "query", {query.id for query in queries}, "They are left out"),
        (1, "document", texts, "Such a document counts as not found"),
    ):
        if missing := [(ids[side], where) for ids, where in places.items() if ids[side] not in present]:
            problem = (
                f"{len(missing):,} of {len(places):,} judgements name a missing {what}, "
                f"such as {missing[0][0]!r} at {missing[0][1]}."
            )
            if len(missing) == len(places):
                raise UserError(f"{problem} Check that the files in {folder} belong together.")
            logger.warning(f"{problem} {outcome}.")
    return queries


def _judgements(table: Table) -> tuple[dict[str, dict[str, float]], dict[tuple[str, str], str]]:
    """Each query's grades by document, and where each (query, document) stands."""
    rows, named = table.rows, [table.matching(keys)[:1] for keys in JUDGEMENTS]
    if not all(named) and table.names != ["0", "1", "2"]:
        raise table.error("judgements need the columns query-id, corpus-id and score. Name them so")
    query, document, score = (name for [name] in named) if all(named) else table.names
    judged: dict[str, dict[str, float]] = {}
    places: dict[tuple[str, str], str] = {}
    for row, grade in zip(rows, read_numbers(rows, score), strict=True):
        ids = row.text(query).strip(), row.text(document).strip()
        if judged.setdefault(ids[0], {}).setdefault(ids[1], grade) != grade:
            raise UserError(f"{row.where} and {places[ids]} grade one document differently. Remove one.")
        places.setdefault(ids, row.where)
    if repeats := len(rows) - len(places):
        logger.warning(f"{rows[0].where.rpartition(':')[0]} has {repeats:,} duplicate judgements.")
    return judged, places


def _stem(path: Path) -> str:
    return path.name.partition(".")[0].lower()


def _tables(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.glob("*") if _stem(path) == name and plain_suffix(path) in READERS)
