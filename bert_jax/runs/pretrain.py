"""A pretraining run."""

import functools
import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.hardware import detect_backend
from bert_jax.config.overrides import references
from bert_jax.config.presets import PRESETS
from bert_jax.config.references import blaming
from bert_jax.config.sections import check_length
from bert_jax.data.mixture import prepare_mixture
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.scored import heldout_sample
from bert_jax.errors import UserError
from bert_jax.evaluators.heldout import Heldout, heldout_metrics
from bert_jax.models.bundle import Bundle
from bert_jax.models.initialization import init_params, param_shapes
from bert_jax.models.starts import init_caveats
from bert_jax.objectives.base import Objective
from bert_jax.objectives.catalogue import objective_of
from bert_jax.progress import ROUTINE
from bert_jax.runs.branching import late_switch, start_from_trunk
from bert_jax.runs.common import Scope, adapt, save_model, save_result
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import PretrainSpec, prepared_content, starting_model
from bert_jax.runs.spec import require_as_planned
from bert_jax.tokenization import Tokenizer
from bert_jax.training.checks import check_pretraining, with_own_heads
from bert_jax.training.parallel import check_devices
from bert_jax.training.run import LiveRun, Progress

logger = logging.getLogger(__name__)


def prepare(run: PretrainSpec) -> tuple[Objective, PretrainingData]:
    """The objective, and the text with its targets. Refuses data that the run could not train on."""
    mixture = prepare_mixture(run.corpus)
    now = mixture.identity, prepared_content(run.corpus)
    require_as_planned(", ".join(run.corpus.paths), now == (run.inputs["corpus"], run.inputs.get("prepared")))
    objective = make_objective(run, mixture.tokenizer)
    with blaming(*references(run.config).values()):
        return objective, PretrainingData(mixture, run.config, objective.targets)


def make_objective(run: PretrainSpec, tokenizer: Tokenizer) -> Objective:
    config, teacher = run.config, None
    if run.model in PRESETS:
        config = replace(config, model=replace(config.model, vocab_size=tokenizer.vocab_size))
    if config.teacher:
        teacher = starting_model(config.teacher, run.inputs["teacher"], config.code)
        check_length("The teacher's length", max(config.data.max_length, config.scored_length), teacher.spec)
        if teacher.tokenizer.digest != tokenizer.digest:
            raise UserError(f"The teacher has another tokenizer. Set tokenizer.kind={config.teacher}.")
    backend = detect_backend(config.model, config.precision, config.train.remat)
    with blaming(*references(config).values()):
        objective = objective_of(config, tokenizer, backend, teacher)
    if objective.needs_teacher != bool(teacher):
        remedy = "takes no teacher. Set teacher=None" if teacher else "needs a teacher. Set teacher=MODEL"
        raise UserError(f"The objective {type(objective).__name__} {remedy}.")
    return objective


