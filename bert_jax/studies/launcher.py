"""Takes a planned study to its results: checks it, then runs here or on Slurm whatever is missing."""

import collections
import contextlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from bert_jax.code.stages import require_unedited
from bert_jax.config.sections import check_batch_size
from bert_jax.errors import UserError
from bert_jax.runs import probes
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.studies import sharing
from bert_jax.studies.executor import ALONE, Grouping, pending, run_locally
from bert_jax.studies.folders import Folders
from bert_jax.studies.forecast import forecast
from bert_jax.studies.manifest import write_manifest
from bert_jax.studies.planning import Cell, Planner, Run
from bert_jax.studies.rehearsal import rehearse
from bert_jax.studies.slurm_file import Cluster
from bert_jax.studies.slurm_queue import JOBS, queued_jobs
from bert_jax.studies.workers import Environment, leaving_memory_to_workers, memory_share, worker_environments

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
        study, cells = self.planner.study, self.planner.cells(self._step_seconds())
        if _pending(cells):
            self._check_batch_sizes(cells, 0 if self.cluster else len(self._environments(cells)))
            self._explain_new_runs(cells)
        found = rehearse(study, cells, dry=True, absent=self.planner.absent)
        return forecast(study, cells, _pending(cells), found)

    def launch(self, wait: bool = True) -> Path:
        """Returns the manifest of this command's runs."""
        if os.environ.get("BERT_JAX_COORDINATOR"):
            raise UserError(
                "A study has one launcher. Unset BERT_JAX_COORDINATOR, and use --slurm for many hosts."
            )
        require_unedited("pretrain")
        require_unedited("finetune")
        planner, study, grouping = self.planner, self.planner.study, ALONE
        cells = planner.cells(self._step_seconds())
        environments: list[Environment] = []
        if _pending(cells):
            self._explain_new_runs(cells)
            if self.cluster is None:
                environments = self._environments(cells)
            else:
                queued_jobs(planner.out)  # fails now, not after the downloads, if there is no Slurm
            self._check_batch_sizes(cells, len(environments))
            specs = rehearse(study, cells, dry=False).specs
            grouping = Grouping(self.together, specs, memory_share(environments))
        elif study.equal != "time" or self._step_seconds():
            return write_manifest(planner, cells, self.command)
        manifest, timing, runs = self._settle_folders()
        if timing:
            # Each has its devices to itself.
            self._run(timing, environments[: 1 if memory_share(environments) < 1 else None], ALONE, wait=True)
            manifest, _, runs = self._settle_folders()
        if runs:
            self._run(runs, environments, grouping, wait)
        return manifest

    def _explain_new_runs(self, cells: list[Cell]) -> None:
        folders, reasons = Folders(self.planner.out), []
        for run in [] if self.planner.reuse else _pending(cells):
            if others := folders.of_other_code(run.plan.stage, run.plan):
                reasons.append(RunFolder(others[0]).code().difference(run.plan.code))
        for reason, count in collections.Counter(reasons).items():
            logger.warning(
                f"Other code made {count} of the runs in {self.planner.out} ({reason}). They, and any that "
                "start from them, are made again beside the old ones. To accept the old ones, add --reuse."
            )

    def _settle_folders(self) -> tuple[Path, list[Run], list[Run]]:
        """The manifest, and the timing runs or else the others that are left to do.

        A new run's folder is named after an arm. Once it exists, other launchers use it whatever their arms.
        """
        planner, name = self.planner, self.planner.study.name
        with FileLock(planner.out / ".lock"):
            cells, timing = planner.cells(self._step_seconds()), pending(planner.timing_runs().values())
            manifest, runs = write_manifest(planner, cells, self.command), [] if timing else _pending(cells)
            for run in timing + runs:
                run.folder.mkdir(parents=True, exist_ok=True)
            sharing.register(name, planner.out)
            sharing.borrow(name, runs)
        return manifest, timing, pending(runs)

    def _run(self, runs: list[Run], environments: list[Environment], grouping: Grouping, wait: bool) -> None:
        if self.cluster is None:
            run_locally(runs, environments, grouping)
            return
        from bert_jax.studies import slurm

        out = self.planner.out
        slurm.submit(runs, self.cluster, out)
        if wait:
            slurm.wait(runs, out)
            if left := pending(runs):
                raise UserError(
                    f"The jobs of {len(left)} run(s) failed or were cancelled. The first one's log is in "
                    f"{out / JOBS / left[0].folder.name}. The same command submits them again."
                )

    def _environments(self, cells: list[Cell]) -> list[Environment]:
        plans = [cell.pretrain and cell.pretrain.plan for cell in cells]
        tiny = all(
            isinstance(x, PretrainPlan) and x.config.model.block_weights < _TINY_WEIGHTS for x in plans
        )
        runs = _pending(cells)
        pretraining = [run for run in runs if isinstance(run.plan, PretrainPlan) and not run.plan.untrained]
        sharded = any(run.plan.config.train.shard for run in runs)
        with leaving_memory_to_workers() if (self.workers or 1) > 1 else contextlib.nullcontext():
            platforms = probes.platforms()
        return worker_environments(platforms, self.workers, len(pretraining or runs), tiny, sharded)

    def _check_batch_sizes(self, cells: list[Cell], workers: int) -> None:
        here = max(1, len(probes.platforms()) // max(1, workers)) if self.cluster is None else 0
        for run in _pending(cells):
            devices = self.cluster.resources(run.plan).devices if self.cluster else here
            check_batch_size(run.plan.config.train, devices)

    def _step_seconds(self) -> dict[str, float] | None:
        """As measured for a study at equal time, once they all are."""
        seconds = {}
        for arm, run in self.planner.timing_runs().items():
            folder = RunFolder(run.folder)
            if failure := folder.failure():
                raise UserError(f"The arm {arm} can't be timed. {failure}")
            if (result := folder.result()) is None:
                return None
            seconds[arm] = result["provenance"]["train_seconds"] / run.plan.config.train.steps
        return seconds or None


def _pending(cells: list[Cell]) -> list[Run]:
    return pending(run for cell in cells for run in cell.runs)
