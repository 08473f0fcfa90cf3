"""Arms that share the first arm's run up to a step, under each seed, and differ only after it."""

from dataclasses import replace

from bert_jax.config.overrides import flatten
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import Branch, PretrainSpec
from bert_jax.studies.definition import DECAY, Study

# These decide what the weights and the optimiser's state are.
_FIXED = ("model.", "tokenizer.", "objective", "options", "nsp", "seed", "train.optimizer")
_FREE = ("model.dropout", "model.attention_dropout", "model.head_dropout")


def branch_step(study: Study, plans: dict[str, PretrainSpec]) -> int | None:
    """The number of shared steps, if the study branches. Refuses arms that could not take over."""
    if study.branch_at is None:
        return None
    first = next(iter(study.arms))
    if first not in plans or study.equal != "steps" or study.points:
        raise UserError(
            "To branch, a study needs a first arm that pretrains, no grid to tune its arms over, "
            'and study.equal = "steps".'
        )
    trunk, train = plans[first], plans[first].config.train
    if any(plan.config.train.steps is None for plan in plans.values()):
        raise UserError("To branch, a study needs train.steps, not train.epochs.")
    assert train.steps is not None
    if study.branch_at != DECAY:
        step = round(float(study.branch_at) * train.steps)
    elif train.schedule in ("wsd", "wsd-sqrt"):
        step = train.steps - round(train.decay * train.steps)
    else:
        raise UserError(
            f"train.schedule={train.schedule} has no last phase to branch before. "
            "Set train.schedule=wsd, or branch at a share of the steps, such as 0.8."
        )
    for arm, plan in plans.items():
        if not 0 < step < (plan.config.train.steps or 0):
            raise UserError(
                f"The arm {arm} can't branch after {step:,} of its {plan.config.train.steps:,} steps. "
                "Move the branch point, or change train.steps."
            )
        _require_fit(arm, plan, trunk)
    return step


def _require_fit(arm: str, plan: PretrainSpec, trunk: PretrainSpec) -> None:
    ours, theirs = flatten(plan.config), flatten(trunk.config)
    changed = [
        key for key in ours if key.startswith(_FIXED) and key not in _FREE and ours[key] != theirs[key]
    ]
    if changed := changed or ["preset"] * (plan.inputs.get("model") != trunk.inputs.get("model")):
        raise UserError(
            f"The arm {arm} changes {changed[0]}, so it can't take over the trunk's weights and optimiser. "
            "Run it in a study that does not branch."
        )
    if plan.tokenizer_identity != trunk.tokenizer_identity:
        raise UserError(
            f"The arm {arm} would not have the trunk's tokenizer. Give all arms one: set tokenizer.kind to a "
            "model, or to a corpus that `prepare` made."
        )


def as_trunk(run: PretrainSpec, step: int) -> PretrainSpec:
    """It trains as it would have, but a run that has not kept that checkpoint can't stand in for it."""
    return replace(run, trunk_step=step, inputs=run.inputs | {"trunk_step": str(step)})


def as_branch(run: PretrainSpec, trunk: PretrainSpec) -> PretrainSpec:
    """An arm that changes only the fine-tuning shares the whole trunk."""
    assert trunk.trunk_step is not None
    same = as_trunk(run, trunk.trunk_step)
    if (same.identity, same.code) == (trunk.identity, trunk.code):
        return same
    inputs = run.inputs | {"trunk": RunFolder(trunk.folder, trunk).stamp()}
    return replace(run, inputs=inputs, parent=trunk.folder, branch=Branch(trunk.folder, trunk.trunk_step))
