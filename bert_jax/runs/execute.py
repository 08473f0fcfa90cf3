"""Runs a plan. JAX is imported only if there is work to do."""

import contextlib
import os
import sys
from pathlib import Path

from bert_jax.runs.exhaustion import explaining_exhaustion
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.joining import joining_options
from bert_jax.runs.plans import refuse_inside
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.training import hosts


def execute(plan: PretrainPlan | FinetunePlan, folder: Path, title: str) -> Result:
    """Runs, resumes or just reads the plan's run. On several hosts, each calls it and gets the same."""
    with _with_other_hosts(), explaining_exhaustion(folder):
        hosts.require_same("the run's identity", plan.identity)
        refuse_inside(plan.corpus.paths if isinstance(plan, PretrainPlan) else plan.sources.values(), folder)
        run = RunFolder(folder)
        run.check_owner(plan.identity, plan.config)
        if result := run.result():
            return result
        from bert_jax.runs import finetune, pretrain

        if isinstance(plan, PretrainPlan):
            return pretrain.run(plan, run, title)
        return finetune.run(plan, run, title)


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
