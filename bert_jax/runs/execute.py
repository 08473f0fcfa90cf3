"""Runs a plan. JAX is imported only if there is work to do."""

from pathlib import Path

from bert_jax.config.spec import EncoderSpec
from bert_jax.data.corpus import Corpus
from bert_jax.data.pretraining import PretrainingData
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.plans import refuse_inside
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.tokenization import Tokenizer


def execute(plan: PretrainPlan | FinetunePlan, folder: Path, title: str) -> Result:
    """Runs, resumes or just reads the plan's run."""
    refuse_inside(plan.corpus.paths if isinstance(plan, PretrainPlan) else plan.sources.values(), folder)
    run = RunFolder(folder)
    run.check_owner(plan.identity, plan.config)
    if result := run.result():
        return result
    from bert_jax.runs import finetune, pretrain

    if isinstance(plan, PretrainPlan):
        return pretrain.run(plan, run, title)
    return finetune.run(plan, run, title)


def rehearse_pretraining(plan: PretrainPlan) -> tuple[Corpus, PretrainingData]:
    from bert_jax.runs import pretrain

    return pretrain.prepare(plan)


def rehearse_finetuning(plan: FinetunePlan, spec: EncoderSpec, tokenizer: Tokenizer) -> None:
    from bert_jax.runs import finetune

    finetune.prepare(plan, spec, tokenizer)


def on_one_cpu() -> bool:
    import jax

    return [device.platform for device in jax.devices()] == ["cpu"]
