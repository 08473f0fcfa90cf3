"""Takes a planned study to its results: checks it, then runs what is missing here, on a pod or on Slurm."""

import collections
import contextlib
import logging
import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from bert_jax.code.stages import require_unedited
from bert_jax.config.sections import check_batch_size
from bert_jax.config.spec import EncoderSpec
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.spec import RunSpec
from bert_jax.storage import refuse_url
from bert_jax.studies.definition import Study
from bert_jax.studies.executor import pending, run_locally
from bert_jax.studies.folders import Folders, borrow
from bert_jax.studies.manifest import write_manifest
from bert_jax.studies.planning import Cell, Planner
from bert_jax.studies.pod import Settled, run_on_hosts, settle_on_hosts
from bert_jax.studies.slurm_file import Cluster
from bert_jax.studies.slurm_queue import queued_jobs
from bert_jax.studies.workers import (
    Environment,
    calling,
    device_platforms,
    share_a_gpu,
    visible_gpus,
    worker_environments,
)
from bert_jax.training import hosts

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
        from bert_jax.studies.preflight import preflight

        with self._joined():
            cells = self._cells()
            self._share_devices(cells, operator.call)
            found = preflight(self.planner.study, cells, True, self.planner.absent)
            return forecast(self.planner.study, cells, _pending(cells), found)

    def launch(self, wait: bool = True) -> Path:
        """Returns the manifest of this command's runs. On several hosts, each calls it and gets the same."""
        with self._joined():
            require_unedited("pretrain")
            require_unedited("finetune")
            cells = self._cells()
            if hosts.ask_writer(lambda: self._is_done(cells)):
                return self._shared(lambda: (write_manifest(self.planner, cells, self.command), [], []))[0]
            if self.cluster:
                queued_jobs(self.planner.out)  # fails now, not after the downloads, if there is no Slurm
            with calling(self._leaves_gpus_alone()) as call:
                environments, most = self._share_devices(cells, call)
                specs = call(_checked_specs, self.planner.study, cells)
            manifest, timing, runs = self._shared(self._settle_folders)
            if timing:  # each has its devices to itself
                self._run(timing, True, environments[: 1 if share_a_gpu(environments) else None], 1, {})
                manifest, _, runs = self._shared(self._settle_folders)
            if runs:
                self._run(runs, wait, environments, most, specs)
            return manifest

    def has_ended(self) -> bool:
        return not _pending(self._cells())

    @contextlib.contextmanager
    def _joined(self) -> Iterator[None]:
        refuse_url(self.planner.out)
        if self.cluster and os.environ.get("BERT_JAX_COORDINATOR"):
            raise UserError("With --slurm, each job finds its own hosts. Unset BERT_JAX_COORDINATOR.")
        with hosts.joined():
            if hosts.count() > 1 and max(self.workers or 1, self.together or 1) > 1:
                raise UserError("Several hosts train one run at a time. Drop --workers and --together.")
            yield

    def _cells(self) -> list[Cell]:
        with hosts.alone():
            return self.planner.cells(self._step_seconds())

    def _is_done(self, cells: list[Cell]) -> bool:
        return not _pending(cells) and (self.planner.study.equal != "time" or bool(self._step_seconds()))

    def _leaves_gpus_alone(self) -> bool:
        """Whether others may need them. In exclusive mode, no second process can open a GPU."""
        has_others = self.cluster is not None or (self.workers or visible_gpus()) > 1
        return hosts.count() == 1 and visible_gpus() > 0 and has_others

    def _share_devices(
        self, cells: list[Cell], call: Callable[..., Any]
    ) -> tuple[list[Environment], int | None]:
        """Each worker's environment, and the most runs that one trains at once."""
        runs, environments, most = _pending(cells), [], self.together
        self._explain_new_runs(runs)
        if self.cluster is None and runs:
            platforms = call(device_platforms)
            tiny = all(x.pretrain and x.pretrain.config.model.block_weights < _TINY_WEIGHTS for x in cells)
            parallel = sum(run.pretrains for run in runs) or len(runs)
            sharded = any(run.config.train.shard for run in runs)
            if hosts.count() == 1:
                environments = worker_environments(platforms, self.workers, parallel, tiny, sharded)
            if platforms[0] == "gpu" and self._leaves_gpus_alone():  # a later stage may have more workers
                environments = environments or [{}]
            here = max(1, len(platforms) // max(1, len(environments)))
            most = most or (1 if platforms[0] == "cpu" else None)  # a single run keeps a CPU busy
        for run in runs:
            devices = self.cluster.resources(run).devices if self.cluster else here
            check_batch_size(run.config.train, devices)
        return environments, most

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

    def _shared(self, settle: Callable[[], Settled]) -> Settled:
        """Of several hosts, only the writer calls `settle`."""
        if hosts.count() == 1:
            return settle()

        def planned() -> list[RunSpec]:
            return [*self.planner.timing_runs().values(), *(run for x in self._cells() for run in x.runs)]

        return settle_on_hosts(self.planner.out, settle, planned)

    def _settle_folders(self) -> Settled:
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
        if hosts.count() > 1:
            return run_on_hosts(runs)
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


def _checked_specs(study: Study, cells: list[Cell]) -> dict[str, EncoderSpec]:
    from bert_jax.studies.preflight import preflight

    return preflight(study, cells, dry=False).specs


def _pending(cells: list[Cell]) -> list[RunSpec]:
    return pending(run for cell in cells for run in cell.runs)
