"""Runs a study stage by stage, as its results decide: tuning, and then seeds until the answer is clear."""

import logging
from dataclasses import replace
from pathlib import Path

from bert_jax.results.caveats import counted, listed
from bert_jax.results.decisions import best_point, undecided
from bert_jax.studies import stages
from bert_jax.studies.launcher import Launcher

logger = logging.getLogger(__name__)

_GOES_ON = "When these jobs have ended, repeat the command: their results decide what runs next."


def run_study(launcher: Launcher, wait: bool = True) -> Path:
    """Returns the last stage's manifest. Without `wait`, that is the first stage with jobs left."""
    planner = launcher.planner
    if points := stages.point_names(planner.study):
        tuning = replace(launcher, planner=stages.for_tuning(planner))
        manifest = tuning.launch(wait)
        if not (wait or tuning.has_ended()):
            logger.info(_GOES_ON)
            return manifest
        labels = {arm: names[best_point(manifest, list(names))] for arm, names in points.items()}
        planner = stages.tuned(planner, labels)
    *looks, last = planner.study.looks or [planner.study.seeds]
    for seeds in looks:
        look = replace(launcher, planner=stages.with_seeds(planner, seeds))
        manifest = look.launch(wait)
        if not (wait or look.has_ended()):
            logger.info(_GOES_ON)
            return manifest
        if not (pairs := undecided(manifest)):
            return manifest
        logger.info(f"{seeds} seeds leave {counted(len(pairs), 'comparison')} open, so the study goes on.")
    return replace(launcher, planner=stages.with_seeds(planner, last)).launch(wait)


def forecast_study(launcher: Launcher) -> str:
    planner, parts = launcher.planner, []
    if stages.point_names(planner.study):
        parts += ["Tuning:", replace(launcher, planner=stages.for_tuning(planner)).dry_run()]
        parts.append("Then, if each arm's first point is its best:")
        planner = stages.tuned(planner, {})
    parts.append(replace(launcher, planner=planner).dry_run())
    if later := planner.study.looks[1:]:
        parts.append(f"While a comparison is open, the seeds grow to {listed(map(str, later), 'and then')}.")
    return "\n\n".join(parts)
