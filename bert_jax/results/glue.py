"""GLUE's official average (Wang et al. 2019, arXiv 1804.07461), in which each task counts once."""

from typing import Any, NamedTuple

from bert_jax.data.labelled.glue import MISMATCHED, glue_task
from bert_jax.results import scores
from bert_jax.results.scores import Score
from bert_jax.runs.folder import Result

ALL, WITHOUT_WNLI = AVERAGES = "glue", "glue-without-wnli"
_METRICS = {
    "cola": ("matthews",),
    "sst2": ("accuracy",),
    "mrpc": ("f1", "accuracy"),
    "stsb": ("pearson", "spearman"),
    "qqp": ("f1", "accuracy"),
    "mnli": ("accuracy", MISMATCHED),
    "qnli": ("accuracy",),
    "rte": ("accuracy",),
    "wnli": ("accuracy",),
}


class Average(NamedTuple):
    metric: str
    scores: list[Score]  # one for each fine-tuning seed
    data: Any
    lacks_mismatched: bool


def glue_name(task: str) -> str | None:
    """Of what a run's config calls its task."""
    return glue_task(task).name if task.lower().startswith("glue/") else None


def averages(results: dict[str, list[Result]]) -> list[Average]:
    """Of one model's results, by GLUE's name for the task. Many papers leave WNLI out."""
    found = []
    for metric, tasks in [(ALL, [*_METRICS]), (WITHOUT_WNLI, [x for x in _METRICS if x != "wnli"])]:
        if results.keys() >= set(tasks):
            repeats = zip(*([_task_score(x, task) for x in results[task]] for task in tasks), strict=False)
            lacks = any(MISMATCHED not in result["metrics"] for result in results["mnli"])
            data = lacks, *(scores.scored_items(results[task][0]) for task in tasks)
            found.append(Average(metric, [scores.mean(list(parts)) for parts in repeats], data, lacks))
    return found


def _task_score(result: Result, task: str) -> Score:
    metrics = [x for x in _METRICS[task] if x != MISMATCHED or x in result["metrics"]]
    return scores.mean([scores.downstream_score(result, task, metric) for metric in metrics])
