"""Simulated studies with a known truth, put through the table's own code. Only the disk is left out."""

import contextlib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import stats

from bert_jax.results import arms as reading
from bert_jax.results.decisions import best_point, undecided
from bert_jax.results.table import build_table
from tests.results import fakes

ITEMS, STRETCHES = 1000, 20
TUNING_SEEDS = 3
STUDY = Path("study")


class Design(NamedTuple):
    arms: int
    tasks: int
    seeds: int
    finetune_seeds: int
    effect: float  # planted in arm 1 on task 0, in units of the latent ability
    uneven: bool = False  # the last arm is three times as noisy
    seed_noise: float = 0.02  # of a fine-tuning run's ability
    shared: bool = False  # the effect is in every task
    looks: tuple[int, ...] = ()  # of --seeds auto; the last is `seeds`
    points: int = 1  # of a grid over which each arm is tuned
    step: float = 0.0  # a point scores this much less for each step from the arm's best


class Rates(NamedTuple):
    false_claims: float  # the share of studies without an effect in which any row or verdict finds one
    wrong_claims: float  # the same, but for differences that the chosen grid points truly have
    coverage: float  # of arm 1's difference on the average
    coverage_of_last: float  # of the last arm's, which may be the noisy one
    power: float  # arm 1's average reads "higher"
    seeds: float  # the mean number used, with the effect
    # If each task were tested for itself, under Holm's correction: arm 1 passes on task 0, or on any task.
    power_by_task: float
    power_by_any_task: float


def _over_seeds(rng, design, effect, noisy=1):
    """Scores [arms, tasks, seeds, repeats]. Arms share each seed's luck, and tasks each checkpoint's."""
    arms, tasks, seeds, repeats = design[:4]
    truth = np.full((arms, tasks), 0.8)
    truth[1, : tasks if design.shared else 1] += effect
    noise = rng.normal(0, 0.004, (arms, 1, seeds, 1)) + rng.normal(0, 0.003, (arms, tasks, seeds, 1))
    noise = noise + rng.normal(0, 0.005, (arms, tasks, seeds, repeats))
    noise[-noisy:] *= 3 if design.uneven else 1
    return truth[..., None, None] + rng.normal(0, 0.01, (seeds, 1)) + noise, None, truth


def _one_checkpoint(rng, design, effect):
    """Right or wrong on each item, by its difficulty for all arms, for one arm, and for one run."""
    arms, tasks, _, repeats = design[:4]
    ability = np.full((arms, tasks), 1.0)
    ability[1, 0] += effect
    luck = rng.normal(0, design.seed_noise, (arms, tasks, 1, repeats, 1))
    if repeats == 1:  # the interval then holds for that fine-tuning run only
        luck[:] = 0
    latent = rng.normal(0, 1, (tasks, 1, 1, ITEMS)) + rng.normal(0, 0.3, (arms, tasks, 1, 1, ITEMS))
    right = ability[..., None, None, None] + luck + latent + rng.normal(0, 0.3, (*luck.shape[:4], ITEMS)) > 0
    by_stretch = right.reshape(*right.shape[:4], STRETCHES, -1).mean(-1)
    left_out = (by_stretch.sum(-1, keepdims=True) - by_stretch) / (STRETCHES - 1)
    spread = np.sqrt(1 + 0.3**2 + 0.3**2 + design.seed_noise**2 * (repeats > 1))
    return right.mean(-1), left_out, stats.norm.cdf(ability / spread)


