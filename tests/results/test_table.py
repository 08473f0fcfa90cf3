import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from bert_jax.errors import UserError
from bert_jax.results.api import table
from bert_jax.results.arms import read_sources
from tests.results import fakes
from tests.results.fakes import DIVERGED, UNFINISHED, study

SCORES = {
    "base": [[0.5, 0.7], 0.7, 0.8],
    "better": [0.65, 0.76, 0.84],
    "same": [0.62, 0.69, 0.79],
    "no-pretraining": [0.5, 0.59, 0.7],
}


def rows(paths, metric="sst2/accuracy", **options):
    return {row.arm: row for row in table(paths, **options).rows if row.metric == metric}


def text(paths, **options):
    return " ".join(table(paths, **options).format().split())


def test_rows_by_hand(tmp_path):
    found = rows(study(tmp_path, SCORES))
    assert dataclasses.astuple(found["base"])[2:10] == pytest.approx(
        (3, 0.7, 0.1, None, None, None, None, 0.7)
    )
    # The differences are 0.05, 0.06 and 0.04, so t(2) = 8.66; the control is not among the two tests.
    better = found["better"]
    assert (better.delta, better.ci_low, better.ci_high) == pytest.approx((0.05, 0.02516, 0.07484), abs=1e-5)
    # Its differences' squares add up to 77, and those of "same" to 6.
    assert better.p_corrected == pytest.approx((77 + 6) / 77 * (1 - (75 / 77) ** 0.5))
    assert [row.reading for row in found.values()] == ["baseline", "higher", "can't tell", "lower"]
    words = text(tmp_path)
    assert words.startswith(
        "test at small scale. Why? Against base, on sst2/accuracy (with 95% intervals): "
        "- better is 5.0 points higher (2.5 to 7.5). "
        "- same can't be told from the baseline: +0.0 points (-4.3 to +4.3). "
        "- no-pretraining, the control, is 10.3 points lower (8.9 to 11.8). "
    )
    assert "better 3 75.0 9.5 +5.0 [+2.5, +7.5] higher" in words
    assert "(majority class) 50.0" in words


def test_an_interval_that_excludes_zero_but_fails_the_correction_says_so(tmp_path):
    study(tmp_path, SCORES | {f"wild{x}": [0.5, 0.7, 0.9] for x in range(3)})
    better = rows(tmp_path)["better"]
    assert better.ci_low > 0 and better.reading == "could be chance"
    assert "(+2.5 to +7.5), but among 5 comparisons that could be chance" in text(tmp_path)


def test_a_clear_gain_over_the_control_is_never_put_down_to_chance(tmp_path):
    scores = {f"arm{x}": [0.58, 0.67, 0.76] for x in range(5)} | {"no-pretraining": [0.18] * 3}
    found = rows(study(tmp_path, scores), baseline="no-pretraining")
    assert found["arm0"].delta == pytest.approx(0.49) and found["arm0"].reading == "higher"


def test_what_is_detectable_stays_within_the_metrics_range(tmp_path):
    found = rows(study(tmp_path, {"base": [0.6, 0.61], "a": [0.9, 0.3], "b": [0.6, 0.611]}))
    assert found["a"].detectable is None and 0 < found["b"].detectable < 1


def test_the_median_is_over_all_runs(tmp_path):
    study(tmp_path, {"base": [[0.6, 0.61, 0.9], [0.62, 0.95, 0.99]]})
    assert "median" not in text(tmp_path) and "77.8 10.6 76.0" in text(tmp_path, median=True)


def test_lost_runs_are_shown_and_take_their_seed_along(tmp_path):
    scores = {
        "base": [0.6, 0.7, 0.8],
        "a": [[0.9, DIVERGED], 0.71, 0.83],
        "b": [UNFINISHED, float("nan"), 0.9],
    }
    found = rows(study(tmp_path, scores | {"c": [0.9] * 3}, pretrain={"c": {"state": DIVERGED}}))
    assert [(row.n, row.reading) for row in found.values()][2:] == [
        (1, "one seed: can't tell"),
        (0, "no result"),
    ]
    assert (found["a"].n, found["a"].delta) == (2, pytest.approx(0.02))
    words = text(tmp_path)
    assert "a and b, on sst2: 1 diverged run." in words and "c: 3 diverged runs." in words
    assert "b, on sst2: 1 unfinished run." in words and "3 diverged runs" in found["c"].caveats[0]
    assert "differences of a and b use only the seeds shared with base" in words


