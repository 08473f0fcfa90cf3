"""A pretraining run."""

import functools
import logging
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.corpus import Corpus
from bert_jax.data.mixture import Mixture, prepare_mixture
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.scored import heldout_examples
from bert_jax.errors import UserError
from bert_jax.models.bundle import Bundle
from bert_jax.models.hardware import resolve_precision
from bert_jax.models.model import Params, Transformer, init_params
from bert_jax.runs.common import adapt, provenance, save_model
from bert_jax.runs.estimates import token_flops
from bert_jax.runs.folder import Result
from bert_jax.runs.grouping import likeness
from bert_jax.runs.ownership import OwnedFolder
from bert_jax.runs.pretrain_plan import PretrainPlan, prepared_content, starting_model
from bert_jax.runs.together import Ready, Shared
from bert_jax.tasks import pretraining
from bert_jax.training.job import Job, Progress
from bert_jax.training.parallel import check_devices

logger = logging.getLogger(__name__)


def prepare(plan: PretrainPlan) -> tuple[Corpus, PretrainingData]:
    """Refuses all that can be refused before training. Of several corpora it returns the first."""
    mixture = prepare_mixture(plan.corpus)
    if mixture.identity != plan.inputs["corpus"] or prepared_content(plan.corpus) != plan.inputs.get(
        "prepared"
    ):
        raise UserError(
            f"{', '.join(plan.corpus.paths)} has changed since the run was planned. Repeat the command."
        )
    return mixture.corpora[0], PretrainingData(mixture, plan.config)


def begin(
    plan: PretrainPlan, folder: OwnedFolder, title: str, held: ExitStack, shared: Shared
) -> Ready | None:
    """Claims the folder for as long as `held`. None if the run has its result without training."""
    check_devices(plan.config.train)
    corpus, data = prepare(plan)
    config, is_new = plan.config, plan.model in PRESETS
    if is_new:
        config = replace(config, model=replace(config.model, vocab_size=corpus.tokenizer.vocab_size))
    heads = HeadSpec(mlm=True, nsp=config.nsp and not plan.untrained)
    start = (
        None if is_new else shared.once(plan.model, lambda: starting_model(plan.model, plan.inputs["model"]))
    )
    starting_model.cache_clear()
    if start is not None and "pooler" in start.params:
        heads = replace(heads, pooler=not heads.nsp)
    model = Transformer(config.model, heads, resolve_precision(config.precision))
    params = init_params(model, config.seed) if start is None else adapt(start.params, model, config.seed)

    resolved = {
        "kind": "pretrain",
        "preset_or_model": plan.model,
        "corpus": plan.corpus.paths,
        **asdict(config),
    }
    resolved["train"]["steps"] = 0 if plan.untrained else data.steps
    held.enter_context(folder.claim(resolved))
    if folder.result():
        return None

    def save(params: Params, progress: Progress, metrics: dict[str, float]) -> Result:
        bundle = Bundle(
            config.model, heads, params, corpus.tokenizer, task="mlm" if plan.untrained else config.objective
        )
        if is_new and not plan.untrained:  # it has learnt nothing about later positions
            bundle = replace(bundle, settings={"max_length": config.data.max_length})
        save_model(bundle, folder)
        return folder.finish(
            {
                "kind": "pretrain",
                "metrics": metrics,
                "data": _sizes(data, progress.tokens) | {"target_share": data.measured_share()},
                "provenance": provenance(model, bundle, plan.inputs, progress),
            }
        )

    if plan.untrained:
        save(params, Progress(), {})
        return None
    _describe(data, title)
    every = config.heldout.every or data.steps
    scores: dict[str, float] = {}

    def evaluate(step: int, params: Params) -> dict[str, float]:
        scores.update(heldout_metrics(model, params, data.mixture, config))
        return scores

    job = Job(
        objective=pretraining.objective(model, config.objective),
        source=data.draw,
        longest=config.data.max_length,
        steps=data.steps,
        seed=config.seed,
        config=config.train,
        folder=folder.path,
        title=title,
        evaluate=evaluate,
        evaluate_at={*range(every, data.steps, every), data.steps},
        short_phase=(data.short_steps, config.data.short_length or config.data.max_length),
        data=likeness(plan),
        flops=functools.partial(_step_flops, model.spec),
        on_divergence=folder.fail,
    )

    def finish(params: Params, progress: Progress) -> Result:
        losses = {f"train_{name}": loss for name, loss in progress.final_losses.items()}
        # A run that resumes from its last step has not evaluated yet.
        metrics = (scores or evaluate(data.steps, params)) | losses | _seen_metrics(model, params, data)
        return save(params, progress, metrics | progress.rates)

    return Ready(job, params, finish)


def _step_flops(spec: EncoderSpec, lengths: np.ndarray, targets: int) -> float:
    """Each token attends to its own example, and only targets pass through the head."""
    tokens = int(lengths.sum())
    head = targets / tokens * spec.hidden_size * (spec.hidden_size + spec.vocab_size)
    return tokens * token_flops(spec, float(np.average(lengths, weights=lengths)), head)


def heldout_metrics(
    model: Transformer, params: Params, mixture: Mixture, config: PretrainConfig
) -> dict[str, float]:
    """On the same examples and masks, whatever format, masking and weights the model was trained on."""
    sizes = _scored_length(config), config.heldout.max_tokens
    parts, tokenizer = [corpus.heldout for corpus in mixture.corpora], mixture.tokenizer
    examples = heldout_examples(parts, tokenizer, "doc-sentences", *sizes, config.objective)
    metrics = pretraining.mlm_metrics(model, params, examples, mixture.token_counts, config.objective)
    metrics["examples"] = len(examples)
    if model.heads.nsp and (parts := [part for part in parts if part.num_documents > 1]):
        pairs = heldout_examples(parts, tokenizer, "segment-pair", *sizes)
        metrics["nsp_accuracy"] = pretraining.nsp_accuracy(model, params, pairs)
    return metrics


def _seen_metrics(model: Transformer, params: Params, data: PretrainingData) -> dict[str, float]:
    """The held-out losses, but on repeated training text: they are far lower if it was memorised."""
    if (seen := data.seen_examples(_scored_length(data.config))) is None:
        return {}
    metrics = pretraining.mlm_metrics(model, params, seen, data.mixture.token_counts, data.config.objective)
    return {f"seen_{name}": value for name, value in metrics.items() if name.endswith("_loss")}


def _scored_length(config: PretrainConfig) -> int:
    return config.heldout.max_length or config.data.max_length


def _describe(data: PretrainingData, title: str) -> None:
    steps = f"{data.steps - data.short_steps:,} steps of {data.tokens_per_step:,} tokens"
    if data.short:
        steps = f"{data.short_steps:,} steps of {data.short.tokens_per_step:,} tokens, then {steps}"
    logger.info(f"{title}: {steps}, {data.epochs:.2f} epochs.")
    for each in _sizes(data, data.total_tokens).get("corpora", ()):
        logger.info(f"{title}: {each['share']:.0%} from {each['name']}, {each['epochs']:.2f} epochs.")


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
            {
                "name": member.name,
                "tokens": member.text.num_tokens,
                "share": float(share),
                "epochs": done * epochs,
            }
            for member, share, epochs in zip(members, data.long.shares, data.member_epochs, strict=True)
        ]
    return sizes
