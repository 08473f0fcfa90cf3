"""A study through a real Slurm: tests/with_slurm.sh .venv/bin/pytest -m acceptance -k slurm"""

import os
import subprocess

import pytest

from tests.commands import LAUNCH, launch, start, wait_for
from tests.toy_study import table_rows, write_toy_study

pytestmark = [
    pytest.mark.acceptance,
    pytest.mark.skipif("BERT_JAX_TEST_SLURM" not in os.environ, reason="needs tests/with_slurm.sh"),
]
RUN = ["run", "rates.py", "--seeds", 1, "--arms", "slow"]
CLUSTER = 'partition = "main"\nprocesses = 2\ncpus = 1\ntime = 30\n'


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def steps_logged(home):
    logs = list(home.glob("out/pretrain/slow*/metrics.jsonl"))
    return logs[0].read_text().count("\n") * 10 if logs else 0


def test_a_two_process_job_is_requeued_midway(tmp_path):
    home = write_toy_study(tmp_path / "my study", **{"train.steps": 500, "train.checkpoint_every": 10**6})
    (home / "cluster.toml").write_text(CLUSTER)
    launcher = start(home, *RUN, "--out", "out", "--slurm", "cluster.toml")
    wait_for(lambda: steps_logged(home) > 100, launcher)
    job = slurm("squeue", "--noheader", "--states=running", "--format=%i").strip()
    again = launch(home, *RUN, "--out", "out", "--slurm", "cluster.toml", "--no-wait")
    assert "Submitted 0 job(s)" in again.stderr and f"running as job {job}" in again.stdout

    # First the notice of a time limit, on which the job requeues itself; then what preemption does.
    for interruption in (["scancel", "--signal=USR2", job], ["scontrol", "requeue", job]):
        slurm(*interruption)
        wait_for(
            lambda: slurm("squeue", "--noheader", "--jobs", job, "--format=%T").strip() == "PENDING", launcher
        )
        reached = steps_logged(home)
        wait_for(lambda reached=reached: steps_logged(home) > reached + 50, launcher)
    table, errors = launcher.communicate(timeout=900)
    assert launcher.returncode == 0 and "animal/accuracy" in table, errors
    (log,) = home.glob(f"out/jobs/*/{job}_0_log.out")
    assert log.read_text().count("resuming after step") == 2
    (result,) = home.glob("out/pretrain/slow*/result.json")
    assert "2 × cpu" in result.read_text()

    launch(home, *RUN, "--out", "local")
    there, here = (table_rows(home, out)["slow", "mlm_loss"]["mean"] for out in ("out", "local"))
    print(there, here)
    assert there == pytest.approx(here, abs=1e-3)  # rounding grows over so many steps


def test_cancel_checkpoints_and_empties_the_queue(tmp_path):
    home = write_toy_study(tmp_path, **{"train.steps": 10**6, "train.checkpoint_every": 10**6})
    (home / "cluster.toml").write_text(CLUSTER)
    launcher = start(home, *RUN, "--out", "out", "--slurm", "cluster.toml")
    wait_for(lambda: steps_logged(home) > 0, launcher)
    assert launch(home, "cancel", "out").stdout == "Cancelled 4 job(s).\n"
    _, errors = launcher.communicate(timeout=300)
    assert launcher.returncode == 1 and "4 run(s) failed or were cancelled" in errors
    assert not slurm("squeue", "--noheader") and list(home.glob("out/pretrain/slow*/checkpoints/[0-9]*"))


def test_slurms_refusal_is_passed_on(tmp_path):
    home = write_toy_study(tmp_path)
    (home / "cluster.toml").write_text('partition = "absent"')
    refused = launch(home, *RUN, "--slurm", "cluster.toml")
    assert refused.returncode == 1 and "invalid partition" in refused.stderr.lower()
    assert "Traceback" not in refused.stderr


def test_a_job_whose_gpu_jax_does_not_see_stops_at_once(tmp_path):
    home = write_toy_study(tmp_path)
    (home / "cluster.toml").write_text('gpus = 1\ngpu_type = "toy"\ncpus = 1\ntime = 30\n')
    failed = launch(home, *RUN, "--out", "out", "--slurm", "cluster.toml")
    assert "failed or were cancelled" in failed.stderr and not list(home.glob("out/*/*/config.json"))
    logs = [log.read_text() for log in home.glob("out/jobs/*/*_log.out")]
    assert logs and all("given 1 GPU(s), but JAX sees 0" in log for log in logs)


def test_a_study_is_submitted_from_inside_an_allocation(tmp_path):
    home = write_toy_study(tmp_path)
    (home / "cluster.toml").write_text('cpus = 1\ntime = 30\nsetup = ["env | grep ^SLURM_ > inherited"]\n')
    inside = ["srun", "--cpus-per-task=1", "--cpu-bind=mask_cpu:1", *LAUNCH]
    done = launch(home, *RUN, "--tasks=", "--slurm", "cluster.toml", program=inside)
    assert done.returncode == 0 and "mlm_loss" in done.stdout, done.stderr
    assert "SLURM_CPU_BIND" not in (home / "inherited").read_text()