def with_jackknife(accuracy, seed):
    return {"accuracy": accuracy, "jackknife": accuracy + np.random.default_rng(seed).normal(0, 0.001, 20)}


@pytest.mark.parametrize(
    ("repeats", "jackknife", "covers", "words"),
    [
        (3, True, "fine-tuning seeds and test items", "not pretraining noise."),
        (1, True, "test items", "nor any fine-tuning noise"),
        (3, False, "fine-tuning seeds", "nor the choice of test items"),
        (1, False, None, "a verdict takes two seeds"),
    ],
)
def test_one_checkpoint_says_what_its_interval_covers(tmp_path, repeats, jackknife, covers, words):
    scores = {"base": [0.7, 0.71, 0.72], "a": [0.8, 0.812, 0.817]}
    if jackknife:
        scores = {arm: [with_jackknife(x, len(arm)) for x in values] for arm, values in scores.items()}
    study(tmp_path, {arm: [values[:repeats]] for arm, values in scores.items()})
    assert rows(tmp_path)["a"].ci_covers == covers and words in text(tmp_path)
    assert ("), for these checkpoints only" in text(tmp_path)) == bool(covers)


def test_the_only_surviving_seed_does_not_speak_for_the_arm(tmp_path):
    scores = {"base": [[0.7, 0.71]] * 2, "a": [[0.8, 0.811], [DIVERGED] * 2]}
    row = rows(study(tmp_path, scores, claims=[fakes.claim("a", "better", 0.1)]))["a"]
    assert row.ci_low > 0 and (row.reading, row.ci_covers) == ("one seed: can't tell", "fine-tuning seeds")
    assert "as one seed alone has scores" in text(tmp_path)


def test_a_released_model_is_one_checkpoint_however_many_seeds(tmp_path):
    row = rows(study(tmp_path, SCORES | {"base": [0.6, 0.7, 0.8]}, pretrain=None))["better"]
    assert (row.n, row.ci_covers, row.ci_low) == (1, "fine-tuning seeds", pytest.approx(0.02516, abs=1e-5))


def with_a_released_base(folder, tasks):
    path = study(folder, tasks=tasks) / "study.json"
    manifest = json.loads(path.read_text())
    manifest["cells"][0] |= {"pretrain": None, "checkpoint": "someone/model"}
    path.write_text(json.dumps(manifest))
    return folder


def test_every_seed_of_an_arm_is_set_against_a_released_model(tmp_path):
    seeds, repeats = [0.80, 0.83, 0.81], [0.7, 0.72, 0.75]
    repeated = {"base": [repeats], "a": [[x - 0.01, x, x + 0.01] for x in seeds]}
    with_a_released_base(tmp_path, {"sst2": repeated, "untrained": {"base": [0.7], "a": seeds}})
    row, welch = rows(tmp_path)["a"], stats.ttest_ind(seeds, repeats, equal_var=False)
    assert (row.ci_low, row.ci_high) == pytest.approx(welch.confidence_interval())
    assert rows(tmp_path, baseline="a")["base"].ci_low == pytest.approx(-row.ci_high)
    row, exact = rows(tmp_path, "untrained/accuracy")["a"], stats.ttest_1samp(np.subtract(seeds, 0.7), 0)
    assert (row.ci_low, row.ci_high) == pytest.approx(exact.confidence_interval())
    assert rows(tmp_path, "average")["a"].reading == "higher" and "†" not in text(tmp_path)


def test_a_released_model_that_was_fine_tuned_once_is_as_noisy_as_a_seed(tmp_path):
    seeds = [0.80, 0.83, 0.81]
    row = rows(with_a_released_base(tmp_path, {"sst2": {"base": [0.7], "a": seeds}}))["a"]
    assert (row.ci_low, row.ci_high) == pytest.approx(stats.ttest_ind(seeds, [0.7]).confidence_interval())


