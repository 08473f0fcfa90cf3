"""Notes in the cache where the user's runs are and which models they start from, so `clean` spares those."""

from collections.abc import Iterable
from pathlib import Path

from bert_jax.cache import recall_all, remember
from bert_jax.config.overrides import flatten
from bert_jax.runs.spec import RunSpec

READS_A_MODEL = ("teacher", "data.miner")  # the settings that do


def note_use(out: Path, runs: Iterable[RunSpec]) -> None:
    """Before the runs begin, as a job may wait in a queue for days. `out` is a run's folder or a study's."""
    names = set()
    for run in runs:
        settings = flatten(run.config)
        names |= {settings.get(key) for key in READS_A_MODEL} | {None if run.parent else run.model}
    paths = (Path(name).expanduser() for name in names if name)
    use = {"folder": str(out.resolve()), "models": sorted(str(x.resolve()) for x in paths if x.is_dir())}
    remember("uses", use, use)


def known_uses() -> dict[Path, set[Path]]:
    """For each run or study that still exists, the models that it reads."""
    found = {Path(study["folder"]): set[Path]() for study in recall_all("studies")}
    for use in recall_all("uses"):
        found.setdefault(Path(use["folder"]), set()).update(map(Path, use["models"]))
    return {folder: models for folder, models in found.items() if folder.is_dir()}
