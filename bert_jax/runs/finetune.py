"""A fine-tuning run."""

import logging
import math
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from bert_jax.backend import Params
from bert_jax.backend.hardware import resolve_precision
from bert_jax.config.overrides import references
from bert_jax.config.sections import FinetuneConfig, check_length
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.examples import Examples, ranges
from bert_jax.data.randomness import shuffled
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.initialization import param_shapes
from bert_jax.models.model import Transformer
from bert_jax.retrieval import Embedder
from bert_jax.runs.common import provenance, save_model
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.finetune_setup import does_already, filled_recipe, starting_point, task_settings
from bert_jax.runs.finetune_splits import (
    data_caveats,
    heldout_digest,
    require_same_heldout,
    seen_after,
    separate,
)
from bert_jax.runs.folder import Result
from bert_jax.runs.grouping import likeness
from bert_jax.runs.ownership import OwnedFolder
from bert_jax.runs.selection import Judge, Verdict
from bert_jax.runs.together import Ready, Shared
from bert_jax.storage import digest
from bert_jax.tasks.base import Features, Records, Task
from bert_jax.tasks.catalogue import NamedTask
from bert_jax.tasks.checks import InputCounts
from bert_jax.tasks.matching import are_judged
from bert_jax.tokenization import Tokenizer
from bert_jax.training.checks import check_optimizer
from bert_jax.training.job import Job, Progress, Source
from bert_jax.training.parallel import check_devices
from bert_jax.training.trainables import FrozenEncoder, UsedVocabulary, frozen_examples

logger = logging.getLogger(__name__)


def prepare(
    plan: FinetunePlan, spec: EncoderSpec, tokenizer: Tokenizer, start: Bundle | None = None
) -> tuple[Task, dict[str, Records]]:
    """Reads the splits, and refuses all that can be refused before training."""
    config, named = plan.config, NamedTask.find(plan.task)
    check_length("data.max_length", config.data.max_length, spec)
    if spec.causal and config.model.pooling == "cls":
        raise UserError("A causal model's first token sees no text. Set model.pooling=mean.")
    if start is None and (references(config) or config.train.rate_scales + config.train.decay_scales):
        _check_optimizer(config, spec)
    settings = task_settings(named.kind, config, spec, start)
    alone = not plan.sources.keys() >= {"dev", "test"}
    splits: dict[str, Records] = {
        split: named.read(plan.sources[split], split, plan.columns, alone and split != "train")
        for split in ("train", "dev", "test")
        if split in plan.sources
    }
    if not named.kind.trains:
        scorer = named.kind(tokenizer, (), settings)
        scorer.check_labels(splits["test"])
        return scorer, splits
    splits = separate(splits, config.data.heldout_fraction, start.seen if start else Seen())
    task = named.for_training(splits["train"], tokenizer, settings)
    for records in splits.values():
        task.check_labels(records)
    return task, splits


def _check_optimizer(config: FinetuneConfig, spec: EncoderSpec) -> None:
    """For a dry run, on the weights of all the heads that a task might train."""
    heads = HeadSpec(
        classifier="example", num_outputs=2, features=config.features.layers if config.freeze else ""
    )
    shapes = param_shapes(Transformer(spec, replace(heads, lstm_size=2 * config.freeze)))
    weights = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
    check_optimizer(replace(config.train, learning_rate=1.0), unflatten_dict(weights, sep="/"))


def metric_names(plan: FinetunePlan, task: Task, splits: dict[str, Records]) -> list[str]:
    """The metrics that the run's result will have, from what `prepare` gave."""
    names = ["examples", *task.metric_names(splits.get("test") or splits["dev"])]
    if splits.keys() >= {"dev", "test"}:
        names.append(f"dev_{NamedTask.find(plan.task).headline(task, splits['dev'])}")
    return names + ["train_loss", "tokens_per_second"] * task.trains


class _Data(NamedTuple):
    task: Task
    splits: dict[str, Records]
    features: dict[str, Features]
    caveats: list[str]


def _load(plan: FinetunePlan) -> Bundle:
    start = load_model(plan.model, plan.config.code)
    plan.require_unchanged()
    return start


def _encoded(plan: FinetunePlan, start: Bundle) -> _Data:
    task, splits = prepare(plan, start.spec, start.tokenizer, start)
    if "miner" in plan.inputs:
        splits = _with_candidates(splits, plan.config)
    features = {split: task.encode(records, training=split == "train") for split, records in splits.items()}
    caveats = data_caveats(splits, start.seen, heldout=plan.sources.keys() == {"train"})
    _inspect(task, features, caveats)
    return _Data(task, splits, features, caveats)


