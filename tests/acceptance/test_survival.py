"""A study under signals, rivals and divergence. The marked ones are small enough for CI."""

import collections
import json
import os
import random
import re
import signal
import time

import pytest

from tests.commands import launch, start, wait_for
from tests.toy_study import table_rows, weights, write_toy_study

RUN = ["run", "rates.py", "--out", "out"]
# What appears on disk while each stage is under way.
STAGES = {
    "preparing": "cache/corpora/*",
    "training": "out/pretrain/*/metrics.jsonl",
    "saving a checkpoint": "out/pretrain/*/checkpoints/*",
    "saving a model": "out/*/*/.draft-*model",
    "fine-tuning": "out/finetune/*/config.json",
}


@pytest.mark.acceptance  # tests/cli/test_studies.py kills a study once
def test_a_study_killed_again_and_again_ends_with_the_same_table(tmp_path):
    size = {"documents": 20_000, "train.steps": 200, "train.checkpoint_every": 5}
    calm, stormy = (write_toy_study(tmp_path / name, **size) for name in ("calm", "stormy"))
    run = [*RUN, "--seeds", 6]  # so many that the study outlasts all the kills
    undisturbed = launch(calm, *run, BERT_JAX_CACHE=calm / "cache")
    rng, hit = random.Random(0), collections.Counter()
    # Few of the last two, since the study gets a run further before each.
    later = ["training", "saving a checkpoint"] * 7 + ["saving a model", "fine-tuning"] * 2
    for stage in ["preparing"] * 2 + rng.sample(later, len(later)):

        def seen(stage=stage):
            return {(path, path.stat().st_mtime_ns) for path in stormy.glob(STAGES[stage]) if path.exists()}

        before, process = seen(), start(stormy, *run, BERT_JAX_CACHE=stormy / "cache")
        wait_for(lambda before=before, seen=seen: changed(seen, before), process)
        time.sleep(0 if "saving" in stage else rng.random() * 0.2)
        # Sometimes the launcher alone, whose workers must then follow it.
        (os.killpg if rng.random() < 0.7 else os.kill)(process.pid, signal.SIGKILL)
        process.communicate()
        hit[stage] += 1
    print(dict(hit))
    last = launch(stormy, *run, BERT_JAX_CACHE=stormy / "cache")
    assert last.returncode == 0, last.stderr
    assert last.stdout == undisturbed.stdout and "animal/accuracy" in last.stdout
    assert table_rows(stormy, "out") == table_rows(calm, "out")
    assert weights(stormy / "out") == weights(calm / "out")


def changed(seen, before):
    try:
        return seen() - before
    except FileNotFoundError:  # a draft went while it was being looked at
        return True


@pytest.mark.system
@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_makes_every_worker_checkpoint(tmp_path, send, number):
    home = write_toy_study(tmp_path, **{"train.steps": 10**6, "train.checkpoint_every": 10**6})
    process = start(home, *RUN, "--workers", 2)
    wait_for(
        lambda: sum(bool(x.stat().st_size) for x in home.glob("out/pretrain/*/metrics.jsonl")) == 2, process
    )
    assert launch(home, "status", "out").stdout.count("running") == 2
    send(process.pid, number)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + number and "Traceback" not in errors, errors
    assert "same command" in errors.splitlines()[-1]
    assert len(list(home.glob("out/pretrain/*/checkpoints/[0-9]*"))) == 2


@pytest.mark.system
def test_two_launchers_share_a_study_in_which_an_arm_diverges(tmp_path):
    home = write_toy_study(tmp_path)
    (home / "rates.py").write_text((home / "rates.py").read_text().replace("2e-2", "1e30"))
    launchers = [start(home, *RUN, "--workers", 1) for _ in range(2)]
    (first, first_log), (second, second_log) = (launcher.communicate() for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [1, 1]
    assert first == second and "diverged" in first
    made = [int(re.search(r"Made (\d+) run", log)[1]) for log in (first_log, second_log)]
    assert sum(made) == 12 - 2 and all(made)  # a diverged model is not fine-tuned
    assert table_rows(home, "out")["slow", "animal/accuracy"]["n"] == 2
    failures = [json.loads(path.read_text()) for path in home.glob("out/pretrain/fast*/failure.json")]
    assert len(failures) == 2 and all("not finite" in failure["message"] for failure in failures)
