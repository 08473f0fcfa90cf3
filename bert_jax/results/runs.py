"""Each run of a study, with the settings that vary and its metrics: for `status` and for pandas."""

import collections
import functools
from pathlib import Path
from typing import Any, NamedTuple

from bert_jax.config.overrides import BOOKKEEPING
from bert_jax.results import scores, settings
from bert_jax.results.table import Table
from bert_jax.results.wording import number
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.studies.archives import is_archive
from bert_jax.studies.manifest import read_manifest
from bert_jax.studies.status import Entry, entries, slurm_jobs, state_of

Values = dict[str, Any]
_FEW_SETTINGS = 3


class _Stored(NamedTuple):
    results: dict[Path, Result]
    varying: dict[Path, Values]  # of the runs that have started, within pretraining or within a task


def _read(listed: list[Entry]) -> _Stored:
    stages: dict[str | None, dict[Path, Values]] = collections.defaultdict(dict)
    config_of = functools.cache(lambda path: RunFolder(path).config())
    for entry in listed:
        if config := config_of(entry.path):
            if entry.task:
                values = settings.of_finetuning(config, with_model=entry.start is None)
                values.pop("finetune.seed")
                stages[entry.task][entry.path] = values
            elif not entry.is_control:  # it has next to no settings
                stages[None][entry.path] = settings.of_pretraining(config)
    varying: dict[Path, Values] = {}
    for runs in stages.values():
        first = next(iter(runs.values()))
        keys = dict.fromkeys(key for x in runs.values() for key in x | first if x.get(key) != first.get(key))
        shown = [key for key in keys if key.removeprefix("finetune.") not in BOOKKEEPING]
        varying |= {path: {key: values.get(key) for key in shown} for path, values in runs.items()}
    return _Stored({x.path: RunFolder(x.path).result() or {} for x in listed}, varying)


def run_records(table: Table) -> list[Values]:
    """`Results.runs` explains the columns."""
    arms = table.arms.values()
    listed = [entry._replace(arm=arm.name) for arm in arms for entry in arm.entries]
    stored = _read(listed)
    reported = {
        run.path
        for arm in arms
        for model in (arm, *arm.snapshots.values())
        for by_seed in model.reported.values()
        for runs in by_seed.values()
        for run in runs
    }
    parts: list[list[Values]] = []
    for entry in listed:
        result, start = stored.results[entry.path], entry.start or Path()
        place = {
            "arm": entry.arm,
            "seed": entry.seed,
            "stage": entry.task or "pretrain",
            "snapshot": entry.snapshot,
            "tokens": scores.tokens_seen(stored.results.get(start, {}), entry.snapshot),
            "repeat": entry.repeat,
            "chosen": entry.path in reported if entry.task else bool(result),
            "state": state_of(entry.path),
            "path": str(entry.path),
        }
        varying = (stored.varying.get(start, {}) if entry.start else {}) | stored.varying.get(entry.path, {})
        varying = {key: settings.spelled(x) if isinstance(x, list) else x for key, x in varying.items()}
        metrics = result.get("metrics", {}).items()
        parts.append([place, varying, {f"metric.{x}" if x in place else x: value for x, value in metrics}])
    columns = dict.fromkeys(name for kind in zip(*parts, strict=True) for part in kind for name in part)
    return [columns | place | varying | metrics for place, varying, metrics in parts]


def status_rows(path: Path) -> list[list[str]]:
    """With a header. Where many settings vary, a run shows only those that are not the first run's."""
    manifest, root = read_manifest(path)
    listed, jobs = entries(manifest, root), slurm_jobs(root)
    stored, rows = _read(listed), [["arm", "seed", "stage", "state", "score", "settings", "folder"]]
    firsts: dict[str | None, Values] = {}
    for entry in listed:
        values = stored.varying.get(entry.path, {})
        if len(values) > _FEW_SETTINGS:
            first = firsts.setdefault(entry.task, values)
            values = {key: value for key, value in values.items() if value != first.get(key)}
        shown = " ".join(f"{key}={settings.spelled(value)}" for key, value in values.items()) or entry.point
        stage = (entry.task or "pretrain") + (f" at step {entry.snapshot}" if entry.snapshot else "")
        score = _score(stored.results[entry.path], manifest["metrics"].get(entry.task))
        # An archive's runs are read from a copy in the cache, whose place would tell the user nothing.
        folder = entry.path.relative_to(root) if is_archive(path) else entry.path
        rows.append(
            [entry.arm, str(entry.seed), stage, state_of(entry.path, jobs), score, shown, str(folder)]
        )
    return rows


def _score(result: Result, metrics: list[str] | None) -> str:
    """The one that the table shows first."""
    if not result:
        return ""
    names = metrics or ([result["headline"]] if "headline" in result else scores.pretraining_metrics(result))
    if (name := next(iter(names), None)) not in result["metrics"]:
        return ""
    value = result["metrics"][name]
    return f"{name} {number(value, scores.in_points(str(name), [value]))}"
