"""Refuses to train on other devices than those that the process was given."""

import os

import jax

from bert_jax.errors import UserError
from bert_jax.training import hosts


def require_allotted() -> None:
    if jax.process_count() > hosts.count():
        raise UserError(
            f"JAX sees the devices of {jax.process_count()} hosts, as on a TPU pod, but this process has not "
            "joined the others. Set BERT_JAX_COORDINATOR=auto, and run the same command on every host."
        )
    given = os.environ.get("SLURM_GPUS_ON_NODE", "")
    if given.isdecimal() and jax.default_backend() == "cpu" and os.environ.get("JAX_PLATFORMS") != "cpu":
        require_gpus(int(given), " To train on the CPU all the same, set JAX_PLATFORMS=cpu.")


def require_gpus(count: int, other_remedy: str = "") -> None:
    """Without its CUDA plugin, JAX takes the CPU, and the job would hold its GPUs idle for days."""
    if (seen := sum(device.platform == "gpu" for device in jax.local_devices())) < count:
        raise UserError(
            f'This job was given {count} GPU(s), but JAX sees {seen}. Install "jax[cuda13]", and check '
            f"JAX_PLATFORMS and CUDA_VISIBLE_DEVICES. `bert-jax doctor` shows what JAX finds.{other_remedy}"
        )
