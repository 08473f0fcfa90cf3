"""doctor."""

import contextlib
import json
import os
import resource
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bert_jax.cli import options
from bert_jax.errors import printable


def doctor(
    model: Annotated[
        str | None, Option(help="The preset to time. By default bert-base, or bert-mini on a CPU.")
    ] = None,
    folder: Annotated[Path, Option(help="Where to try a checkpoint. Nothing stays there.")] = Path(),
    assignments: options.Set = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Check and time a training step on the devices at hand."""
    import jax

    from bert_jax.backend.hardware import describe_devices
    from bert_jax.runs.common import versions
    from bert_jax.runs.doctor import check_checkpoint, check_steps, time_training, timed_config
    from bert_jax.training import hosts

    def say(topic: str, text: str) -> None:
        if not as_json:
            print(f"{topic:<9} {printable(text)}", flush=True)

    if (platforms := os.environ.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        jax.config.update("jax_platforms", f"{platforms},cpu")  # for the reference
    with hosts.joined(), contextlib.ExitStack() as held:
        draft = hosts.ask_writer(
            lambda: held.enter_context(tempfile.TemporaryDirectory("", ".doctor-", folder))
        )
        report: dict[str, Any] = {"format_version": 1, "versions": versions(), "devices": describe_devices()}
        report |= {"hosts": hosts.count(), "runtime": jax.local_devices()[0].client.platform_version}
        say("Versions", ", ".join(f"{name} {version}" for name, version in report["versions"].items()))
        say(
            "Devices",
            f"{report['devices']} on {hosts.count()} host(s), {' '.join(report['runtime'].split())}",
        )
        model, config = timed_config(model, options.overrides(assignments, precision))

        report["checks"] = []
        for checks in (check_steps, lambda: [check_checkpoint(Path(draft, "checked"))]):
            for check in checks():
                report["checks"].append(check._asdict())
                say("Passed" if check.passed else "FAILED", f"{check.name}: {check.finding}")

        report["speed"] = {"model": model, "batch_size": config.train.batch_size}
        report["speed"] |= {"length": config.data.max_length} | time_training(config, Path(draft))
        say("Speed", _speed(report["speed"]))
        report["memory"] = _memory(jax.local_devices()[0].memory_stats() or {})
        say(
            "Memory",
            ", ".join(f"{x.replace('_', ' ')} {n / 2**30:.1f} GiB" for x, n in report["memory"].items()),
        )
        hosts.meet()
    if as_json:
        print(json.dumps(report))
    if failed := sum(not check["passed"] for check in report["checks"]):
        sys.exit(f"Error: {failed} of {len(report['checks'])} checks failed.")


def _speed(speed: dict[str, Any]) -> str:
    share = f", {speed['flop_utilisation']:.0%} MFU" if "flop_utilisation" in speed else ""
    return (
        "{tokens_per_second:,.0f} tokens/s{share}: {model}, {batch_size} × {length} tokens a step, "
        "{attention} attention in {precision}"
    ).format(share=share, **speed)


def _memory(device: dict[str, int]) -> dict[str, int]:
    """In bytes. A CPU has no figures of its own."""
    host = {
        "host": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "host_peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    }
    names = {"device": "bytes_limit", "device_peak": "peak_bytes_in_use"}
    return host | {ours: device[theirs] for ours, theirs in names.items() if theirs in device}