def test_a_grid_point_is_chosen_for_each_checkpoint(tmp_path):
    grids = {"sst2": ["slow", "fast"]}
    seeds = [[0.6, 0.9, 0.8, 0.8], [0.7, 0.7, 0.99, DIVERGED], [0.9, 0.9, 0.6, UNFINISHED]]
    row = rows(study(tmp_path / "a", {"base": seeds}, grids=grids))["base"]
    assert (row.n, row.mean) == (2, pytest.approx(0.75))
    words = text(tmp_path / "a")
    assert "base: fast / slow" in words and "1 diverged run at fast, so that point is passed over" in words
    assert "flatters" in words and "flatters" in row.caveats[-1]

    runs = [{"accuracy": 0.7, "dev_accuracy": 0.9}, {"accuracy": 0.8, "dev_accuracy": 0.6}]
    assert rows(study(tmp_path / "b", {"base": [runs]}, grids=grids))["base"].mean == 0.7
    assert "flatters" not in text(tmp_path / "b")


@pytest.mark.parametrize(
    ("run", "flag"),
    [
        ({}, None),
        ({"mlm_loss": 5.9, "train_mlm_loss": 5.9}, "plateau"),
        ({"lm_loss": 6.3, "train_lm_loss": 6.3}, "plateau"),
        ({"mlm_loss": 7.9, "train_mlm_loss": 0.1, "epochs": 20}, "Memorised"),
        ({"train_mlm_loss": 0.1}, None),
        ({"seen_mlm_loss": 3.0, "seen_unigram_loss": 6.4, "epochs": 20}, "Memorised"),
        ({"seen_mlm_loss": 3.0, "seen_unigram_loss": 5.4, "train_mlm_loss": 0.1, "epochs": 20}, None),
        ({"nsp_accuracy": 0.56, "train_nsp_loss": 0.68}, "coin"),
        ({"sop_accuracy": 0.5}, "coin"),
        ({"nsp_accuracy": 0.9, "mlm_accuracy": 0.5}, None),
        ({"topic_accuracy": 0.55, "topic_loss": 1.6}, None),
    ],
)
def test_pretraining_flags(tmp_path, run, flag):
    words = text(fakes.pretraining(tmp_path / "run", **run))
    assert [x for x in ("plateau", "Memorised", "coin") if x in words] == [flag] * bool(flag)


def test_scores_at_chance_are_flagged(tmp_path):
    tasks = {
        "sst2": {"base": [0.52, 0.5], "a": [0.5, 0.9]},
        "mrpc": {arm: [{"f1": 0.81, "matthews": 0.0}] * 2 for arm in ("base", "a")},
        "rank": {arm: [{"average_precision": 0.9, "matthews": 0.0}] * 2 for arm in ("base", "a")},
        "stsb": {arm: [{"spearman": 0.2}] * 2 for arm in ("base", "a")},
    }
    words = text(study(tmp_path, tasks=tasks))
    assert (
        "base, on sst2: At chance on accuracy." in words
        and "a, on sst2: At chance on accuracy, in 1 of 2" in words
    )
    assert "Every arm, on mrpc: At chance on f1." in words and words.count("At chance") == 3


def test_a_task_that_pretraining_does_not_help_is_flagged(tmp_path):
    words = text(study(tmp_path, SCORES | {"no-pretraining": [0.7, 0.7, 0.8]}))
    assert "No arm is clearly above the control on sst2/accuracy" in words


def test_a_continued_models_control_has_its_name_and_loss(tmp_path):
    scores = {"base": SCORES["base"], "starting-model": SCORES["no-pretraining"]}
    study(tmp_path, scores, pretrain={"starting-model": {"mlm_loss": 6.25}}, control="starting-model")
    words = text(tmp_path)
    assert "starting-model, the control, is 10.3 points lower" in words and "starting-model 3 6.250" in words
    assert "plateau" not in words


def test_another_baseline(tmp_path):
    assert rows(study(tmp_path, SCORES), baseline="better")["base"].delta == pytest.approx(-0.05)
    with pytest.raises(UserError, match="Did you mean 'better'"):
        table(tmp_path, "beter")


