"""Takes a planned study to its results: checks it, then runs here or on Slurm whatever is missing."""

import collections
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from bert_jax.code.stages import require_unedited
from bert_jax.config.sections import check_batch_size
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.studies.executor import pending, run_locally
from bert_jax.studies.folders import Folders, borrow
from bert_jax.studies.manifest import write_manifest
from bert_jax.studies.planning import Cell, Planner
from bert_jax.studies.slurm_file import Cluster
from bert_jax.studies.slurm_queue import queued_jobs
from bert_jax.studies.workers import Environment, device_platforms, share_a_gpu, worker_environments

logger = logging.getLogger(__name__)

_TINY_WEIGHTS = 1_000_000


@dataclass(frozen=True)
class Launcher:
    planner: Planner
    command: str = ""
    workers: int | None = None
    cluster: Cluster | None = None
    together: int | None = None  # the most runs that a worker trains at once; by default as many as fit

    def dry_run(self) -> str:
        from bert_jax.studies.forecast import forecast

        cells = self.planner.cells(self._step_seconds())
        found, _, _ = self._check(cells, dry=True)
        return forecast(self.planner.study, cells, _pending(cells), found)

    def launch(self, wait: bool = True) -> Path:
        """Returns the manifest of this command's runs."""
        if os.environ.get("BERT_JAX_COORDINATOR"):
            raise UserError(
                "A study has one launcher. Unset BERT_JAX_COORDINATOR, and use --slurm for many hosts."
            )
        require_unedited("pretrain")
        require_unedited("finetune")
        cells = self.planner.cells(self._step_seconds())
        if not _pending(cells) and (self.planner.study.equal != "time" or self._step_seconds()):
            return write_manifest(self.planner, cells, self.command)
        found, environments, most = self._check(cells, dry=False)
        manifest, timing, runs = self._settle_folders()
        if timing:  # each has its devices to itself
            self._run(timing, True, environments[: 1 if share_a_gpu(environments) else None], 1, {})
            manifest, _, runs = self._settle_folders()
        if runs:
            self._run(runs, wait, environments, most, found.specs)
        return manifest

    def has_ended(self) -> bool:
        return not _pending(self.planner.cells(self._step_seconds()))

    def _check(self, cells: list[Cell], dry: bool) -> tuple[Any, list[Environment], int | None]:
        """What the checks found, each worker's environment, and the most runs that one trains at once."""
        from bert_jax.studies.preflight import preflight

        runs, environments, most = _pending(cells), [], self.together
        self._explain_new_runs(runs)
        if self.cluster is None and runs:
            platforms = device_platforms(leave_memory=(self.workers or 1) > 1)
            tiny = all(x.pretrain and x.pretrain.config.model.block_weights < _TINY_WEIGHTS for x in cells)
            parallel = sum(run.pretrains for run in runs) or len(runs)
            sharded = any(run.config.train.shard for run in runs)
            environments = worker_environments(platforms, self.workers, parallel, tiny, sharded)
            here = max(1, len(platforms) // max(1, len(environments)))
            most = most or (1 if platforms[0] == "cpu" else None)  # a single run keeps a CPU busy
        elif self.cluster and not dry:
            queued_jobs(self.planner.out)  # fails now, not after the downloads, if there is no Slurm
        for run in runs:
            devices = self.cluster.resources(run).devices if self.cluster else here
            check_batch_size(run.config.train, devices)
        return preflight(self.planner.study, cells, dry, self.planner.absent), environments, most

    def _explain_new_runs(self, runs: list[RunSpec]) -> None:
        folders, reasons = Folders(self.planner.out), []
        for run in [] if self.planner.reuse else runs:
            if others := folders.of_other_code(run.stage, run):
                reasons.append(RunFolder(others[0]).code().difference(run.code))
        for reason, count in collections.Counter(reasons).items():
            logger.warning(
                f"Other code made {count} of the runs in {self.planner.out} ({reason}). They, and any that "
                "start from them, are made again beside the old ones. To accept the old ones, add --reuse."
            )

    def _settle_folders(self) -> tuple[Path, list[RunSpec], list[RunSpec]]:
        """The manifest, and the timing runs or else the others that are left to do.

        A new run's folder is named after an arm. Once it exists, other launchers use it whatever their arms.
        """
        planner = self.planner
        with FileLock(planner.out / ".lock"):
            cells, timing = planner.cells(self._step_seconds()), pending(planner.timing_runs().values())
            manifest, runs = write_manifest(planner, cells, self.command), [] if timing else _pending(cells)
            for run in timing + runs:
                run.folder.mkdir(parents=True, exist_ok=True)
            borrow(planner.study.name, planner.out, runs)
        return manifest, timing, pending(runs)

    def _run(self, runs: list[RunSpec], wait: bool, *local_options: Any) -> None:
        if self.cluster is None:
            return run_locally(runs, *local_options)
        from bert_jax.studies import slurm

        slurm.submit(runs, self.cluster, self.planner.out)
        if wait:
            slurm.wait(runs, self.planner.out)

    def _step_seconds(self) -> dict[str, float] | None:
        """As measured for a study at equal time, once they all are."""
        seconds = {}
        for arm, run in self.planner.timing_runs().items():
            folder = RunFolder(run.folder)
            if failure := folder.failure():
                raise UserError(f"The arm {arm} can't be timed. {failure}")
            if (result := folder.result()) is None:
                return None
            seconds[arm] = result["provenance"]["train_seconds"] / run.config.train.steps
        return seconds or None


def _pending(cells: list[Cell]) -> list[RunSpec]:
    return pending(run for cell in cells for run in cell.runs)
