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
_CPUS = 4  # for each GPU, or for a process without any
_GPUS = re.compile(r"(?:([^:,]+):)?(\d+)")  # as in a100:8
_GRES = re.compile(r"(?<![^,])gpu(?::([^,]*))?(?![^,])")  # among others, which commas part
_OWN_KEYS = {"cpus_per_task": "cpus", "ntasks_per_node": "processes"}


@dataclass(frozen=True)
class Resources:
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    nodes: int = 1
    gpus: int = 0  # on each node
    gpu_type: str = ""
    processes: int = 1  # on each node; they share its GPUs out
    cpus: int = 0  # for each process; by default as its GPUs need
    memory_gb: int = 0  # on each node; by default the partition's
    time: str = "24:00:00"
    setup: list[str] = field(default_factory=list)  # shell lines
    options: dict[str, Any] = field(default_factory=dict)  # any others of sbatch

    @property
    def devices(self) -> int:
        """Of one process."""
        return max(1, self.gpus // self.processes)

    @property
    def process_cpus(self) -> int:
        return self.cpus or _CPUS * self.devices

    @property
    def sbatch_options(self) -> dict[str, Any]:
        """With the GPUs: in `gres` if the file names them there, as some clusters need."""
        gpus = f"{self.gpu_type}:{self.gpus}".removeprefix(":")
        if _GRES.search(gres := str(self.options.get("gres", ""))):
            return self.options | {"gres": _GRES.sub(lambda _: f"gpu:{gpus}", gres)}
        return self.options | ({"gpus_per_node": gpus} if self.gpus else {})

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
    if "options" in values:
        values |= _read_options(values["options"], values.get("gpus"), path)
    resources = replace(resources, **values)
    if "gpu_type" in values and not resources.gpus:
        raise UserError(f"{path}: gpu_type needs gpus, the number of them on each node.")
    if resources.minutes < _LEAST_MINUTES:
        raise UserError(f'{path}: time must be {_LEAST_MINUTES} minutes or more, as in 90 or "2-12:00:00".')
    if resources.gpus % resources.processes:
        raise UserError(f"{path}: {resources.processes} processes can't share {resources.gpus} GPUs evenly.")
    return resources


def _read_options(given: dict[str, Any], gpus: int | None, path: Path) -> dict[str, Any]:
    """The `options`, and the `gpus` and `gpu_type` that they ask for."""
    # As submitit spells them. It would write a flag once for each spelling, and the last line counts.
    options = {key.replace("-", "_"): value for key, value in given.items()}
    for key in options.keys() & _OWN_KEYS.keys():
        raise UserError(f"{path}: options can't have {key.replace('_', '-')}. Set {_OWN_KEYS[key]} instead.")
    if options.keys() & {"job_name", "comment"}:
        raise UserError(f"{path}: a study finds its jobs by their job-name and comment. Set neither.")
    in_gres = _GRES.search(str(options.get("gres", "")))
    if (asked := options.pop("gpus_per_node", in_gres and (in_gres[1] or 1))) is None:
        return {"options": options}
    if not (match := _GPUS.fullmatch(str(asked))):
        raise UserError(
            f"{path}: the GPUs in gres or gpus-per-node must be as in 8 or a100:8, not {asked!r}."
        )
    if gpus not in (None, int(match[2])):
        raise UserError(f"{path} asks for {gpus} GPUs and for {match[2]}. Keep one number.")
    return {"options": options, "gpus": int(match[2])} | ({"gpu_type": match[1]} if match[1] else {})
