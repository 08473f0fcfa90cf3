"""A fine-tuning run."""

import functools
import logging
import math
from dataclasses import asdict, replace

import numpy as np

from bert_jax.backend import Params
from bert_jax.backend.hardware import resolve_precision
from bert_jax.config.sections import FinetuneConfig, check_length
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.examples import Examples, ranges
from bert_jax.data.labelled.glue import MISMATCHED
from bert_jax.data.randomness import shuffled
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.progress import ROUTINE
from bert_jax.retrieval import Embedder
from bert_jax.runs import scoring
from bert_jax.runs.common import Scope, log_untrained, reported, save_model, save_result
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.finetune_setup import (
    does_already,
    filled_recipe,
    starting_point,
    task_settings,
    unused_settings,
)
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.mismatched import add_mismatched, mismatched_source, read_mismatched
from bert_jax.runs.scoring_plan import is_scoring
from bert_jax.runs.selection import Selector, Splits, data_caveats, same_heldout, seen_after, separate
from bert_jax.storage import digest, remove
from bert_jax.tasks.base import Features, Task
from bert_jax.tasks.catalogue import NamedTask
from bert_jax.tasks.checks import InputCounts
from bert_jax.tasks.matching import are_judged
from bert_jax.tokenization import Tokenizer
from bert_jax.training import hosts
from bert_jax.training.parallel import check_devices
from bert_jax.training.run import LiveRun, Progress
from bert_jax.training.trainables import FrozenEncoder, UsedVocabulary, frozen_examples

logger = logging.getLogger(__name__)