@contextlib.contextmanager
def _stored(scores, left_out=None, looks=()):
    arms, tasks, seeds, repeats = scores.shape
    cells = [
        {
            "arm": str(arm),
            "seed": seed,
            "pretrain": "pretrained",
            "finetune": {str(t): [f"{arm} {t} {seed} {r}" for r in range(repeats)] for t in range(tasks)},
        }
        for arm in range(arms)
        for seed in range(seeds)
    ]
    # As in a ladder, each arm is said to beat the one before.
    claims = [fakes.claim(str(arm), "better", 0.004, str(arm - 1)) for arm in range(1, arms)]
    manifest = fakes.manifest(cells, map(str, range(tasks))) | {"claims": claims, "looks": list(looks)}

    def read_run(path):
        result = {"metrics": {}, "provenance": {"inputs": {"corpus": "c", "tokenizer": "t", "dev": "d"}}}
        if path.name != "pretrained":
            place = tuple(map(int, path.name.split()))
            result |= {"headline": "accuracy", "metrics": {"accuracy": scores[place], "examples": ITEMS}}
            result["jackknife"] = {} if left_out is None else {"accuracy": left_out[place]}
        return reading.Run(path, {"heldout": {"max_length": 8, "max_tokens": 8}}, result, "finished")

    with mock.patch.multiple(reading, _read_run=read_run, read_manifest=lambda path: (manifest, path)):
        yield


def _tuning_loss(rng, design):
    """How far below its best each arm's chosen point truly is [arms]. Arms are best at different points."""
    arms, points = np.arange(design.arms), np.arange(design.points)
    below = design.step * abs(points - arms[:, None] % design.points)
    tuning = design._replace(arms=below.size, seeds=TUNING_SEEDS)
    scores = _over_seeds(rng, tuning, 0.0, noisy=design.points)[0] - below.reshape(-1, 1, 1, 1)
    with _stored(scores):
        best = [int(best_point(STUDY, [str(arm * design.points + x) for x in points])) for arm in arms]
    return below.ravel()[best]


def run_study(rng, design, effect):
    """Its last table, the scores in it, and each arm's true average."""
    scores, left_out, truth = (_over_seeds if design.seeds > 1 else _one_checkpoint)(rng, design, effect)
    if design.points > 1:
        lost = _tuning_loss(rng, design)
        scores, truth = scores - lost[:, None, None, None], truth - lost[:, None]
    for seeds in design.looks or [design.seeds]:
        with _stored(scores[:, :, :seeds], left_out, design.looks):
            if seeds == design.seeds or not undecided(STUDY):
                return build_table([STUDY]), scores[:, :, :seeds], truth.mean(1)


def _differences_found(table):
    """The pairs of arms that any row or verdict tells apart."""
    pairs = [(row.arm, table.baseline) for row in table.rows if row.reading in ("higher", "lower")]
    for verdict in table.verdicts:
        if any(one.verdict == "agrees" or one.reason == "the other way round" for one in verdict.evidence):
            pairs.append((verdict.claim["arm"], verdict.claim["against"]))
    return [(int(arm), int(against)) for arm, against in pairs]


def passes_by_task(scores):
    """Whether arm 1 beats arm 0 on each task, by paired t-tests under Holm's correction, with SciPy alone."""
    means = scores.mean(-1)
    differences = np.concatenate([means[1:] - means[0], means[2:] - means[1:-1]])
    p = stats.ttest_1samp(differences, 0, axis=-1).pvalue
    ordered = np.sort(p, axis=None)
    passed = np.cumprod(ordered < 0.05 / np.arange(p.size, 0, -1)).sum()
    return np.isin(p[0], ordered[:passed]) & (differences[0].mean(-1) > 0)


def simulate(design, studies):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(studies):
        table, _, truth = run_study(rng, design, 0.0)
        pairs = _differences_found(table)
        claims = bool(pairs), any(truth[arm] == truth[against] for arm, against in pairs)
        table, scores, truth = run_study(rng, design, design.effect)
        rows = [row for row in table.rows if row.metric == "average"]
        covered = [rows[x].ci_low <= truth[x] - truth[0] <= rows[x].ci_high for x in (1, -1)]
        by_task = passes_by_task(scores) if design.seeds > 1 and not design.looks else [np.nan]
        found = rows[1].reading == "higher"
        outcomes.append([*claims, *covered, found, rows[1].n, by_task[0], max(by_task)])
    return Rates(*map(float, np.mean(np.array(outcomes, float), 0)))
