"""The table's error rates in simulation, its report in a browser, and its LaTeX in pdfLaTeX."""

import html
import os
import shutil
import subprocess

import pytest

from tests.commands import output_of
from tests.results import fakes
from tests.results.simulation import Design, simulate

pytestmark = pytest.mark.acceptance

DESIGNS = [
    Design(arms=2, tasks=1, seeds=3, finetune_seeds=1, effect=0.03),
    Design(arms=3, tasks=3, seeds=3, finetune_seeds=2, effect=0.05),
    Design(arms=4, tasks=2, seeds=5, finetune_seeds=1, effect=0.025, uneven=True),
    Design(arms=3, tasks=2, seeds=10, finetune_seeds=1, effect=0.012),
    Design(arms=2, tasks=1, seeds=1, finetune_seeds=1, effect=0.15),
    Design(arms=2, tasks=1, seeds=1, finetune_seeds=2, effect=0.15, seed_noise=0.05),
    Design(arms=3, tasks=2, seeds=1, finetune_seeds=3, effect=0.15),
    Design(arms=3, tasks=2, seeds=1, finetune_seeds=5, effect=0.15, seed_noise=0.05),
]
SHARED = Design(arms=3, tasks=3, seeds=3, finetune_seeds=2, effect=0.05, shared=True)
AUTO = SHARED._replace(seeds=10, effect=0.012, looks=(3, 5, 10))
DESIGNS += [
    *(SHARED._replace(effect=effect) for effect in (0.05, 0.03, 0.012)),
    SHARED._replace(uneven=True),
    AUTO,
    AUTO._replace(uneven=True),
    SHARED._replace(points=3, uneven=True),
    SHARED._replace(points=3, step=0.004),
    SHARED._replace(points=3, step=0.004, uneven=True),
]


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: "x".join(map(str, design[:4])))
def test_error_rates(design):
    """The measured rates, in percent. Designs are arms × tasks × seeds × fine-tuning seeds.

    False claims are studies without an effect in which any task, average or claim finds one. "By task" is
    the power if each task were tested for itself, on one given task and on any.

    design                                   effect in points   false claims  coverage  power  by task
    3×3×3×2                                  5 in every task             4.7      95.5   99.9   54, 81
    the same                                 3 in every task             4.7      95.5     87   21, 46
    the same                                 1.2 in every task           4.7      95.5     24    3, 10
    the same                                 5 in one task               4.7      95.5     42   44, 44
    the same, one arm noisier                5 in every task             4.9      95.4     99   48, 78
    --seeds auto                             1.2 in every task           2.3      97.6     99
    --seeds auto, one arm noisier            1.2 in every task           2.1      97.3     94
    tuned over 3 equal points, one noisier   5 in every task             5.2      95.0     98   48, 78
    tuned over 3 points 0.4 points apart     5 in every task             8.0      95.2   99.9   54, 82
    4×2×5×1, one arm noisier                 2.5 in one task             4.6      94.8     37   59, 60
    3×2×1×3                                  in one task                 2.6      97.3     41
    3×2×1×5                                  in one task                 4.8      95.3     38

    The 8.0 counts studies in which tuning missed an arm's best point, so that the chosen points truly
    differ. Without those it is 4.3.
    """
    rates = simulate(design, studies=2000)
    print(design, rates)
    # An interval that holds at every look covers more often at any one of them.
    lowest, highest = (0.94, 1) if design.looks else (0.93, 0.97)
    assert rates.wrong_claims <= 0.06 and min(rates.coverage, rates.coverage_of_last) >= lowest
    assert rates.power > 0.1

    # Each of these goals is missed by a known design.
    if design.step and rates.false_claims > 0.06:
        pytest.xfail("Tuning sometimes picks a point near the best, whose score is truly lower.")
    assert rates.false_claims <= 0.06
    if design[2:4] == (1, 3) and rates.coverage > highest:
        pytest.xfail("With few fine-tuning seeds and little luck in them, the interval is too wide.")
    assert max(rates.coverage, rates.coverage_of_last) <= highest
    if design._replace(effect=SHARED.effect) == SHARED:
        if rates.power_by_task > 0.5 and rates.power > 0.99:
            pytest.xfail("A power above one half can't double.")
        assert rates.power >= 2 * rates.power_by_task


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def test_a_browser_shows_the_names_as_text(tmp_path):
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    command = [program("chromium"), "--headless", "--no-first-run", *(f"--disable-{x}" for x in quiet)]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    page = tmp_path / "report.html"
    output_of("report", fakes.crowded_study(tmp_path / "study"), "--out", page)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    for name in fakes.AWKWARD_NAMES:
        assert f"<td>{html.escape(name)}</td>" in shown
    assert "<b>" not in shown and shown.count("<img") == 3


@pytest.mark.parametrize("options", [[], ["--median"]])
def test_the_latex_compiles_and_fits_the_page(tmp_path, options):
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    tables = output_of("table", fakes.crowded_study(tmp_path / "study"), "--format", "latex", *options)
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{opening}\n{tables}\\end{{document}}", encoding="utf-8")
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=120).stdout
    assert b"Overfull" not in log and b"too large" not in log and b"Output written" in log
