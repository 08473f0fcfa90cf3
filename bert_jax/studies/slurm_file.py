"""The small TOML file that says what to ask of Slurm."""

import re
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from bert_jax.errors import UserError, unknown
from bert_jax.runs.spec import RunSpec

_TIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_LEAST_MINUTES = 5


@dataclass(frozen=True)
class Resources:
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    nodes: int = 1
    gpus: int = 0  # on each node
    processes: int = 1  # on each node; they share its GPUs out
    cpus: int = 4  # for each process
    memory_gb: int = 0  # on each node; by default the partition's
    time: str = "24:00:00"
    setup: list[str] = field(default_factory=list)  # shell lines
    options: dict[str, Any] = field(default_factory=dict)  # any others of sbatch

    @property
    def devices(self) -> int:
        return self.nodes * (self.gpus or self.processes)

    @property
    def minutes(self) -> int:
        """0 if `time` is not one."""
        if not (match := _TIME.fullmatch(self.time)):
            return int(self.time) if self.time.isdecimal() else 0
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return (days * 24 + hours) * 60 + minutes + bool(seconds)


class Cluster(NamedTuple):
    pretrain: Resources
    finetune: Resources

    def resources(self, run: RunSpec) -> Resources:
        return self.pretrain if run.pretrains else self.finetune


def read_slurm_file(path: Path) -> Cluster:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f'{path} is not TOML ({error}). Write lines such as partition = "gpu".') from None
    downstream = given.pop("finetune", {})
    if not isinstance(downstream, dict):
        raise UserError(f"{path}: finetune must be a section. Write [finetune] on a line of its own.")
    pretrain = _changed(Resources(), given, path)
    one_device = replace(pretrain, nodes=1, processes=1, gpus=min(pretrain.gpus, 1))
    return Cluster(pretrain, _changed(one_device, downstream, path))


def _changed(resources: Resources, given: dict[str, Any], path: Path) -> Resources:
    names, values = [each.name for each in fields(Resources)], dict[str, Any]()
    for key, value in given.items():
        if (name := key.lower().replace("-", "_")) not in names:
            raise unknown(f"key in {path}:", key, names)
        kind = type(getattr(resources, name))
        value = (
            str(value) if name == "time" else [value] if kind is list and isinstance(value, str) else value
        )
        least = name in ("nodes", "processes", "cpus")
        if type(value) is not kind or (isinstance(value, int) and value < least):
            wanted = f"a whole number of at least {least:d}" if kind is int else f"a {kind.__name__}"
            raise UserError(f"{path}: {key} must be {wanted}, not {value!r}.")
        values[name] = value
    resources = replace(resources, **values)
    if resources.minutes < _LEAST_MINUTES:
        raise UserError(f'{path}: time must be {_LEAST_MINUTES} minutes or more, as in 90 or "2-12:00:00".')
    if resources.gpus % resources.processes:
        raise UserError(f"{path}: {resources.processes} processes can't share {resources.gpus} GPUs evenly.")
    return resources
