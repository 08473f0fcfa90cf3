"""Runs a plan. JAX is imported only if there is work to do."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bert_jax.errors import DivergedError
from bert_jax.outputs import refuse_inside
from bert_jax.runs.exhaustion import explaining_exhaustion
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.joining import joining_options
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.training import hosts

Order = tuple[PretrainPlan | FinetunePlan, Path, str]  # a plan, its folder and its title


def execute(plan: PretrainPlan | FinetunePlan, folder: Path, title: str) -> Result:
    """Runs, resumes or just reads the plan's run. On several hosts, each calls it and gets the same."""
    (ending,) = execute_together([(plan, folder, title)])
    if isinstance(ending, DivergedError):
        raise ending
    return ending


def execute_together(orders: Sequence[Order], most: int | None = None) -> list[Result | DivergedError]:
    """Trains up to `most` of the runs at once, by default as many as fit. Several need one `likeness`."""
    with _with_other_hosts(), explaining_exhaustion(orders[0][1]):
        for plan, folder, _ in orders:
            hosts.require_same("the run's identity", plan.identity)
            sources = plan.corpus.paths if isinstance(plan, PretrainPlan) else plan.sources.values()
            refuse_inside(sources, folder)
            RunFolder(folder).check_owner(plan.identity, plan.config)
        with contextlib.ExitStack() as held:
            if unfinished := [order for order in orders if not RunFolder(order[1]).result()]:
                _run(unfinished, most, held)
            return [RunFolder(folder).ending() for _, folder, _ in orders]


def _run(orders: Sequence[Order], most: int | None, held: contextlib.ExitStack) -> None:
    from bert_jax.runs import finetune, pretrain, together

    shared = together.Shared()
    begun = (
        pretrain.begin(plan, RunFolder(folder), title, held, shared)
        if isinstance(plan, PretrainPlan)
        else finetune.begin(plan, RunFolder(folder), title, held, shared)
        for plan, folder, title in orders
    )
    together.complete([run for run in begun if run], most)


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
