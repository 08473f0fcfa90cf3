"""Reads from the environment which hosts share a run."""

from collections.abc import Mapping
from typing import Any

from bert_jax.errors import UserError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# How long a host that ends waits for the others. Past it, JAX ends them all.
_PARTING = {"shutdown_timeout_seconds": 60}


def joining_options(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """The arguments of `jax.distributed.initialize`, or None for a process on its own."""
    address = environment.get("BERT_JAX_COORDINATOR")
    if address == "auto":
        return dict(_PARTING)
    count, index, devices = (
        environment.get(f"BERT_JAX_{name}", "").strip()
        for name in ("PROCESSES", "PROCESS_ID", "LOCAL_DEVICES")
    )
    if not address and count in ("", "1"):
        return None
    host, _, port = (address or "").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise UserError(f"BERT_JAX_COORDINATOR must be the host:port of process 0, or auto, not {address!r}.")
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise UserError(
            "BERT_JAX_PROCESSES must be the number of processes and BERT_JAX_PROCESS_ID this one's, "
            f"counted from 0, not {count!r} and {index!r}."
        )
    ids = devices.replace(",", " ").split()
    if not all(map(str.isdecimal, ids)):
        raise UserError(f"BERT_JAX_LOCAL_DEVICES must be ids such as 0,1, not {devices!r}.")
    return _PARTING | {
        "coordinator_address": address,
        "coordinator_bind_address": address if host in _LOOPBACK else None,
        "num_processes": int(count),
        "process_id": int(index),
        "local_device_ids": [int(each) for each in ids] or None,
        "cluster_detection_method": "deactivate",
    }
