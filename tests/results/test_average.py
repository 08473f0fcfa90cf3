"""The primary score, and the decisions that rest on it."""

import numpy as np
import pytest
from scipy import stats

from bert_jax.errors import UserError
from bert_jax.results.api import table
from bert_jax.results.decisions import best_point, undecided
from tests.results import fakes
from tests.results.fakes import DIVERGED, study

BASE = np.array([0.70, 0.72, 0.74])
NOISE = np.array([-1, 0, 1])


def task(**differences):
    return {"base": list(BASE)} | {arm: list(BASE + difference) for arm, difference in differences.items()}


def rows(folder, metric="average"):
    return {row.arm: row for row in table(folder).rows if row.metric == metric}


def words(folder):
    return " ".join(table(folder).format().split())


def without_tasks(folder, losses, **pretrain):
    cells = [
        {"arm": arm, "seed": seed, "pretrain": f"{arm}{seed}", "finetune": {}}
        for arm in losses
        for seed in range(3)
    ]
    for cell in cells:
        arm, seed = cell["arm"], cell["seed"]
        fakes.pretraining(
            folder / cell["pretrain"], seed, mlm_loss=losses[arm][seed], **pretrain.get(arm, {})
        )
    fakes.write(folder / "study.json", fakes.manifest(cells, []))
    return folder


def test_the_average_is_a_paired_t_test_of_each_seeds_mean(tmp_path):
    tasks = {"sst2": task(a=[0.03, 0.01, 0.02]), "rte": task(a=[0.0, 0.022, 0.008])}
    row, expected = rows(study(tmp_path, tasks=tasks))["a"], stats.ttest_1samp([0.015, 0.016, 0.014], 0)
    assert (row.mean, row.p_corrected) == pytest.approx((0.735, expected.pvalue))
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(expected.confidence_interval()))
    assert "on the average of 2 tasks (with 95% intervals): - a is 1.5 points higher (1.3 to 1.7)." in words(
        tmp_path
    )


def test_adding_a_task_costs_no_power(tmp_path):
    scores = task(a=0.02 + NOISE / 150, b=NOISE / 200)
    one, five = (study(tmp_path / str(n), tasks={f"t{x}": scores for x in range(n)}) for n in (1, 5))
    assert rows(five)["a"].reading == "higher"
    assert rows(five)["a"].p_corrected == pytest.approx(rows(one)["a"].p_corrected)
    assert "average" not in words(one)


def test_a_task_passes_only_once_the_average_has(tmp_path):
    up, down = 0.05 + NOISE / 1000, -0.05 + NOISE / 1000
    study(tmp_path, tasks={"sst2": task(a=up, b=up), "rte": task(a=up, b=down)})
    assert [rows(tmp_path, "sst2/accuracy")[arm].reading for arm in "ab"] == ["higher", "higher, uncorrected"]
    assert "b is within ±0.3 points of the baseline." in words(tmp_path)


def test_a_seed_needs_every_task(tmp_path):
    tasks = {"sst2": task(a=0.0, b=0.0), "rte": task() | {"a": [DIVERGED, 0.8, 0.8], "b": [DIVERGED] * 3}}
    found = rows(study(tmp_path, tasks=tasks))
    assert (found["a"].n, found["a"].mean) == (2, pytest.approx(0.765)) and "diverged" in found["a"].caveats[
        0
    ]
    assert found["b"].reading == "no result" and "b has no result." in words(tmp_path)


def test_only_scores_in_points_are_averaged(tmp_path):
    errors = {"base": [{"mse": 0.9}] * 3, "a": [{"mse": 0.1}] * 3}
    study(tmp_path, tasks={"rating": errors, "sst2": task(a=0.01), "rte": task(a=0.03)})
    assert rows(tmp_path)["a"].delta == pytest.approx(0.02)
    assert "on rating: The task is not in the average" in words(tmp_path)


def test_averages_over_other_tasks_are_not_subtracted(tmp_path):
    paths = [study(tmp_path / x, tasks={"sst2": task(), x: task()}) for x in ("rte", "mrpc")]
    assert rows(paths)["mrpc/base"].reading == "other data"
    assert rows(paths, "sst2/accuracy")["mrpc/base"].reading == "identical"