def prepare(
    run: FinetuneSpec, spec: EncoderSpec, tokenizer: Tokenizer, start: Bundle | None = None
) -> tuple[Task, Splits]:
    """Reads the splits, and refuses all that can be refused before training."""
    config, named = run.config, NamedTask.find(run.task)
    check_length("data.max_length", config.data.max_length, spec)
    if spec.causal and config.model.pooling == "cls":
        raise UserError("A causal model's first token sees no text. Set model.pooling=mean.")
    settings = task_settings(named.kind, config, spec, start)
    for key in unused_settings(named.kind, config, run.sources):
        logger.warning(f"{key} has no effect on this run of the task {run.task}.")
    alone = not run.sources.keys() >= {"dev", "test"}
    splits: Splits = {
        split: named.read(source, split, run.columns, alone and split != "train", config.data.context)
        for split in ("train", "dev", "test")
        if (source := run.sources.get(split))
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


def metric_names(run: FinetuneSpec, task: Task, splits: Splits) -> list[str]:
    """The metrics that the run's result will have, from what `prepare` gave."""
    names = ["examples", *task.metric_names(splits.get("test") or splits["dev"])]
    if splits.keys() >= {"dev", "test"}:
        names.append(f"dev_{NamedTask.find(run.task).headline(task, splits['dev'])}")
    names += [MISMATCHED] * bool(mismatched_source(run))
    return names + ["train_loss", "tokens_per_second"] * task.trains


def _encoded(run: FinetuneSpec, start: Bundle) -> tuple[Task, Splits, dict[str, Features], list[str]]:
    task, splits = prepare(run, start.spec, start.tokenizer, start)
    if "miner" in run.inputs:
        splits = _with_candidates(splits, run.config)
    features = {split: task.encode(records, training=split == "train") for split, records in splits.items()}
    caveats = data_caveats(splits, start.seen, heldout=run.sources.keys() == {"train"})
    for caveat in caveats:  # now, before the user has waited for the run
        logger.warning(caveat)
    for split, encoded in features.items():
        counts = InputCounts()
        counts.add(encoded, task.tokenizer)
        counts.report(task.max_length, split.capitalize())
    return task, splits, features, caveats


def begin(run: FinetuneSpec, folder: RunFolder, scope: Scope) -> LiveRun | None:
    """Claims the folder for as long as the scope. None if the run has its result without training."""
    if is_scoring(run.task):
        scoring.complete(run, folder, scope)
        return None
    named, config = NamedTask.find(run.task), run.config
    if named.kind.trains:
        check_devices(config.train)
    start = scope.once(run.model, lambda: load_model(run.model, config.code))
    run.require_unchanged()
    settings = digest(task_settings(named.kind, config, start.spec, start))
    data = run.group_key, start.spec, start.tokenizer.digest, settings, start.seen.digest
    task, splits, features, caveats = scope.once(data, lambda: _encoded(run, start))
    mismatched = scope.once((data, MISMATCHED), lambda: read_mismatched(run))
    model, params = starting_point(start, task, config)
    items = _items(features["train"], task, model) if task.trains else None
    resolved = {"task": run.task, "start": run.model, "sources": run.sources} | asdict(config)
    resolved |= {"model": asdict(model.spec), "data": asdict(config.data) | task.settings}
    if items is not None:
        recipe, steps = filled_recipe(config, model, len(items) - 1, gently=does_already(start, task))
        resolved["train"] = asdict(replace(recipe, steps=steps))
    if run.sources.keys() == {"train"}:
        resolved["heldout_digest"] = same_heldout(folder, splits)
    scope.enter_context(folder.claim(resolved))
    if folder.result():
        return None

    examples = {split: encoded.examples for split, encoded in features.items()}
    if model.heads.features:
        examples = scope.once(
            (data, "frozen"),
            lambda: {name: frozen_examples(model, params, x, folder.path) for name, x in examples.items()},
        )
    chooser = named.headline(task, splits.get("dev") or splits["test"])
    selector = Selector(task, chooser, model, splits, features, examples, folder.path / "best")

    def save(scores: Result, bundle: Bundle, progress: Progress, how: str, epochs: float) -> Result:
        headline = named.headline(task, splits.get("test") or splits["dev"])
        sizes = {split: len(records) for split, records in splits.items()} | {"epochs": epochs}
        result = {"task": run.task, "headline": headline, **scores, "notes": [how], "data": sizes}
        result["caveats"] = [*caveats, *scores["caveats"]]
        save_result(folder, result, model, bundle, progress, made=task.trains)
        return result

    if items is None:
        *_, scores = selector.conclude(0, params)
        result = save(scores, start, Progress(), "Scores are on the test data, with no training.", 0)
        log_untrained(folder, reported(result))
        return None

    epoch_steps = (len(items) - 1) / recipe.batch_size
    epochs = steps / epoch_steps
    plan = f"{steps:,} steps, {epochs:.1f} epochs, learning rate {recipe.learning_rate:g}"
    logger.info(f"{run.title}: {plan}.", extra=ROUTINE)
    given = model, params, examples["train"]
    part = FrozenEncoder(*given) if config.freeze else UsedVocabulary(*given, recipe, steps)

    def whole(trained: Params, step: int) -> Params:
        return task.finish(part.whole(trained, step))

    def bundled(weights: Params, tuned: Task) -> Bundle:
        described = task.tokenizer, task.name, task.labels, tuned.saved_settings
        return Bundle(model.spec, model.heads, weights, *described, seen=seen_after(splits, start.seen))

    def finish(trained: Params, progress: Progress) -> dict[str, dict[str, float]]:
        step, best, tuned, scores = selector.conclude(steps, whole(trained, steps))
        if mismatched:
            add_mismatched(scores, mismatched, tuned, model, best)
        scores["metrics"] |= {"train_loss": progress.final_losses["loss"]} | progress.rates
        how = _how_scored(run, selector.chooses, step / epoch_steps)
        result = save(scores, bundled(best, tuned), progress, how, epochs)
        if hosts.writes():
            remove(selector.best)
        logged = reported(result)
        return logged if "test" in splits else logged | {"heldout": logged["dev"]}  # the curve's last point

    epoch_ends = {round(epoch * epoch_steps) for epoch in range(1, math.ceil(epochs))}
    choices = epoch_ends | {steps} if selector.chooses else set()

    def evaluate(step: int, trained: Params) -> dict[str, float]:
        weights = whole(trained, step)
        return selector.consider(step, weights) if step in choices else selector.watch(weights)

    return LiveRun(
        objective=task.objective(part.model),
        source=functools.partial(_step_examples, part.examples, items, recipe.batch_size),
        longest=int(part.examples.lengths.max()),
        steps=steps,
        seed=config.seed,
        config=recipe,
        folder=folder.path,
        title=run.title,
        params=part.params,
        finish=finish,
        evaluate=evaluate,
        evaluate_at=choices | (_watched(run, features, epoch_ends, steps) - {steps}),
        snapshot=lambda step, trained: save_model(bundled(whole(trained, step), task), folder.snapshot(step)),
        checkpoint_at_end=False,
        data=data,
        on_divergence=folder.fail,
    )


def _watched(run: FinetuneSpec, features: dict[str, Features], epoch_ends: set[int], steps: int) -> set[int]:
    """The steps whose dev scores are only logged. Unasked, that is done only where it costs little."""
    if "dev" not in features:
        return set()
    if every := run.config.heldout.every:
        return set(range(every, steps, every))
    dev, train = (len(features[split].examples.tokens) for split in ("dev", "train"))
    return epoch_ends if not run.arm and 3 * dev <= train else set()


def _with_candidates(splits: Splits, config: FinetuneConfig) -> Splits:
    logger.info(f"Retrieving candidates with {config.data.miner} (data.miner).")
    miner = Embedder(load_model(config.data.miner), resolve_precision(config.precision), {})
    return {
        split: miner.with_candidates(records, config.data.rerank_depth) if are_judged(records) else records
        for split, records in splits.items()
    }


def _items(features: Features, task: Task, model: Transformer) -> np.ndarray:
    """The bounds of what a batch counts: examples, or whole records if the loss couples their examples."""
    coupled = task.objective(model).joint_loss is not None
    return features.record_bounds if coupled else np.arange(len(features.examples) + 1)


def _step_examples(examples: Examples, items: np.ndarray, batch_size: int, step: int, seed: int) -> Examples:
    chosen, _ = shuffled(step * batch_size, (step + 1) * batch_size, len(items) - 1, seed)
    return examples.take(ranges(items[chosen], items[chosen + 1] - items[chosen]))


def _how_scored(run: FinetuneSpec, chosen: bool, epoch: float) -> str:
    dev = "the dev data" if "dev" in run.sources else "a split held out from the training data"
    if chosen:
        return f"Scores are on the test data, after epoch {epoch:.3g}, which was best on {dev}."
    scored = "the test data" if "test" in run.sources else dev
    return f"Scores are on {scored}, after the last step: nothing was chosen on it."
