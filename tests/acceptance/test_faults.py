"""A disk that really fills, and processes that are really killed."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.corpora import write_stories
from tests.hosts import SETTINGS, losses
from tests.tasks.planted import encoder, rows, write

pytestmark = pytest.mark.acceptance

LAUNCH = [sys.executable, Path(__file__).parents[2] / "launch.py"]
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# Runs a command on a disk of its own, of some size, and keeps that disk's files in `run`.
ON_SMALL_DISK = """
mount -t tmpfs -o size=$0 none disk && cp -a run disk || exit 2
"$@"; status=$?
rm -r run && cp -a disk/run . && exit $status
"""


def options(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def assert_same_run(folder, reference):
    weights = "model/model.safetensors"
    assert (folder / weights).read_bytes() == (reference / weights).read_bytes()
    assert losses(folder) == losses(reference) and not list(folder.rglob(".draft-*"))


def test_a_disk_that_fills_again_and_again(tmp_path):
    mount = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run(mount).returncode:
        pytest.skip("can't make a small disk here")
    corpus = write_stories(tmp_path / "stories.jsonl")
    command = [*LAUNCH, "pretrain", "--corpus", corpus, "--model", "bert-tiny", *options(SETTINGS), "--out"]
    subprocess.run([*command, tmp_path / "whole"], check=True)
    for name in ("disk", "run"):
        (tmp_path / name).mkdir()

    sizes = (path.stat().st_size for path in tmp_path.glob("whole/checkpoints/12/**/*") if path.is_file())
    checkpoint, newest = sum(-size % 4096 + size for size in sizes), []
    for size in [8192, *(int(share * checkpoint) for share in (0.6, 1.6, 2.6, 9))]:
        small = [*PRIVATE_MOUNTS, "sh", "-c", ON_SMALL_DISK, str(size), *command, "disk/run"]
        ended = subprocess.run(small, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in ended.stderr, ended.stderr
        assert ended.stderr.count("No space left") == ended.returncode == (size < 9 * checkpoint), (
            ended.stderr
        )
        newest.append(max((int(path.name) for path in tmp_path.glob("run/checkpoints/[0-9]*")), default=0))
    assert newest == [0, 0, 4, 8, 12]
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_frozen_fine_tuning_that_is_killed_again_and_again(tmp_path):
    command = [*LAUNCH, "finetune", "tag", "--model", encoder(), "--freeze"]
    for seed, split in enumerate(("train", "dev", "test")):
        command += [f"--{split}", write(tmp_path / f"{split}.jsonl", rows("tag", 32, seed))]
    command += [*options({"train.steps": 600, "train.batch_size": 16, "train.checkpoint_every": 20}), "--out"]
    environment, rng = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}, random.Random(0)
    subprocess.run([*command, tmp_path / "whole"], check=True, env=environment)

    out = tmp_path / "run"
    for moment in [
        "config.json",
        "best/.draft-*",
        "checkpoints/.draft-*",
        "checkpoints/[12]?0",
        ".draft-*-model",
    ]:
        process = subprocess.Popen([*command, out], env=environment)
        while process.poll() is None and not list(out.glob(moment)):
            time.sleep(rng.random() / 5000)
        process.kill()
        assert process.wait() == -9 or moment == ".draft-*-model"  # which is there too briefly to be sure
    subprocess.run([*command, out], check=True, env=environment)
    assert_same_run(out, tmp_path / "whole")
    assert {path.name for path in out.iterdir() if not path.name.startswith("events.")} <= {
        path.name for path in (tmp_path / "whole").iterdir()
    }
