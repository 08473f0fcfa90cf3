"""Sends a study's runs to Slurm through submitit, one job each."""

import contextlib
import logging
import os
import shlex
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from filelock import FileLock
from submitit.core.utils import FailedJobError

from bert_jax.errors import Interrupted, UserError
from bert_jax.process import tune_worker
from bert_jax.progress import showing
from bert_jax.runs.execute import execute
from bert_jax.runs.spec import RunSpec
from bert_jax.snapshot import PACKAGE
from bert_jax.studies.executor import pending
from bert_jax.studies.slurm_file import Cluster, Resources
from bert_jax.studies.slurm_queue import JOBS, job_name, queued_jobs
from bert_jax.training import hosts

logger = logging.getLogger(__name__)

_NOTICE_SECONDS = 120  # before the time limit, to checkpoint in
_MOST_REQUEUES = 1000
_LONGEST_GRACE_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 60
# How sbatch reaches the cluster, and the user's defaults for it. No allocation is described by these.
_FOR_SBATCH = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
_OF_AN_ALLOCATION = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def submit(runs: list[RunSpec], cluster: Cluster, out: Path) -> None:
    """Those that have no job yet. A fine-tuning job waits for its pretraining's."""
    if "%" in str(out.resolve()):
        raise UserError(f"Slurm would misread the % in {out.resolve()}. Choose another --out.")
    with FileLock(out / JOBS / ".lock"):
        ids = _settled_ids(out)
        # After the queue was read: a job that has left it has its result by now.
        new = [run for run in pending(runs) if run.folder.name not in ids]
        for run in new:
            after = ids.get(run.parent.name) if run.parent else None
            ids[run.folder.name] = _submit(run, cluster.resources(run), out, after)
    logger.info(f"Submitted {len(new)} job(s). Their logs are in {out / JOBS}.")


def wait(runs: list[RunSpec], out: Path) -> None:
    logger.info(f"Waiting for Slurm. Ctrl-C leaves the jobs running, and `cancel {out}` stops them.")
    total, pause = len(runs), 1.0
    while True:
        time.sleep(pause)
        pause = min(1.2 * pause, _LONGEST_PAUSE_SECONDS)
        try:
            queued = queued_jobs(out)
        except UserError as error:  # a busy controller times out now and then
            logger.warning(str(error))
            continue
        runs = pending(runs)
        logger.info(f"{total - len(runs)} of {total} runs have ended.")
        if not any(run.folder.name in queued for run in runs):
            break
    if runs:
        raise UserError(
            f"The jobs of {len(runs)} run(s) failed or were cancelled. The first one's log is in "
            f"{out / JOBS / runs[0].folder.name}. The same command submits them again."
        )


def _settled_ids(out: Path) -> dict[str, str]:
    """A job that is completing may have been cancelled or requeued. Only time tells which."""
    for _ in range(_LONGEST_GRACE_SECONDS // 5):
        jobs = queued_jobs(out)
        if not (ending := [id for id, state in jobs.values() if state == "completing"]):
            return {name: id for name, (id, _) in jobs.items()}
        logger.info(f"Waiting for job {ending[0]} to complete.")
        time.sleep(5)
    raise UserError(f"Job {ending[0]} is stuck in the state COMPLETING. Ask the cluster's administrator.")


def _submit(run: RunSpec, resources: Resources, out: Path, after: str | None) -> str:
    # A checkout is not installed, and compute nodes are often offline: all was downloaded before.
    package = shlex.quote(str(PACKAGE.parent))
    exports = f"export HF_HUB_OFFLINE=1 PYTHONPATH={package}${{PYTHONPATH:+:$PYTHONPATH}}"
    optional = {
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "constraint": resources.constraint,
        "mem": resources.memory_gb and f"{resources.memory_gb}GB",
        "dependency": after and f"afterok:{after}",
    }
    executor = submitit.SlurmExecutor(out / JOBS / run.folder.name, max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(
        job_name=job_name(out),
        comment=run.folder.name,
        time=resources.minutes,
        nodes=resources.nodes,
        ntasks_per_node=resources.processes,
        cpus_per_task=resources.process_cpus,
        signal_delay_s=_NOTICE_SECONDS,
        stderr_to_stdout=True,
        setup=[*resources.setup, exports],
        # Some releases of srun don't inherit the job's CPUs.
        srun_args=["--kill-on-bad-exit=1", f"--cpus-per-task={resources.process_cpus}"],
        additional_parameters={"requeue": True, "kill_on_invalid_dep": "yes"} | resources.sbatch_options,
        **{name: value for name, value in optional.items() if value},
    )
    try:
        with _outside_any_allocation():
            return executor.submit(_Task(run, resources.gpus // resources.processes)).job_id
    except FailedJobError as error:
        raise UserError(
            f"Slurm refused the job for {run.title}: {str(error).strip()} Run again to submit the rest."
        ) from None


@contextlib.contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """A job would inherit the memory and CPU binding of the one that submits it, and die or crawl."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    kept = {name: value for name, value in os.environ.items() if name.startswith(_FOR_SBATCH)}
    with submitit.helpers.clean_env(_OF_AN_ALLOCATION):
        os.environ.update(kept)
        yield


@dataclass(frozen=True)
class _Task:
    """What each process of a job does."""

    run: RunSpec
    gpus: int

    def __call__(self) -> None:
        os.environ.update(host_environment(submitit.JobEnvironment(), self.gpus))
        tune_worker()
        from bert_jax.training.devices import require_gpus

        with hosts.joined():
            require_gpus(self.gpus)
        try:
            with showing():
                execute(self.run, self.run.folder, self.run.title)
        except Interrupted as stop:
            print(stop, flush=True)
            if stop.signal == signal.SIGUSR2:  # notice of the time limit or of preemption: submitit requeues
                signal.raise_signal(signal.SIGUSR2)
            # Slurm decides between requeuing and ending the job. Leaving first would count as a failure.
            time.sleep(_LONGEST_GRACE_SECONDS)
            raise

    def checkpoint(self) -> Any:
        """The run's folder holds its state, so the same task carries on."""
        return submitit.helpers.DelayedSubmission(self)


def host_environment(job: Any, gpus: int) -> dict[str, str]:
    """How one process of a job finds the others, and its own GPUs."""
    if job.num_tasks == 1:
        return {}
    devices = range(job.local_rank * gpus, (job.local_rank + 1) * gpus)
    return {
        "BERT_JAX_COORDINATOR": f"{job.hostnames[0]}:{20_000 + int(job.raw_job_id) % 10_000}",
        "BERT_JAX_PROCESSES": str(job.num_tasks),
        "BERT_JAX_PROCESS_ID": str(job.global_rank),
    } | ({"BERT_JAX_LOCAL_DEVICES": ",".join(map(str, devices))} if gpus else {})
