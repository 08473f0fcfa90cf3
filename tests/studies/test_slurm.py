"""Against stand-ins for Slurm's commands. tests/acceptance/test_slurm.py uses the real ones."""

import os
import shlex
import sys
from types import SimpleNamespace

import pytest

from bert_jax.errors import UserError
from bert_jax.runs.spec import RunSpec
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
(queue.parent / "inherited").write_text(" ".join(os.environ))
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
    opening = f"#!{sys.executable} -S\nimport os, sys\nfrom pathlib import Path\n"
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
    pairs = [line.removeprefix("--").partition("=")[::2] for line in lines]
    assert len(dict(pairs)) == len(pairs), "a later line overrides an earlier one"
    return dict(pairs)


def submitted(folder, queue, text):
    """The flags of a pretraining job and of its fine-tuning's."""
    whole, out = load_study("nsp", "demo"), folder / "out"
    cell = Planner(select(whole, None, ["era"]), whole, out).cells()[0]
    slurm.submit(cell.runs, cluster_of(folder, text), out)
    return [flags(job) for job in sorted(queue.iterdir())]


@pytest.mark.parametrize(
    ("text", "flag", "form"),
    [
        ('gpus = 8\ngpu_type = "a100"', "gpus-per-node", "a100:{}"),
        ('gpus = 8\n[options]\ngpus-per-node = "a100:8"', "gpus-per-node", "a100:{}"),
        ("[options]\ngpus-per-node = 8", "gpus-per-node", "{}"),
        ('gpus = 8\n[options]\ngres = "gpu:a100:8,scratch:9"', "gres", "gpu:a100:{},scratch:9"),
        ('[options]\ngres = "gpu:8"', "gres", "gpu:{}"),
    ],
)
def test_gpus_are_asked_for_once_with_their_type_and_cpus_to_match(tmp_path, queue, text, flag, form):
    for job, gpus in zip(submitted(tmp_path, queue, text), (8, 1), strict=True):
        assert {name: job[name] for name in job.keys() & {"gres", "gpus-per-node"}} == {
            flag: form.format(gpus)
        }
        assert job["cpus-per-task"] == str(4 * gpus)


def test_a_job_inherits_nothing_from_the_allocation_that_submits_it(tmp_path, queue, monkeypatch):
    stale = {
        "SLURM_JOB_ID",
        "SLURM_CPU_BIND",
        "SLURM_MEM_PER_CPU",
        "SRUN_CPUS_PER_TASK",
        "CUDA_VISIBLE_DEVICES",
    }
    needed = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    for name in stale | needed:
        monkeypatch.setenv(name, "1")
    submitted(tmp_path, queue, "")
    assert set((tmp_path / "inherited").read_text().split()) & (stale | needed) == needed
    assert stale | needed <= os.environ.keys()


def test_a_job_that_sees_none_of_its_gpus_stops_before_any_work(monkeypatch):
    monkeypatch.setattr(slurm.submitit, "JobEnvironment", lambda: SimpleNamespace(num_tasks=1))
    monkeypatch.setattr(slurm, "tune_worker", lambda: None, raising=False)
    monkeypatch.setattr(slurm, "execute", lambda *given: pytest.fail("it trained"))
    with pytest.raises(UserError, match=r"given 8 GPU.*JAX sees 0"):
        slurm._Task(RunSpec(), gpus=8)()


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
        ('gpu_type = "a100"', "gpu_type needs gpus"),
        ('gpus = 4\n[options]\ngres = "gpu:2"', "asks for 4 GPUs and for 2"),
        ('[options]\ngpus-per-node = "a100"', "gpus-per-node must be"),
        ("[options]\ncpus-per-task = 8", "Set cpus instead"),
        ('[options]\njob-name = "mine"', "finds its jobs by"),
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
