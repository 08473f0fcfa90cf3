"""Runs a plan. JAX is imported only if there is work to do."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bert_jax.code.reach import changed_files
from bert_jax.code.stages import loaded_code, require_unedited, stage_code
from bert_jax.config.references import pinned
from bert_jax.errors import DivergedError, UserError
from bert_jax.outputs import refuse_inside
from bert_jax.runs.exhaustion import explaining_exhaustion
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import Result
from bert_jax.runs.joining import joining_options
from bert_jax.runs.ownership import OwnedFolder
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.runs.probes import precision_here
from bert_jax.storage import digest
from bert_jax.training import hosts

Order = tuple[PretrainPlan | FinetunePlan, Path, str]  # a plan, its folder and its title


def execute(plan: PretrainPlan | FinetunePlan, folder: Path, title: str, reuse: bool = False) -> Result:
    """Runs, resumes or just reads the plan's run. On several hosts, each calls it and gets the same."""
    require_unedited(plan.stage)
    (ending,) = execute_together([(replace(plan, reuse=reuse or plan.reuse), folder, title)])
    if isinstance(ending, DivergedError):
        raise ending
    return ending


def execute_together(orders: Sequence[Order], most: int | None = None) -> list[Result | DivergedError]:
    """Trains up to `most` of the runs at once, by default as many as fit. Several need one `likeness`."""
    runs = [(OwnedFolder(folder, plan), title) for plan, folder, title in orders]
    with _with_other_hosts(), explaining_exhaustion(orders[0][1]):
        for folder, _ in runs:
            plan = folder.plan
            hosts.require_same("the run's identity", plan.identity)
            hosts.require_same("the run's code", plan.code.digest)
            sources = plan.corpus.paths if isinstance(plan, PretrainPlan) else plan.sources.values()
            refuse_inside(sources, folder.path)
            folder.check_owner()
        with contextlib.ExitStack() as held:
            if unfinished := [run for run in runs if not hosts.ask_writer(run[0].is_complete)]:
                _run(unfinished, most, held)
            return [folder.ending() for folder, _ in runs]


def _run(runs: Sequence[tuple[OwnedFolder, str]], most: int | None, held: contextlib.ExitStack) -> None:
    from bert_jax.runs import finetune, pretrain, together

    plans = [folder.plan for folder, _ in runs]
    for plan in plans:
        # A worker or a cluster's job starts long after the launcher that planned its run.
        if loaded_code(plan.stage) != digest(plan.package_code):
            changed = changed_files((plan.package_code, stage_code(plan.stage)))
            raise UserError(f"{changed} has changed since the run was planned. Repeat the command.")
    held.enter_context(pinned(own for plan in plans for own in plan.own.values()))
    shared = together.Shared()
    begun = (
        pretrain.begin(plan, folder, title, held, shared)
        if isinstance(plan := _as_begun(folder), PretrainPlan)
        else finetune.begin(plan, folder, title, held, shared)
        for folder, title in runs
    )
    together.complete([run for run in begun if run], most)


def _as_begun(folder: OwnedFolder) -> PretrainPlan | FinetunePlan:
    """A run keeps the precision and the corpus that it began with, on any processor and under any code."""

    def stored() -> tuple[Any, str] | None:
        config = folder.config() if folder.holds_work() else None
        return (config["precision"], folder.code().corpus) if config else None

    plan: Any = folder.plan
    precision, corpus_code = hosts.ask_writer(stored) or (plan.config.precision, None)
    plan = replace(plan, config=replace(plan.config, precision=precision_here(precision)))
    if isinstance(plan, PretrainPlan):
        plan = replace(plan, corpus=replace(plan.corpus, code=corpus_code))
    return plan


def join_hosts() -> None:
    """Joins the hosts that the environment names, if any, once. It must precede any use of a device."""
    if (options := joining_options(os.environ)) is None:
        return
    import jax

    if not jax.distributed.is_initialized():
        # That service would swallow SIGTERM outside training, where it should end the process.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(**options)


def _with_other_hosts() -> contextlib.AbstractContextManager[None]:
    join_hosts()
    if "jax" in sys.modules:
        # JAX has no public name for the coordinator's client.
        from jax._src.distributed import global_state as joined

        if joined.client is not None and joined.num_processes > 1:
            return hosts.together(joined.client, joined.process_id, joined.num_processes)
    return contextlib.nullcontext()