def begin(
    plan: FinetunePlan, folder: OwnedFolder, title: str, held: ExitStack, shared: Shared
) -> Ready | None:
    """Claims the folder for as long as `held`. None if the run has its result without training."""
    named, config = NamedTask.find(plan.task), plan.config
    if named.kind.trains:
        check_devices(config.train)
    start = shared.once(plan.model, lambda: _load(plan))
    settings = digest(task_settings(named.kind, config, start.spec, start))
    data = likeness(plan), start.spec, start.tokenizer.digest, settings, start.seen.digest
    task, splits, features, caveats = shared.once(data, lambda: _encoded(plan, start))
    model, params = starting_point(start, task, config)
    headline = named.headline(task, splits.get("test") or splits["dev"])

    def examples(split: str) -> Examples:
        plain = features[split].examples
        if not model.heads.features:
            return plain
        return shared.once((data, split), lambda: frozen_examples(model, params, plain, folder.path))

    def described(config: FinetuneConfig) -> dict[str, Any]:
        sections = asdict(config) | {"model": asdict(model.spec), "data": asdict(config.data) | task.settings}
        return {
            "kind": "finetune",
            "task": plan.task,
            "start": plan.model,
            "sources": plan.sources,
            **sections,
        }

    def record(verdict: Verdict, bundle: Bundle, progress: Progress, how: str, epochs: float) -> Result:
        return folder.finish(
            {
                "kind": "finetune",
                "task": plan.task,
                "headline": headline,
                "metrics": verdict.metrics,
                "details": verdict.details,
                "jackknife": verdict.jackknife,
                "notes": [how],
                "caveats": [*caveats, *verdict.caveats],
                "data": {split: len(records) for split, records in splits.items()} | {"epochs": epochs},
                "provenance": provenance(model, bundle, plan.inputs, progress),
            }
        )

    if not task.trains:
        held.enter_context(folder.claim(described(config)))
        if not folder.result():
            verdict = Judge(task, headline, model, splits, features, examples, folder.path).conclude(
                0, params
            )
            record(verdict, start, Progress(), "Scores are on the test data, with no training.", 0)
        return None

    items = _items(features["train"], task, model)
    recipe, steps = filled_recipe(config, model, len(items) - 1, gently=does_already(start, task))
    resolved = described(replace(config, train=replace(recipe, steps=steps)))
    if plan.sources.keys() == {"train"}:
        resolved["heldout_digest"] = heldout_digest(splits)
        require_same_heldout(folder, resolved["heldout_digest"])
    held.enter_context(folder.claim(resolved))
    if folder.result():
        return None
    epoch_steps = (len(items) - 1) / recipe.batch_size
    epochs = steps / epoch_steps
    logger.info(f"{title}: {steps:,} steps, {epochs:.1f} epochs, learning rate {recipe.learning_rate:g}.")
    part = (
        FrozenEncoder(model, params, examples("train"))
        if config.freeze
        else UsedVocabulary(model, params, examples("train"), recipe, steps)
    )
    chooser = named.headline(task, splits.get("dev") or splits["test"])
    judge = Judge(task, chooser, model, splits, features, examples, folder.path)
    epoch_ends = {round(epoch * epoch_steps) for epoch in range(1, math.ceil(epochs))}
    job = Job(
        objective=task.objective(part.model),
        source=_source(part.examples, items, recipe.batch_size),
        longest=int(part.examples.lengths.max()),
        steps=steps,
        seed=config.seed,
        config=recipe,
        folder=folder.path,
        title=title,
        evaluate=lambda step, trained: judge.consider(step, task.finish(part.whole(trained, step))),
        evaluate_at=epoch_ends | {steps} if judge.chooses else (),
        checkpoint_at_end=False,
        data=data,
        on_divergence=folder.fail,
    )

    def finish(trained: Params, progress: Progress) -> Result:
        verdict = judge.conclude(steps, task.finish(part.whole(trained, steps)))
        bundle = Bundle(
            model.spec, model.heads, verdict.params, task.tokenizer, task.name, task.labels, verdict.settings
        )
        save_model(replace(bundle, seen=seen_after(splits, start.seen)), folder)
        metrics = verdict.metrics | {"train_loss": progress.final_losses["loss"]} | progress.rates
        how = _how_scored(plan, judge.chooses, verdict.step / epoch_steps)
        result = record(verdict._replace(metrics=metrics), bundle, progress, how, epochs)
        judge.forget()
        return result

    return Ready(job, part.params, finish)


def _with_candidates(splits: dict[str, Records], config: FinetuneConfig) -> dict[str, Records]:
    logger.info(f"Retrieving candidates with {config.data.miner} (data.miner).")
    miner = Embedder(load_model(config.data.miner), resolve_precision(config.precision), {})
    return {
        split: miner.with_candidates(records, config.data.rerank_depth) if are_judged(records) else records
        for split, records in splits.items()
    }


def _inspect(task: Task, features: dict[str, Features], caveats: list[str]) -> None:
    """Logs what the user should know about the data before waiting for the run."""
    for caveat in caveats:
        logger.warning(caveat)
    for split, encoded in features.items():
        counts = InputCounts()
        counts.add(encoded, task.tokenizer)
        counts.report(task.max_length, split.capitalize())


def _items(features: Features, task: Task, model: Transformer) -> np.ndarray:
    """The bounds of what a batch counts: examples, or whole records if the loss couples their examples."""
    coupled = task.objective(model).joint_loss is not None
    return features.record_bounds if coupled else np.arange(len(features.examples) + 1)


def _source(examples: Examples, items: np.ndarray, batch_size: int) -> Source:
    def source(step: int, seed: int) -> Examples:
        chosen, _ = shuffled(step * batch_size, (step + 1) * batch_size, len(items) - 1, seed)
        return examples.take(ranges(items[chosen], items[chosen + 1] - items[chosen]))

    return source


def _how_scored(plan: FinetunePlan, chosen: bool, epoch: float) -> str:
    dev = "the dev data" if "dev" in plan.sources else "a split held out from the training data"
    if chosen:
        return f"Scores are on the test data, after epoch {epoch:.3g}, which was best on {dev}."
    scored = "the test data" if "test" in plan.sources else dev
    return f"Scores are on {scored}, after the last step: nothing was chosen on it."