def test_scores_on_other_data_are_not_subtracted(tmp_path):
    paths = [
        study(tmp_path / name, {"x": SCORES["base"]}, data=x) for name, x in zip("abc", "xxy", strict=True)
    ]
    found = [(row.arm, row.delta, row.reading) for row in rows(paths).values()]
    assert found == [("a/x", None, "baseline"), ("b/x", 0, "identical"), ("c/x", None, "other data")]


def test_losses_that_are_not_comparable_stand_apart(tmp_path):
    runs = {
        "a": {},
        "b": {"settings": {"masking.rate": 0.4}},
        "c": {"tokenizer": "bpe"},
        "d": {"lm_loss": 3.0},
    }
    runs["e"] = {"settings": {"data.max_length": 64}}
    paths = [fakes.pretraining(tmp_path / name, **run) for name, run in runs.items()]
    assert {row.arm for row in table(paths).rows if row.delta is not None} == {"b"}
    blocks = [x.splitlines()[1:-1] for x in table(paths).format().split("\n\n") if "(word frequencies)" in x]
    assert ["".join(line[0] for line in lines) for lines in blocks] == ["ab", "c", "d", "e"]
    settings = "- a: data.max_length=128, masking.rate=0.15 - b: masking.rate=0.4 - e: data.max_length=64"
    assert settings in text(paths)


def test_arms_that_share_their_pretraining_show_it_once(tmp_path):
    manifest = json.loads((study(tmp_path, SCORES) / "study.json").read_text())
    for cell in manifest["cells"]:
        cell["pretrain"] = f"0-{cell['seed']}"
    fakes.write(tmp_path / "study.json", manifest)
    assert "base 3 4.020" in text(tmp_path) and "better 3 4.020" not in text(tmp_path)
    assert rows(tmp_path)["better"].reading == "higher"


def test_runs_that_are_reached_twice_count_once(tmp_path):
    first = study(tmp_path / "first", SCORES)
    copy = shutil.copytree(first, tmp_path / "copy")
    assert table([first, first]).rows == table(first).rows
    together = rows([first, copy, first / "1-0"], baseline="base")
    assert [row.p_corrected for row in together.values()] == [row.p_corrected for row in rows(first).values()]


def test_a_papers_score_stands_beside_ours_only_on_its_data(tmp_path):
    paper = {"same": {"sst2/accuracy": 0.925, "mlm_perplexity": 3.99}}
    ours = study(tmp_path / "a", SCORES, paper=paper, paper_tasks=["sst2"])
    assert rows(ours)["same"].paper == 0.925 and "arm mlm_perplexity same 3.990" in text(ours)
    other = study(tmp_path / "b", SCORES, paper=paper)
    assert rows(other)["same"].paper is None and "same 92.5 3.990" in text(other)


def test_time_shows_only_on_request(tmp_path):
    fast, slow = (study(tmp_path / str(x), SCORES, pretrain={"same": {"seconds": x}}) for x in (5, 777))
    for style in ("text", "markdown", "latex", "csv", "json"):
        assert table(fast).format(style) == table(slow).format(style)
    assert "777 515" in text(slow, timing=True)


def test_the_data_frame_holds_the_json_rows(tmp_path):
    results = table(str(study(tmp_path, SCORES)))
    frame, records = results.to_dataframe(), json.loads(results.format("json"))
    assert list(frame)[:9] == ["arm", "metric", "n", "mean", "sd", "delta", "ci_low", "ci_high", "paper"]
    assert frame["mean"].tolist() == [row["mean"] for row in records] and frame["paper"].dtype == float


def test_a_table_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from bert_jax.results.api import table; table(sys.argv[1]).format(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, study(tmp_path, SCORES)], text=True)
    assert not {"jax", "matplotlib", "jinja2", "pandas", "scipy.stats"} & set(loaded.split())


def test_an_arm_with_lost_runs_never_hides_behind_another_studys(tmp_path):
    first = study(tmp_path / "first", {"base": [0.8, 0.81]})
    second = shutil.copytree(first, tmp_path / "second")
    for result in second.glob("*sst2*/result.json"):
        result.rename(result.with_name("failure.json")).write_text('{"format_version": 1, "message": "NaN"}')
    assert [x.state for x in read_sources([first, second])[1]["second/base"].lost] == ["diverged"] * 2
