"""What a running study asks of its results so far: whether to add seeds, and each arm's best grid point."""

from pathlib import Path
from statistics import fmean

from bert_jax.errors import UserError
from bert_jax.results.scores import sign
from bert_jax.results.table import BY_CHANCE, NO_SPREAD, ONE_SEED, UNCLEAR, build_table


def undecided(manifest: Path) -> list[tuple[str, str]]:
    """The pairs of arms that neither differ on the primary score nor lie within the margin.

    Only pairs that more pretraining seeds could settle count, and the control decides nothing.
    """
    table = build_table([manifest])
    seeded = [name for name, arm in table.arms.items() if len(arm.seeds) > 1 and not arm.is_control]
    return [
        (arm, against)
        for index, against in enumerate(seeded)
        for arm in seeded[index + 1 :]
        if (key := (arm, against, table.primary)) in table.contrasts
        and table.reading(key) in (UNCLEAR, BY_CHANCE, ONE_SEED, NO_SPREAD)
    ]


def best_point(manifest: Path, points: list[str]) -> str:
    """Of the arms `points`, the one with the best primary score. One that lost a seed is passed over."""
    table = build_table([manifest])
    arms, metric = [table.arms[name] for name in points], table.primary
    whole = [arm for arm in arms if len(arm.values(metric)) == len(arm.seeds)]
    if not whole:
        raise UserError(f"Runs diverged at every point, from {points[0]} to {points[-1]}. Change study.grid.")
    if len({arm.scored_on[metric] for arm in whole}) > 1:
        raise UserError(
            f"study.grid changes what {metric} is measured on, so it can't choose a point. Add a task."
        )
    return max(whole, key=lambda arm: sign(metric) * fmean(arm.values(metric).values())).name
