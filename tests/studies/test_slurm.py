"""Against stand-ins for Slurm's commands. tests/acceptance/test_slurm.py uses the real ones."""

import os
import shlex
import sys
from types import SimpleNamespace

import pytest

from bert_jax.errors import UserError
from bert_jax.studies import slurm
from bert_jax.studies.loading import load_study
from bert_jax.studies.planning import Planner, select
from bert_jax.studies.slurm_file import read_slurm_file
from bert_jax.studies.slurm_queue import cancel_jobs

COMMANDS = {
    "srun": "",
    "sbatch": """
script = Path(sys.argv[1]).read_text()
number = len(list(queue.iterdir())) + 100
(queue / str(number)).write_text(script)
print("Submitted batch job", number)
""",
    "squeue": """
for job in queue.iterdir():
    print(job.name, "PENDING", job.read_text().partition("--comment=")[2].split()[0])
""",
    "scancel": "for number in sys.argv[1:]: (queue / number).unlink()",
}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    for folder in ("bin", "queue"):
        (tmp_path / folder).mkdir()
    opening = f"#!{sys.executable} -S\nimport sys\nfrom pathlib import Path\n"
    opening += f"queue = Path({str(tmp_path)!r}, 'queue')\n"
    for name, body in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(opening + body)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "queue"


def cluster_of(folder, text):
    (folder / "cluster.toml").write_text(text)
    return read_slurm_file(folder / "cluster.toml")


def flags(script):
    lines = (shlex.split(line)[1] for line in script.read_text().splitlines() if line.startswith("#SBATCH"))
    return dict(line.removeprefix("--").partition("=")[::2] for line in lines)


def test_jobs_ask_for_the_files_resources_and_are_submitted_once(tmp_path, queue):
    text = 'partition = "a b; c"\naccount = "lab"\nnodes = 2\ngpus = 8\ntime = "1-00:30:00"\n'
    text += "[finetune]\ntime = 60"
    cluster, whole, out = cluster_of(tmp_path, text), load_study("nsp", "demo"), tmp_path / "my runs"
    cell = Planner(select(whole, None, ["era"]), whole, out).cells()[0]
    slurm.submit(cell.runs[:1], cluster, out)
    slurm.submit(cell.runs, cluster, out)
    slurm.submit(cell.runs, cluster, out)
    pretrain, finetune = (flags(job) for job in sorted(queue.iterdir()))
    wanted = {"partition": "a b; c", "account": "lab", "nodes": "2", "gpus-per-node": "8", "time": "1470"}
    assert wanted.items() < pretrain.items() and "requeue" in pretrain and "dependency" not in pretrain
    wanted |= {"nodes": "1", "gpus-per-node": "1", "time": "60", "dependency": "afterok:100"}
    assert wanted.items() < finetune.items()
    assert cancel_jobs(out) == 2 and not list(queue.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu = 1", "Did you mean 'gpus'"),
        ("nodes = 0", "nodes must be a whole number of at least 1"),
        ("nodes = true", "nodes must be a whole number"),
        ('time = "2 days"', "time must be 5 minutes or more"),
        ("gpus = 3\nprocesses = 2", "can't share 3 GPUs"),
        ("partition: gpu", "is not TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        cluster_of(tmp_path, text)


def test_a_bare_time_and_other_letter_case_are_read(tmp_path):
    assert cluster_of(tmp_path, "\ufeffTime = 02:30:00\r\nGPUs = 4").pretrain.minutes == 150


def test_each_process_takes_its_own_gpus():
    job = SimpleNamespace(
        num_tasks=4, global_rank=3, local_rank=1, hostnames=["n1", "n2"], raw_job_id="123456"
    )
    assert slurm.host_environment(job, gpus=4) == {
        "BERT_JAX_COORDINATOR": "n1:23456",
        "BERT_JAX_PROCESSES": "4",
        "BERT_JAX_PROCESS_ID": "3",
        "BERT_JAX_LOCAL_DEVICES": "4,5,6,7",
    }
