import numpy as np
import pytest

from bert_jax.results.render import as_text
from bert_jax.results.table import build_table
from tests.results.fakes import claim, study

BASE = np.array([0.70, 0.72, 0.74])


def arms(difference, reach):
    """Arm a's 95% interval is difference ± reach."""
    return {"base": list(BASE), "a": list(BASE + difference + np.array([-1, 0, 1]) * reach / 2.4841)}


def judged(folder, claims, **arguments):
    table = build_table([study(folder, claims=claims, **arguments)])
    return table.verdicts, " ".join(as_text(table).split())


@pytest.mark.parametrize(
    ("direction", "difference", "reach", "verdict"),
    [
        ("better", 0.02, 0.01, "agrees"),
        ("better", 0.02, 0.03, "can't tell"),
        ("better", -0.02, 0.01, "disagrees"),
        ("better", 0, 0.009, "disagrees"),
        ("better", 0, 0.011, "can't tell"),
        ("worse", -0.02, 0.01, "agrees"),
        ("worse", 0.02, 0.01, "disagrees"),
        ("no-worse", 0, 0.009, "agrees"),
        ("no-worse", 0.05, 0.03, "agrees"),
        ("no-worse", 0.02, 0.05, "can't tell"),
        ("no-worse", -0.012, 0.005, "can't tell"),
        ("no-worse", -0.03, 0.01, "disagrees"),
        ("equal", 0.002, 0.007, "agrees"),
        ("equal", 0.002, 0.009, "can't tell"),
        ("equal", 0.03, 0.01, "disagrees"),
        ("equal", 0, 0, "can't tell"),
    ],
)
def test_verdicts_at_a_margin_of_one_point(tmp_path, direction, difference, reach, verdict):
    _, words = judged(tmp_path, [claim("a", direction, 0.01)], sst2=arms(difference, reach))
    assert f"{verdict.capitalize()} at this scale" in words


def test_a_lower_error_is_better(tmp_path):
    scores = {arm: [{"mse": x} for x in values] for arm, values in arms(-0.02, 0.01).items()}
    assert judged(tmp_path, [claim("a", "better", 0.01)], sst2=scores)[0][0].verdict == "agrees"


def test_the_scale_qualifies_the_verdict(tmp_path):
    found = {
        scale: judged(tmp_path / scale, [claim("a", "better", 0.01)], sst2=arms(0.02, 0.01), scale=scale)[1]
        for scale in ("demo", "paper")
    }
    assert "No verdict at demo scale" in found["demo"] and "agrees" not in found["demo"].lower()
    assert "Agrees: sst2/accuracy differs by +2.0 points (+1.0 to +3.0)." in found["paper"]


def test_a_users_own_study_is_no_demo(tmp_path):
    own = {"sst2": arms(0.02, 0.01), "scale": "demo", "bundled": False}
    words = judged(tmp_path, [claim("a", "better", 0.01)], **own)[1]
    assert "demo" not in words and "(a is better than base by about 1 point). Agrees" in words


def test_a_claim_rests_on_the_average(tmp_path):
    tasks = {"sst2": arms(0.05, 0.01), "mrpc": arms(-0.01, 0.01)}
    claims = [claim("a", "better", 0.01), claim("a", "better", 0.01, metrics=["average"])]
    verdicts, words = judged(tmp_path, claims, tasks=tasks)
    assert [x.verdict for x in verdicts] == ["agrees"] * 2 and "average differs by +2.0 points" in words


def test_of_named_metrics_no_worse_needs_all_and_better_any(tmp_path):
    tasks = {"sst2": arms(0.05, 0.01), "mrpc": arms(0, 0.05)}
    claims = [claim("a", x, 0.01, metrics=["sst2/accuracy", "mrpc/accuracy"]) for x in ("no-worse", "better")]
    verdicts, words = judged(tmp_path, claims, tasks=tasks)
    assert [x.verdict for x in verdicts] == ["can't tell", "agrees"]
    assert "sst2/accuracy differs by +5.0 points (+4.0 to +6.0), agrees; mrpc/accuracy differs" in words


def test_equal_scores_without_a_gain_from_pretraining_agree_with_nothing(tmp_path):
    scores = arms(0, 0.001) | {"no-pretraining": [0.71, 0.71, 0.73]}
    verdicts, words = judged(tmp_path / "a", [claim("a", "equal", 0.01)], sst2=scores)
    assert verdicts[0].verdict == "can't tell" and "not clearly above the control" in words
    verdicts, words = judged(
        tmp_path / "b", [claim("a", "equal", 0.01)], sst2={"base": [0.5] * 2, "a": [0.5, 0.5001]}
    )
    assert verdicts[0].verdict == "can't tell" and "), at chance." in words


def test_seeds_needed_for_the_papers_effect(tmp_path):
    # The differences' standard deviation is 0.02, twice the effect.
    verdicts, _ = judged(tmp_path, [claim("a", "better", 0.01)], sst2=arms(0, 0.02 * 2.4841))
    assert verdicts[0].evidence[0].seeds_needed == "34"


def test_a_claim_between_other_arms_joins_the_family(tmp_path):
    scores = arms(0.02, 0.01) | {"b": [0.7, 0.75, 0.7]}
    claims = [claim("b", "better", 0.01, against="a"), claim("base", "worse", 0.01, against="a")]
    verdicts, _ = judged(tmp_path, claims, sst2=scores)
    assert [x.evidence[0].contrast.family for x in verdicts] == [3, 3]


def test_claims_without_their_arms_or_tasks(tmp_path):
    claims = [claim("gone", "better", 0.01), claim("a", "better", 0.01, metrics=["race/accuracy"])]
    _, words = judged(tmp_path, claims, sst2=arms(0.02, 0.01))
    assert "gone was not run" in words and "no score on its tasks" in words


def test_a_task_without_scores_keeps_no_worse_from_agreeing(tmp_path):
    tasks = {"sst2": arms(0.05, 0.01), "mrpc": {"base": ["diverged"] * 3, "a": ["diverged"] * 3}}
    claims = [claim("a", "no-worse", 0.01, metrics=x) for x in ([], ["sst2/accuracy", "mrpc/accuracy"])]
    assert [x.verdict for x in judged(tmp_path, claims, tasks=tasks)[0]] == ["can't tell"] * 2