def test_one_checkpoints_average_covers_the_items_of_every_task(tmp_path):
    stretches = np.random.default_rng(0).normal(0.7, 0.05, (2, 2, 20))  # tasks, arms, stretches

    def run(scores):
        return [{"accuracy": scores.mean(), "jackknife": (scores.sum() - scores) / 19}]

    tasks = {name: {"base": run(base), "a": run(a)} for name, (base, a) in zip("xy", stretches, strict=True)}
    row, expected = rows(study(tmp_path, tasks=tasks))["a"], stats.ttest_rel(*stretches.mean(0)[::-1])
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(expected.confidence_interval()))


def test_a_study_without_tasks_rests_on_its_loss(tmp_path):
    losses = {"base": 4 + BASE, "a": 3.8 + BASE + NOISE / 100, "b": 4 + BASE + NOISE / 100}
    text = words(without_tasks(tmp_path, losses))
    assert (
        "on mlm_loss, where lower is better (with 95% intervals): - a is 0.200 lower (0.175 to 0.225)" in text
    )
    assert "b is within ±0.025 of the baseline" in text and not undecided(tmp_path)


def test_a_small_difference_gets_the_digits_it_needs(tmp_path):
    assert "a is 0.04 points higher (0.02 to 0.06)" in words(study(tmp_path, task(a=4e-4 + NOISE / 1e4)))


@pytest.mark.parametrize(
    ("difference", "fields", "is_open"),
    [
        (0.05 + NOISE / 1000, {}, False),
        (NOISE / 1000, {}, False),
        (NOISE / 1000, {"margin": 0.001}, True),
        (NOISE / 100, {}, True),
        (0.03 + NOISE / 100, {}, False),
        (0.03 + NOISE / 100, {"looks": [3, 5, 10]}, True),
        (0.0, {}, False),
    ],
)
def test_seeds_are_added_until_a_difference_shows_or_is_too_small(tmp_path, difference, fields, is_open):
    others = {"no-pretraining": [0.4, 0.7, 0.6], "lost": [DIVERGED] * 3}
    assert undecided(study(tmp_path, task(a=difference) | others, **fields)) == [("a", "base")] * is_open


def test_a_table_keeps_the_intervals_that_its_seed_rule_needs(tmp_path):
    row = rows(study(tmp_path, task(a=NOISE / 100), looks=[3, 5, 10]))["a"]
    assert row.ci_high == pytest.approx(stats.ttest_1samp(NOISE / 100, 0).confidence_interval(0.985).high)
    assert "stopping at 3, 5 or 10 seeds" in words(tmp_path)


def test_the_best_point_has_the_best_primary_score_and_all_its_seeds(tmp_path):
    tasks = {"sst2": task(a=0.02, b=-0.01, c=0.2), "rte": task(a=-0.03, b=0.02) | {"c": [0.9, 0.9, DIVERGED]}}
    assert best_point(study(tmp_path / "tasks", tasks=tasks), ["base", "a", "b", "c"]) == "b"
    with pytest.raises(UserError, match="diverged at every point"):
        best_point(tmp_path / "tasks", ["c"])
    without_tasks(tmp_path / "loss", {"a": [4] * 3, "b": [3] * 3, "c": [2] * 3}, c={"tokenizer": "other"})
    assert best_point(tmp_path / "loss", ["a", "b"]) == "b"
    with pytest.raises(UserError, match="Add a task"):
        best_point(tmp_path / "loss", ["a", "c"])


def test_a_best_point_at_the_edge_is_flagged(tmp_path):
    grid = [f"rate={rate} decay={decay} unit=word" for rate in (1e-05, 0.001, 0.1) for decay in (0, 0.1)]
    tuned = {"base": grid[2], "a": grid[0], "b": grid[3]}
    found = rows(study(tmp_path / "a", task(a=0.0, b=0.0), tuned=tuned, tuning_grid=grid))
    edges = {arm: [text.split("(")[1].split(")")[0] for text in row.caveats] for arm, row in found.items()}
    assert edges == {"base": [], "a": ["rate=1e-05"], "b": ["decay=0.1"]}
    assert f"chosen on other seeds. base: {grid[2]};" in words(tmp_path / "a")

    scores = {"base": [[0.7, 0.8, 0.7]] * 2, "a": [[0.7, 0.8, 0.9]] * 2}
    text = words(study(tmp_path / "b", scores, grids={"sst2": ["rate=1", "rate=2", "rate=3"]}))
    assert "- a, on sst2: The best point is at the grid's edge (rate=3)" in text and text.count("edge") == 1
