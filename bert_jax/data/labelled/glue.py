"""The nine GLUE tasks, read with the same label names from the original files, the hub or any table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bert_jax.data.labelled.labels import label_ids
from bert_jax.data.labelled.names import name_key
from bert_jax.data.labelled.records import Columns, TextRecord
from bert_jax.data.labelled.table import read_table
from bert_jax.data.labelled.texts import Kind, labelled_records, named_label_column, text_records
from bert_jax.data.readers import HUB_PREFIX, HubData
from bert_jax.errors import UserError, unknown

Split = Literal["train", "dev", "test"]
MISMATCHED = "mismatched_accuracy"  # MNLI's, on the genres that its training set lacks
DIAGNOSTIC = "diagnostic"  # a test set for MNLI's model, also called AX
_STEMS = {
    "train": ["train"],
    "dev": ["dev", "dev_matched", "validation", "validation_matched"],
    "test": ["msr_paraphrase_test", "test", "test_matched"],  # MRPC's own release has the labels
    "dev_mismatched": ["dev_mismatched", "validation_mismatched"],
    "test_mismatched": ["test_mismatched"],
    DIAGNOSTIC: ["diagnostic", "ax"],
}


@dataclass(frozen=True)
class GlueTask:
    """`labels` follow the hub's class ids, which the original files share where they use numbers."""

    name: str
    kind: Kind
    labels: tuple[str, ...]
    metric: str
    pairs: bool = True


GLUE = {
    task.name: task
    for task in (
        GlueTask("cola", "classify", ("unacceptable", "acceptable"), "matthews", pairs=False),
        GlueTask("sst2", "classify", ("negative", "positive"), "accuracy", pairs=False),
        GlueTask("mrpc", "classify", ("not_equivalent", "equivalent"), "f1"),
        GlueTask("stsb", "regress", (), "spearman"),
        GlueTask("qqp", "classify", ("not_duplicate", "duplicate"), "f1"),
        GlueTask("mnli", "classify", ("entailment", "neutral", "contradiction"), "accuracy"),
        GlueTask("qnli", "classify", ("entailment", "not_entailment"), "accuracy"),
        GlueTask("rte", "classify", ("entailment", "not_entailment"), "accuracy"),
        GlueTask("wnli", "classify", ("not_entailment", "entailment"), "accuracy"),
    )
}


def glue_task(name: str) -> GlueTask:
    """The task called "sst2", "SST-2" or "glue/sst-2"."""
    key = name_key(name).removeprefix("glue")
    if key not in GLUE:
        raise unknown("GLUE task", name, GLUE)
    return GLUE[key]


def read_glue(task: GlueTask | str, source: str, split: Split, columns: Columns) -> list[TextRecord]:
    """`split` picks the part of a folder or hub data set. A test set's hidden labels are None."""
    task = glue_task(task) if isinstance(task, str) else task
    source = _hub_split(task, source, split) if source.startswith(HUB_PREFIX) else _file(task, source, split)
    table = read_table(source, columns)
    column = named_label_column(table, task.kind)
    if column is None or all(str(row.cells.get(column)) in ("None", "-1", "-1.0") for row in table.rows):
        if split != "test":
            raise table.error("found no labels. Choose a split that has them, or name them with --label")
        records = text_records(table, [], [None] * len(table.rows))
    else:
        records = labelled_records(table, [column], task.kind, source)
    if task.pairs != (records[0].pair is not None) and table.columns.pair is None:
        shape = "pairs of texts" if task.pairs else "single texts"
        raise table.error(f"{task.name} has {shape}. Check the task, or name --text and --pair")
    if task.kind == "regress" or records[0].label is None:
        return records
    ids = label_ids(records, task.labels)
    return [replace(record, label=task.labels[i]) for record, i in zip(records, ids.tolist(), strict=True)]


def _hub_split(task: GlueTask, source: str, split: Split) -> str:
    """Completes hf:OWNER/glue with the task and the split."""
    data = HubData.parse(source)
    assert data is not None
    if data.repository.endswith("/glue") and not data.config:
        data = replace(data, config=task.name)
    is_matched = data.repository.endswith("/glue") and data.config == "mnli" and split != "train"
    usual = ("validation" if split == "dev" else split) + "_matched" * is_matched
    return str(replace(data, split=data.split or usual))


def _file(task: GlueTask, source: str, split: Split) -> str:
    """The split's file, if `source` is the task's folder or the folder of all the tasks."""
    if not (folder := Path(source).expanduser()).is_dir():
        return source
    if found := _in_folder(folder, task.name, split):
        return found
    raise UserError(f"{source} has no {split}.tsv for {task.name}. Name the file itself.")


def glue_part(task: GlueTask, source: str, part: str) -> str | None:
    """A part of the data, such as "test_mismatched", in the hub's GLUE, a folder, or beside a file."""
    if source.startswith(HUB_PREFIX):
        data = HubData.parse(source)
        if data is None or not data.repository.endswith("/glue"):
            return None
        if part == DIAGNOSTIC:
            return str(replace(data, config="ax", split="test"))
        split = part.replace("dev", "validation") + "_matched" * (task.name == "mnli" and "_" not in part)
        return str(replace(data, config=task.name, split=split))
    path = Path(source).expanduser()
    folder = path if path.is_dir() else path.parent
    if not folder.is_dir():
        return None
    if part != DIAGNOSTIC:
        return _in_folder(folder, task.name, part)
    places = (folder, folder.resolve().parent) if name_key(folder.resolve().name) == task.name else (folder,)
    return next(filter(None, (_in_folder(x, name, part) for x in places for name in _STEMS[part])), None)


def _in_folder(folder: Path, name: str, part: str) -> str | None:
    children = sorted(folder.iterdir())
    for child in children:
        if child.is_dir() and name_key(child.name) == name:
            return _in_folder(child, name, part)
    for stem in _STEMS[part]:
        for child in children:
            if child.is_file() and child.name.lower().partition(".")[0] == stem:
                return str(child)
    return None
