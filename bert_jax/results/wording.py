"""What a table's numbers support, in words."""

import collections

from bert_jax.results.table import DIAGNOSTICS, Row, Table
from bert_jax.studies.definition import CONTROL

_NO_DIFFERENCE = "can't be told apart"


def heading(table: Table) -> list[str]:
    """What was asked, and at which scale and recipe it ran."""
    lines = [
        f"{manifest['name']} at {manifest['scale']} scale. {manifest['question']}".strip()
        for manifest in table.manifests
        if manifest["scale"]
    ]
    by_recipe = collections.defaultdict(list)
    for name, arm in table.arms.items():
        if arm.recipe:
            by_recipe[arm.recipe].append(name)
    return lines + [f"Pretraining of {', '.join(names)}: {recipe}." for recipe, names in by_recipe.items()]


def reading(row: Row, baseline: str) -> str:
    if row.arm == baseline:
        return "baseline"
    if row.delta is None:
        return "other data or seeds"
    if row.ci_low is None or row.ci_high is None:
        return "one seed: can't tell"
    if row.ci_low == row.ci_high:  # no spread says nothing about the noise
        return "identical" if row.delta == 0 else "no spread: can't tell"
    if row.ci_low <= 0 <= row.ci_high:
        return _NO_DIFFERENCE
    return "higher" if row.delta > 0 else "lower"


def findings(table: Table) -> list[str]:
    downstream = [row for row in table.rows if row.metric not in DIAGNOSTICS]
    blind = _metrics_without_gain(downstream)
    lines = [f"On {metric}, no arm is above {CONTROL}, so the verdicts leave it out." for metric in blind]
    for name in table.arms:
        mine = [
            row for row in downstream if row.arm == name and row.delta is not None and row.metric not in blind
        ]
        if _is_control(name):
            unclear = (row for row in mine if reading(row, table.baseline) == _NO_DIFFERENCE)
            lines += [f"On {row.metric}, {table.baseline} is not clearly above {name}." for row in unclear]
        elif mine:
            lines.append(_verdict(name, mine, table.baseline))
    for name, arm in table.arms.items():
        if arm.missing:
            counts = " and ".join(f"{count} {state}" for state, count in sorted(arm.missing.items()))
            lines.append(f"Not in the table: {counts} run(s) of {name}.")
    if any(row.ci_low is not None for row in table.rows):
        lines.append(
            f"Differences are from {table.baseline}, paired by pretraining seed. Intervals are 95% Student "
            "intervals, each on its own: among many, one in twenty misses by chance."
        )
    if any(row.metric in DIAGNOSTICS for row in table.rows):
        lines.append(
            "mlm_loss is on held-out text under fixed masks, and unigram_loss is what word frequencies score "
            "there. It favours arms trained on similar input, so it is a diagnostic, not a verdict."
        )
    return lines + [note for manifest in table.manifests for note in manifest["notes"]]


def _verdict(arm: str, rows: list[Row], baseline: str) -> str:
    differing = [
        f"{word} on {row.metric}" for row in rows if (word := reading(row, baseline)) in ("higher", "lower")
    ]
    if differing:
        others = "; elsewhere they can't be told apart" * (len(differing) < len(rows))
        return f"{arm} is {' and '.join(differing)} than {baseline}{others}."
    why = ": an interval needs two seeds or more" if all(row.ci_low is None for row in rows) else ""
    return f"{arm} can't be told apart from {baseline} on {', '.join(row.metric for row in rows)}{why}."


def _is_control(arm: str) -> bool:
    return arm.rpartition("/")[2] == CONTROL


def _metrics_without_gain(rows: list[Row]) -> list[str]:
    """A metric that no pretraining improves can't show which pretraining is better."""
    found = []
    for metric in dict.fromkeys(row.metric for row in rows):
        sign = -1 if metric.endswith(("loss", "mse")) else 1
        means = {row.arm: sign * row.mean for row in rows if row.metric == metric and row.mean is not None}
        if len(means) > 1 and _is_control(max(means, key=means.__getitem__)):
            found.append(metric)
    return found
