"""The public data sets that the bundled studies use: on the hub, or in a folder of local copies."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bert_jax.data.labelled import GLUE
from bert_jax.data.labelled.names import name_key
from bert_jax.errors import UserError
from bert_jax.studies.definition import Downstream, Study

WIKITEXT, WIKIPEDIA = "wikitext-103", "wikipedia"
DATA_DIR = "{data-dir}"  # opens the path of data that is not on the hub
_GLUE = "hf:nyu-mll/glue"
# Name -> the kind of task, the hub's data set, and the patterns of its local training and dev data.
_OTHERS = {
    "squad": ("qa", "hf:rajpurkar/squad", "squad/train-v1.1.json*", "squad/dev-v1.1.json*"),
    "squad2": ("qa", "hf:rajpurkar/squad_v2", "squad/train-v2.0.json*", "squad/dev-v2.0.json*"),
    "race": ("choice", "hf:ehovy/race/all", "race/RACE/train", "race/RACE/dev"),
    "ner": ("tag", "hf:lhoestq/conll2003", "conll2003/eng.train*", "conll2003/eng.testa*"),
}
_MNLI_SUBSET = "pair_subsets/MNLI/train.*", "nli_dev/mnli/dev.*"
# The papers give these, where GLUE's own headline is another metric.
_PAPERS_METRICS = {"mrpc": "accuracy", "qqp": "accuracy"}


def public_task(name: str, **fields: Any) -> dict[str, Any]:
    """A GLUE task, "squad", "squad2", "race" or "ner", scored on its dev set as in the papers."""
    if name in GLUE:
        task = {"task": f"glue/{name}", "train": _GLUE, "metrics": _PAPERS_METRICS.get(name, ())}
    else:
        kind, source, *_ = _OTHERS[name]
        task = {"task": kind, "train": f"{source}:train", "dev": f"{source}:validation"}
    return task | {"as_paper": True} | fields


def with_local_data(study: Study, folder: Path | None) -> Study:
    """Takes from `folder` the paths under `DATA_DIR`, and all that it has of the study's hub data."""
    if folder is not None and not folder.is_dir():
        raise UserError(f"--data-dir {folder} is not a folder. Check the path.")
    study = _with_paths_in(folder, study)
    if folder is None:
        return study
    corpus = tuple(
        (_only(folder, "wikipedia*") or path) if path in (WIKITEXT, WIKIPEDIA) else path
        for path in study.corpus
    )
    tasks = {name: _local_task(task, folder, study.scale) for name, task in study.tasks.items()}
    local = replace(study, corpus=corpus, tasks=tasks)
    on_hub = {WIKITEXT, WIKIPEDIA} & {*study.corpus} or any(_is_public(task) for task in study.tasks.values())
    if on_hub and local == study:
        raise UserError(
            f"--data-dir {folder} has none of the study's data, such as wikipedia* or glue/SST-2."
        )
    return local


def _with_paths_in(folder: Path | None, study: Study) -> Study:
    def placed(path: str) -> Any:
        if not path.startswith(DATA_DIR):
            return path
        if folder is None:
            raise UserError(f"The study reads {path}. Name that folder with --data-dir.")
        return f"{folder}{path.removeprefix(DATA_DIR)}"

    corpus = tuple(map(placed, study.corpus))
    tasks = {
        name: replace(task, **{split: placed(path) for split, path in task.sources.items()})
        for name, task in study.tasks.items()
    }
    return replace(study, corpus=corpus, tasks=tasks)


def _is_public(task: Downstream) -> bool:
    return task.train == _GLUE or any(task.train == f"{source}:train" for _, source, *_ in _OTHERS.values())


def _local_task(task: Downstream, folder: Path, scale: str) -> Downstream:
    patterns = next((row[2:] for row in _OTHERS.values() if task.train == f"{row[1]}:train"), None)
    if task.train == _GLUE:
        name = name_key(task.task).removeprefix("glue")
        for place in sorted(folder.glob("glue/*")):
            if name_key(place.name) == name and any(place.glob("train.*")):
                return replace(task, train=str(place))
        patterns = _MNLI_SUBSET if name == "mnli" and scale != "paper" else None
    found = [_only(folder, pattern) for pattern in patterns or ()]
    if not found or not all(found):
        return task
    if patterns == _MNLI_SUBSET:
        task = replace(task, as_paper=False, note="MNLI was trained on a subset of its training set.")
    return replace(task, train=found[0], dev=found[1])


def _only(folder: Path, pattern: str) -> str | None:
    found = sorted(folder.glob(pattern))
    if len(found) > 1:
        raise UserError(f"--data-dir has both {found[0]} and {found[1]}. Keep one.")
    return str(found[0]) if found else None
