"""Simulated studies with a known truth, put through the table's own code. Only the disk is left out."""

from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import stats

from bert_jax.results import arms as reading
from bert_jax.results.table import build_table
from tests.results import fakes

ITEMS, STRETCHES = 1000, 20


class Design(NamedTuple):
    arms: int
    tasks: int
    seeds: int
    finetune_seeds: int
    effect: float  # planted in arm 1 on task 0, in units of the latent ability
    uneven: bool = False  # the last arm is three times as noisy
    seed_noise: float = 0.02  # of a fine-tuning run's ability


class Rates(NamedTuple):
    false_claims: float  # the share of studies without an effect in which the table finds one
    coverage: float
    power: float
    t_test: float  # the power of a paired t-test on the planted contrast alone
    t_test_corrected: float  # the same with Bonferroni's correction for the table's contrasts


def _over_seeds(rng, design, effect):
    """Scores [arms, tasks, seeds, repeats]. Arms share each seed's luck, and tasks each checkpoint's."""
    arms, tasks, seeds, repeats = design[:4]
    truth = np.full((arms, tasks), 0.8)
    truth[1, 0] += effect
    noise = rng.normal(0, 0.004, (arms, 1, seeds, 1)) + rng.normal(0, 0.003, (arms, tasks, seeds, 1))
    noise = noise + rng.normal(0, 0.005, (arms, tasks, seeds, repeats))
    noise[-1] *= 3 if design.uneven else 1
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


def _table(scores, left_out):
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
    manifest = fakes.manifest(cells, map(str, range(tasks))) | {"claims": claims}

    def read_run(path):
        result = {"metrics": {}, "provenance": {"inputs": {"corpus": "c", "tokenizer": "t", "dev": "d"}}}
        if path.name != "pretrained":
            place = tuple(map(int, path.name.split()))
            result |= {"headline": "accuracy", "metrics": {"accuracy": scores[place], "examples": ITEMS}}
            result["jackknife"] = {} if left_out is None else {"accuracy": left_out[place]}
        return reading.Run(path, {"heldout": {"max_length": 8, "max_tokens": 8}}, result, "finished")

    with mock.patch.multiple(reading, _read_run=read_run, read_manifest=lambda path: (manifest, path)):
        return build_table([Path("study")])


def _finds_a_difference(table):
    verdicts = [(one.verdict, one.reason) for verdict in table.verdicts for one in verdict.evidence]
    return any(row.reading in ("higher", "lower") for row in table.rows) or any(
        verdict == "agrees" or reason == "the other way round" for verdict, reason in verdicts
    )


def simulate(design, studies):
    rng, draw = np.random.default_rng(0), _over_seeds if design.seeds > 1 else _one_checkpoint
    false_claims, covered, found, differences = [], [], [], []
    for _ in range(studies):
        false_claims.append(_finds_a_difference(_table(*draw(rng, design, 0.0)[:2])))
        scores, left_out, truth = draw(rng, design, design.effect)
        row = _table(scores, left_out).rows[1]
        covered.append(row.ci_low <= truth[1, 0] - truth[0, 0] <= row.ci_high)
        found.append(row.reading == "higher")
        differences.append((scores[1, 0] - scores[0, 0]).mean(-1))
    p = np.full(studies, np.nan)
    if design.seeds > 1:
        p = stats.ttest_1samp(differences, 0, axis=1).pvalue
    tests = (2 * design.arms - 3) * design.tasks
    rates = false_claims, covered, found, p < 0.05, p < 0.05 / tests
    return Rates(*(float(np.mean(x)) for x in rates))
