"""What `run` was asked to do, on the command line or in Python, and the launcher that does it."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError
from bert_jax.studies import loading, planning
from bert_jax.studies.definition import MOST_SEEDS, Study
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.manifest import check_folder
from bert_jax.studies.precedence import dropped_settings
from bert_jax.studies.public_data import with_local_data
from bert_jax.studies.slurm_file import read_slurm_file

logger = logging.getLogger(__name__)

Names = str | Sequence[str] | None  # in a string, between commas


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `run`, which its --help explains."""

    scale: str = "demo"
    out: str | Path | None = None
    seeds: int | str | None = None
    max_seeds: int | None = None
    finetune_seeds: int | None = None
    arms: Names = None
    tasks: Names = None
    snapshot_tasks: Names = None
    branch_at: float | str | None = None
    data_dir: str | Path | None = None
    corpus: str | Path | Sequence[str | Path] | None = None
    text: str | None = None
    encoding: str = "utf-8"
    settings: dict[str, Any] = field(default_factory=dict)
    workers: int | None = None
    together: int | None = None
    slurm: str | Path | None = None
    wait: bool = True
    reuse: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        for name in ("max_seeds", "finetune_seeds", "workers", "together"):
            if (value := getattr(self, name)) is not None and value not in range(1, MOST_SEEDS + 1):
                raise UserError(f"{name} must be a whole number from 1 to {MOST_SEEDS:,}, not {value!r}.")
        if not hasattr(self.settings, "items"):
            raise UserError(f'settings must be a dict such as {{"train.steps": 100}}, not {self.settings!r}.')
        if ((self.workers or self.together) and self.slurm) or not (self.wait or self.slurm):
            raise UserError("--workers and --together are for this machine, --no-wait for --slurm. Drop one.")

    def launcher(self, whole: Study, command: str) -> Launcher:
        whole = loading.with_seed_rule(whole, self.seeds, self.max_seeds)
        whole = loading.with_snapshot_tasks(whole, _names(self.snapshot_tasks))
        whole = loading.with_branching(whole, self.branch_at)
        overrides = loading.named_settings(self.settings)
        overrides |= {"corpus": loading.several(self.corpus)} if self.corpus else {}
        planning.refuse_varied(whole, overrides)
        if self.seeds and whole.seeds > 1 and not any(map(planning.has_seeds, whole.arms.values())):
            raise UserError("This study pretrains nothing, so it has no --seeds. Use --finetune-seeds.")
        whole = with_local_data(whole, None if self.data_dir is None else Path(self.data_dir).expanduser())
        whole = replace(whole, finetune_seeds=self.finetune_seeds or whole.finetune_seeds)
        study = planning.select(whole, _names(self.arms), _names(self.tasks))
        out = Path(self.out or Path("runs", f"{study.name}-{self.scale}")).expanduser()
        check_folder(out, study)
        columns = Columns(
            text=self.text or (None if self.corpus else whole.text_column), encoding=self.encoding
        )
        planner = planning.Planner(study, whole, out, overrides, columns, self.dry_run, self.reuse)
        for sentence in dropped_settings(planner):
            logger.warning(sentence)
        cluster = read_slurm_file(Path(self.slurm)) if self.slurm else None
        return Launcher(planner, command, self.workers, cluster, self.together)

    def command(self, study: str) -> str:
        """The command line that asks the same."""
        words, usual = ["bert-jax", "run", study], Request()
        for name in (each.name for each in fields(self)):
            value, option = getattr(self, name), "--" + name.replace("_", "-")
            if value == getattr(usual, name):
                continue
            if name == "settings":
                for key, each in loading.named_settings(value).items():
                    words += ["--set", f"{key}={_spelt(each)}"]
            elif name == "corpus":
                words += [word for path in loading.several(value) for word in (option, path)]
            elif isinstance(value, bool):
                words.append(option if value else f"--no-{name}")
            else:
                words += [option, _spelt(value)]
        return shlex.join(words)


def _spelt(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _names(listed: Names) -> list[str] | None:
    if isinstance(listed, str):
        return [name.strip() for name in listed.split(",") if name.strip()]
    return None if listed is None else list(listed)
