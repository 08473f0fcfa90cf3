"""MNLI's second dev set, which GLUE's average needs. It is scored once, and chooses nothing."""

from functools import partial
from pathlib import Path

from bert_jax.backend import Params
from bert_jax.backend.runner import forward
from bert_jax.data.labelled.glue import MISMATCHED, glue_part
from bert_jax.data.readers import HubData
from bert_jax.models.model import Transformer
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.folder import Result
from bert_jax.runs.selection import jackknife
from bert_jax.tasks.base import Records, Task
from bert_jax.tasks.catalogue import NamedTask


def mismatched_source(run: FinetuneSpec) -> str | None:
    """If the run reports on dev, and that is a whole folder or the hub's GLUE, which its identity covers."""
    glue, dev = NamedTask.find(run.task).glue, run.sources.get("dev")
    if glue is None or glue.name != "mnli" or dev is None or "test" in run.sources:
        return None
    on_hub = HubData.parse(dev)
    is_whole = not on_hub.split if on_hub else Path(dev).expanduser().is_dir()
    return glue_part(glue, dev, "dev_mismatched") if is_whole else None


def read_mismatched(run: FinetuneSpec) -> Records:
    source = mismatched_source(run)
    return NamedTask.find(run.task).read(source, "dev", run.columns) if source else ()


def add_mismatched(scores: Result, records: Records, task: Task, model: Transformer, params: Params) -> None:
    features = task.encode(records)
    outputs = task.outputs_to_score(partial(forward, model, params), features.examples)
    found = task.score(records, features, outputs)
    scores["metrics"][MISMATCHED] = found.metrics["accuracy"]
    if parts := jackknife(found):
        scores["jackknife"][MISMATCHED] = parts["accuracy"]