def begin(run: PretrainSpec, folder: RunFolder, scope: Scope) -> LiveRun | None:
    """Claims the folder for as long as the scope. None if the run has its result without training."""
    check_devices(run.config.train)
    objective, data = prepare(run)
    model, config = objective.model, replace(run.config, model=objective.spec)
    scope.once(run.group_key, lambda: check_pretraining(objective, config))
    start = None
    if run.model not in PRESETS:
        start = scope.once(run.model, lambda: starting_model(run.model, run.inputs["model"], config.code))
        pooler = "pooler" in start.params and not model.heads.nsp
        model = model.clone(heads=replace(model.heads, pooler=pooler))
    starting_model.cache_clear()
    if start is None:
        params = init_params(model, config.seed, template=objective.tokenizer.template)
    else:
        params = adapt(start.params, model, config.seed)

    resolved = asdict(config)
    resolved["train"]["steps"] = data.steps if run.trains else 0
    scope.enter_context(folder.claim({"preset_or_model": run.model, "corpus": run.corpus.paths} | resolved))
    if folder.result():
        return None

    def bundled(trained: Params) -> Bundle:
        # A new model has learnt nothing about later positions.
        settings = {} if start or not run.trains else {"max_length": config.data.max_length}
        task = objective.task if model.heads.mlm else ""
        weights = {name: trained[name] for name in params}  # without the heads that only the loss needs
        bundle = Bundle(model.spec, model.heads, weights, objective.tokenizer, task, settings=settings)
        return replace(bundle, token_counts=heldout.token_counts if run.trains else None)

    def save(trained: Params, progress: Progress, metrics: dict[str, float]) -> None:
        sizes = _sizes(data, progress.tokens) | {"target_share": data.measured_share()}
        caveats = init_caveats(model.spec, param_shapes(model)) if run.trains and not start else []
        caveats += late_switch(run.branch, data.steps)
        result = {"metrics": metrics, "data": sizes, "caveats": caveats}
        save_result(folder, result, model, bundled(trained), progress)

    heldout, scores = _heldout(objective, data), dict[str, float]()

    def evaluate(step: int, trained: Params) -> dict[str, float]:
        evaluators, scored = config.heldout.evaluators, replace(heldout, params=trained)
        with blaming(*evaluators):
            scores.update(heldout_metrics(objective.evaluate, evaluators, scored))
        return scores

    def finish(trained: Params, progress: Progress) -> None:
        metrics = scores or evaluate(data.steps, trained)  # one that resumes from its last step has none yet
        losses = {f"train_{name}": value for name, value in progress.final_losses.items()}
        seen = _seen_losses(objective, replace(heldout, params=trained), data)
        save(trained, progress, metrics | losses | seen | progress.rates)

    if not run.trains:
        save(params, Progress(), evaluate(0, params) if start and start.heads.mlm else {})
        return None
    _describe(data, run.title)
    if run.branch:
        start_from_trunk(run.branch, folder)
    periods = filter(None, [config.heldout.every, config.train.snapshot_every])
    return LiveRun(
        objective=objective,
        source=data.draw,
        longest=config.data.max_length,
        steps=data.steps,
        seed=config.seed,
        config=config.train,
        folder=folder.path,
        title=run.title,
        params=with_own_heads(objective, config, params),
        finish=finish,
        evaluate=evaluate,
        evaluate_at={data.steps}.union(*(range(every, data.steps, every) for every in periods)),
        snapshot=lambda step, trained: save_model(bundled(trained), folder.snapshot(step)),
        trunk_step=run.trunk_step,
        short_phase=(data.short_steps, config.data.short_length or config.data.max_length),
        data=run.group_key,
        flops=functools.partial(step_flops, objective),
        on_divergence=folder.fail,
    )


def step_flops(objective: Objective, lengths: np.ndarray, targets: int) -> float:
    """Each token attends to its own example."""
    tokens = int(lengths.sum())
    return tokens * objective.token_flops(float(np.average(lengths, weights=lengths)), targets / tokens)


def _heldout(objective: Objective, data: PretrainingData) -> Heldout:
    """Still without weights."""
    config, mixture = data.config, data.mixture
    parts, sizes = [x.heldout for x in mixture.corpora], (config.scored_length, config.heldout.max_tokens)
    sample = functools.cache(functools.partial(heldout_sample, parts, mixture.tokenizer.template, *sizes))
    return Heldout(
        objective.model, {}, mixture.tokenizer, mixture.token_counts, sample, config.data.format, data.steps
    )


def _seen_losses(objective: Objective, heldout: Heldout, data: PretrainingData) -> dict[str, float]:
    """The held-out losses, but on repeated training text: they are far lower if it was memorised."""
    if (seen := data.seen_sample(data.config.scored_length)) is None:
        return {}
    metrics = objective.evaluate(
        replace(heldout, sample=lambda name: None if name.endswith("-pair") else seen)
    )
    return {f"seen_{name}": value for name, value in metrics.items() if name.endswith("_loss")}


def _describe(data: PretrainingData, title: str) -> None:
    steps = f"{data.steps - data.short_steps:,} steps of {data.tokens_per_step:,} tokens"
    if data.short:
        steps = f"{data.short_steps:,} steps of {data.short.tokens_per_step:,} tokens, then {steps}"
    logger.info(f"{title}: {steps}, {data.epochs:.2f} epochs.", extra=ROUTINE)
    for each in _sizes(data, data.total_tokens).get("corpora", ()):
        share = f"{each['share']:.0%} from {each['name']}"
        logger.info(f"{title}: {share}, {each['epochs']:.2f} epochs.", extra=ROUTINE)


def _sizes(data: PretrainingData, tokens_seen: int) -> dict[str, Any]:
    members, done = data.mixture.members, tokens_seen / data.total_tokens
    sizes: dict[str, Any] = {
        "corpus_tokens": sum(member.text.num_tokens for member in members),
        "epoch_tokens": data.num_tokens,
        "documents": sum(member.text.num_documents for member in members),
        "epochs": done * data.epochs,
    }
    if len(members) > 1:
        sizes["corpora"] = [
            {"name": member.name, "tokens": member.text.num_tokens, "share": float(share), "epochs": done * x}
            for member, share, x in zip(members, data.long.shares, data.member_epochs, strict=True)
        ]
    return sizes
