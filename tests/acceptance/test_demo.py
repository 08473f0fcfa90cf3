"""The demo studies in full, and from an installed package."""

import json
import subprocess
import sys
import venv

import pytest

from tests.commands import ROOT, output_of

pytestmark = pytest.mark.acceptance

PLANTED = """
from bert_jax.studies.loading import study_config

def get_config(scale):
    study = study_config("nsp", scale)
    arm = study.arms["segment-pair+nsp"]
    half = study.pretrain.train.steps // 2
    study.arms = {"whole": arm, "half": arm | {"train.steps": half}, "again": arm | {"seed": 200}}
    study.paper, study.claims = {}, []
    return study
"""
WIDTHS = {"average": 0.01, "mlm_loss": 0.05}


def table_of(study, folder, *options):
    output_of("run", study, "--out", folder, *options)
    return json.loads(output_of("table", folder, "--format", "json"))


@pytest.mark.parametrize(("study", "seed", "arms"), [("nsp", 0, 2), ("nsp", 200, 2), ("masking", 0, 1)])
def test_a_demo_has_narrow_intervals_and_beats_its_control(tmp_path, study, seed, arms):
    rows = [row for row in table_of(study, tmp_path, "--set", f"seed={seed}") if row["ci_low"] is not None]
    control = [row for row in rows if row["arm"] == "no-pretraining"]
    assert len(control) == 5 and all(row["ci_high"] < 0 for row in control)
    compared = [row for row in rows if row not in control and row["metric"] in WIDTHS]
    assert len(compared) == 2 * arms
    for row in compared:
        assert row["ci_high"] - row["ci_low"] <= 2 * WIDTHS[row["metric"]], row
    assert "emorised" not in output_of("table", tmp_path)


def test_half_the_steps_are_found_and_other_seeds_are_not(tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    rows = {(row["arm"], row["metric"]): row for row in table_of(tmp_path / "planted.py", tmp_path / "out")}
    assert rows["half", "average"]["reading"] == "lower" and rows["half", "mlm_loss"]["ci_low"] > 0
    for metric in WIDTHS:
        assert rows["again", metric]["ci_low"] < 0 < rows["again", metric]["ci_high"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_the_demo(tmp_path, source):
    package = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--quiet", "--wheel", "--outdir", tmp_path, ROOT], check=True
        )
        package = next(tmp_path.glob("*.whl"))
    venv.create(tmp_path / "venv", with_pip=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", package], check=True)
    table = output_of("run", "nsp", "--seeds", 1, program=[tmp_path / "venv/bin/bert-jax"], folder=tmp_path)
    assert "full-sentences" in table and "swaps/probability" in table
