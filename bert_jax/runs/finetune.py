"""A fine-tuning run."""

import logging
import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bert_jax.config.sections import LONGEST_ANSWER, FinetuneConfig, TrainConfig, check_length
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.examples import Examples, ranges
from bert_jax.data.labelled import audit, split_records
from bert_jax.data.randomness import shuffled
from bert_jax.errors import UserError
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.hardware import resolve_precision
from bert_jax.models.model import Params, Transformer
from bert_jax.runs.common import adapt, provenance, save_model
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.selection import Judge
from bert_jax.tasks.base import Features, Records, Task, with_classes
from bert_jax.tasks.catalogue import NamedTask
from bert_jax.tasks.checks import InputCounts
from bert_jax.tokenization import Tokenizer
from bert_jax.training.batches import Source
from bert_jax.training.loop import Job, train
from bert_jax.training.parallel import check_batch_size
from bert_jax.training.trainables import FrozenEncoder, UsedVocabulary

logger = logging.getLogger(__name__)

_MOST_HELD_OUT = 5000


def prepare(plan: FinetunePlan, spec: EncoderSpec, tokenizer: Tokenizer) -> tuple[Task, dict[str, Records]]:
    """Reads the splits, and refuses all that can be refused before training."""
    config, named = plan.config, NamedTask.find(plan.task)
    check_batch_size(config.train)
    check_length("data.max_length", config.data.max_length, spec)
    splits: dict[str, Records] = {
        split: named.read(plan.sources[split], split, plan.columns)
        for split in ("train", "dev", "test")
        if split in plan.sources
    }
    settings: dict[str, Any] = {
        "max_length": config.data.max_length or min(named.kind.default_length, spec.max_positions)
    }
    if config.data.overlap is not None:
        if config.data.overlap > settings["max_length"] // 2:
            raise UserError(
                f"data.overlap can be half a window at most: {settings['max_length'] // 2} tokens."
            )
        settings["overlap"] = config.data.overlap
    if named.kind.input_shape == "question" and config.data.max_answer_length != LONGEST_ANSWER:
        settings["max_answer_length"] = config.data.max_answer_length
    if "dev" not in splits and config.data.heldout_fraction:
        fraction = min(config.data.heldout_fraction, _MOST_HELD_OUT / len(splits["train"]))
        splits["train"], splits["dev"] = split_records(splits["train"], fraction)
    if len(splits) == 1:
        raise UserError(
            "Nothing is left to score the model on. Give --dev or --test, or a data.heldout_fraction."
        )
    task = named.for_training(splits["train"], tokenizer, settings)
    for records in splits.values():
        task.check_labels(records)
    return task, splits


def run(plan: FinetunePlan, folder: RunFolder, title: str) -> Result:
    named, config = NamedTask.find(plan.task), plan.config
    start = load_model(plan.model)
    task, splits = prepare(plan, start.spec, start.tokenizer)
    model, params = _starting_point(start, task, config)
    features = {split: task.encode(records, training=split == "train") for split, records in splits.items()}
    notes = _inspect(task, splits, features)

    items = _items(features["train"], task, model)
    recipe, steps = _recipe(config, model, len(items) - 1)
    resolved = asdict(replace(config, train=replace(recipe, steps=steps)))
    resolved = {
        "kind": "finetune",
        "task": plan.task,
        "start": plan.model,
        "sources": plan.sources,
        **resolved,
    }
    resolved["model"], resolved["data"] = asdict(model.spec), resolved["data"] | task.settings
    with folder.claim(plan.identity, config, resolved):
        if finished := folder.result():
            return finished
        epoch_steps = (len(items) - 1) / recipe.batch_size
        epochs = steps / epoch_steps
        logger.info(f"{title}: {steps:,} steps, {epochs:.1f} epochs, learning rate {recipe.learning_rate:g}.")
        examples = features["train"].examples
        part = (
            FrozenEncoder(model, params, examples, folder.path)
            if config.freeze
            else UsedVocabulary(model, params, examples, recipe, steps)
        )
        judge = Judge(task, named.headline(task), model, params, splits, features, folder.path)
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
        )
        trained, progress = train(job, part.params)
        verdict = judge.conclude(steps, task.finish(part.whole(trained, steps)))

        bundle = Bundle(
            model.spec, model.heads, verdict.params, task.tokenizer, task.name, task.labels, verdict.settings
        )
        save_model(bundle, folder)
        training = {
            "train_loss": progress.final_losses["loss"],
            "tokens_per_second": progress.tokens_per_second,
        }
        result = folder.finish(
            {
                "kind": "finetune",
                "identity": plan.identity,
                "task": plan.task,
                "headline": judge.headline,
                "metrics": verdict.metrics | training,
                "details": verdict.details,
                "jackknife": verdict.jackknife,
                "notes": [_how_scored(plan, judge.chooses, verdict.step / epoch_steps), *notes],
                "data": {split: len(records) for split, records in splits.items()} | {"epochs": epochs},
                "provenance": provenance(model, bundle, plan.inputs, progress),
            }
        )
        judge.forget()
        return result


def _inspect(task: Task, splits: dict[str, Records], features: dict[str, Features]) -> list[str]:
    """Logs what the user should know about the data, and returns what bears on the scores."""
    notes = audit(splits["train"], {split: splits[split] for split in splits if split != "train"})
    for note in notes:
        logger.warning(note)
    for split, encoded in features.items():
        counts = InputCounts()
        counts.add(encoded, task.tokenizer)
        counts.report(task.max_length, split.capitalize())
    return notes


def _starting_point(start: Bundle, task: Task, config: FinetuneConfig) -> tuple[Transformer, Params]:
    changes = {name: value for name, value in asdict(config.model).items() if value is not None}
    heads = HeadSpec(classifier=task.classifier, num_outputs=task.num_outputs)
    if config.freeze:
        lstm_size = config.features.lstm_size or start.spec.hidden_size
        heads = replace(
            heads, features=config.features.layers, lstm_size=lstm_size * (config.features.head == "bilstm")
        )
    # A head that was trained for these very labels is a better start than a new one.
    same_head = (start.task, set(start.labels)) == (task.name, set(task.labels)) and task.name != "regress"
    same_head &= replace(start.heads, pooler=False) == heads
    known = {
        name: value
        for name, value in start.params.items()
        if same_head or name not in ("classifier", "reader")
    }
    if same_head and task.labels:
        known = with_classes(known, [start.labels.index(name) for name in task.labels])
    model = Transformer(replace(start.spec, **changes), heads, resolve_precision(config.precision))
    return model, adapt(known, model, config.seed)


def _recipe(config: FinetuneConfig, model: Transformer, items: int) -> tuple[TrainConfig, int]:
    """Fills in the learning rate and the number of steps. Smaller models want more of both."""
    spec, train = model.spec, config.train
    if config.freeze:
        rate, enough_steps = 1 / max(100, model.heads.lstm_size), 2000.0
    else:
        rate = 4e-5 * (768 / spec.hidden_size) ** 1.5 * (12 / spec.num_layers) ** 0.3
        rate, enough_steps = min(float(f"{rate:.1e}"), 2e-3), 2500 * 128 / spec.hidden_size
    epoch_steps = items / train.batch_size
    epochs = train.epochs or min(max(3, round(enough_steps / epoch_steps)), 20)
    steps = train.steps or max(1 if train.epochs else 50, math.ceil(epochs * epoch_steps))
    return replace(train, learning_rate=train.learning_rate or rate), steps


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
