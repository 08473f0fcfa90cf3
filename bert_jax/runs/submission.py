"""Writes predictions for GLUE's test sets as the archive that its leaderboard takes."""

import logging
import zipfile
from pathlib import Path
from typing import NamedTuple

from bert_jax.data.labelled import GLUE, Columns, TextRecord, read_glue
from bert_jax.data.labelled.glue import DIAGNOSTIC, glue_part
from bert_jax.errors import UserError
from bert_jax.inference import Model, load
from bert_jax.storage import atomic

logger = logging.getLogger(__name__)


class _File(NamedTuple):
    task: str  # whose model predicts it
    rows: int  # in the official test set
    part: str = "test"


_FILES = {
    "CoLA.tsv": _File("cola", 1063),
    "SST-2.tsv": _File("sst2", 1821),
    "MRPC.tsv": _File("mrpc", 1725),
    "STS-B.tsv": _File("stsb", 1379),
    "QQP.tsv": _File("qqp", 390_965),
    "MNLI-m.tsv": _File("mnli", 9796),
    "MNLI-mm.tsv": _File("mnli", 9847, "test_mismatched"),
    "QNLI.tsv": _File("qnli", 5463),
    "RTE.tsv": _File("rte", 3000),
    "WNLI.tsv": _File("wnli", 146),
    "AX.tsv": _File("mnli", 1104, DIAGNOSTIC),
}
_BY_NAME = ("mnli", "qnli", "rte")  # the others' classes are numbers


def write_submission(models: dict[str, tuple[str, str]], out: Path, fill: bool, code: list[str]) -> None:
    """`models` has a model and a source of data for each task. With `fill`, other files get one answer."""
    texts, sources = {}, {}
    for name, file in _FILES.items():  # all of them, before the first prediction
        if file.task in models and (part := glue_part(GLUE[file.task], models[file.task][1], file.part)):
            sources[name] = read_glue(file.task, part, "test", Columns())
        elif file.task in models and file.part == "test":
            raise UserError(
                f"{models[file.task][1]} has no test set of {file.task}. Name GLUE's with --data."
            )
    for name, records in sources.items():
        task = _FILES[name].task
        if len(records) != _FILES[name].rows:
            logger.warning(
                f"{name} has {len(records):,} rows, but the leaderboard expects {_FILES[name].rows:,}."
            )
        logger.info(f"Predicting {name} with {models[task][0]}.")
        texts[name] = _predictions(load(models[task][0], code=code), task, records)
    if missing := [name for name in _FILES if name not in texts]:
        if fill:
            texts |= {name: [_spelt(_FILES[name].task, 0)] * _FILES[name].rows for name in missing}
            logger.warning(
                f"{', '.join(missing)}: every row has the same answer, as there is no model or data."
            )
        else:
            logger.warning(f"The leaderboard also needs {', '.join(missing)}. --fill gives them one answer.")
    with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in texts.items():
            archive.writestr(
                name, "index\tprediction\n" + "".join(f"{i}\t{x}\n" for i, x in enumerate(lines))
            )


def _predictions(model: Model, task: str, records: list[TextRecord]) -> list[str]:
    found = model.predict({"text": record.text, "pair": record.pair} for record in records)
    labels = GLUE[task].labels
    return [_spelt(task, labels.index(x["label"]) if labels else x["score"]) for x in found]


def _spelt(task: str, value: float) -> str:
    """Of a class's id, or of STS-B's score, which must be from 0 to 5."""
    if not GLUE[task].labels:
        return f"{min(max(value, 0), 5):.3f}"
    return GLUE[task].labels[int(value)] if task in _BY_NAME else str(value)
