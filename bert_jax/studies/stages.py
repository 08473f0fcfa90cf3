"""The stages of a study that goes by its own results: tuning first, then more and more seeds."""

from dataclasses import replace

from bert_jax.studies.definition import FIRST_LOOK, Settings, Study
from bert_jax.studies.planning import Planner

_TUNING_OFFSET = 1000  # no study reports this many seeds


def point_names(study: Study) -> dict[str, dict[str, str]]:
    """For each arm to tune, its name at each grid point, with that point's label."""
    arms = [arm for arm, settings in study.arms.items() if study.points and "checkpoint" not in settings]
    return {arm: {f"{arm} {label}": label for label in study.points} for arm in arms}


def for_tuning(planner: Planner) -> Planner:
    """Every arm at every point, on seeds that are never reported."""
    study = replace(
        planner.study,
        arms=_at_every_point(planner.study),
        seeds=min(planner.study.seeds, FIRST_LOOK),
        seed_offset=_TUNING_OFFSET,
        looks=(),
        control=False,
        snapshot_tasks=(),
        claims=(),
        notes=("These runs only choose each arm's grid point.",),
    )
    return replace(planner, study=study, whole=replace(planner.whole, arms=_at_every_point(planner.whole)))


def tuned(planner: Planner, labels: dict[str, str]) -> Planner:
    """Each arm at the point that `labels` names, and any that is not run at the first."""
    whole = planner.whole
    labels = {arm: next(iter(whole.points)) for arm in point_names(whole)} | labels
    arms = whole.arms | {arm: whole.arms[arm] | whole.points[label] for arm, label in labels.items()}
    if whole.equal != "steps":  # the first arm sets the budget, which must stay that of the tuning
        arms = _at_every_point(whole) | arms
    study = replace(
        planner.study,
        arms={arm: arms[arm] for arm in planner.study.arms},
        tuned={arm: labels[arm] for arm in point_names(planner.study)},
    )
    return replace(planner, study=study, whole=replace(whole, arms=arms))


def with_seeds(planner: Planner, seeds: int) -> Planner:
    return replace(planner, study=replace(planner.study, seeds=seeds))


def _at_every_point(study: Study) -> dict[str, Settings]:
    return {
        name: study.arms[arm] | study.points[label]
        for arm, names in point_names(study).items()
        for name, label in names.items()
    }
