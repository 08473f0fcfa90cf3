"""What a fine-tuning run starts from: its task's settings, its weights and its recipe."""

import math
from collections.abc import Container
from dataclasses import asdict, replace
from typing import Any

from bert_jax.backend import Params
from bert_jax.config.overrides import identity_settings
from bert_jax.config.sections import LONGEST_ANSWER, FinetuneConfig, TrainConfig
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.errors import UserError
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.runs.common import adapt
from bert_jax.tasks.base import Task, with_classes
from bert_jax.tasks.embedding import Embedding, as_embedder
from bert_jax.tasks.matching import PROMPTS, Matching
from bert_jax.tasks.reranking import Reranking


def task_settings(
    kind: type[Task], config: FinetuneConfig, spec: EncoderSpec, start: Bundle | None
) -> dict[str, Any]:
    data = config.data
    settings: dict[str, Any] = {"max_length": min(kind.default_length, spec.max_positions)}
    if issubclass(kind, Embedding):
        if config.freeze and kind.trains:
            raise UserError("A bi-encoder has no head to train on a frozen encoder. Leave out --freeze.")
        # A bi-encoder keeps its length and prompts, and an untrained one is scored as `evaluate` would.
        if start and (start.heads.embedding or not kind.trains):
            settings |= as_embedder(start).settings
        settings["temperature"] = config.model.temperature
    if issubclass(kind, Reranking):
        settings |= start.settings if start and start.task == Reranking.name else {}
        settings |= {"negatives": data.negatives, "rerank_depth": data.rerank_depth}
    if issubclass(kind, Matching):
        settings |= {name: prompt for name in PROMPTS if (prompt := getattr(data, name)) is not None}
    settings["max_length"] = data.max_length or settings["max_length"]
    if data.overlap is not None:
        if data.overlap > settings["max_length"] // 2:
            raise UserError(
                f"data.overlap can be half a window at most: {settings['max_length'] // 2} tokens."
            )
        settings["overlap"] = data.overlap
    if data.context == "document":
        settings["context"] = data.context
    if kind.input_shape == "question" and data.max_answer_length != LONGEST_ANSWER:
        settings["max_answer_length"] = data.max_answer_length
    return settings


def unused_settings(kind: type[Task], config: FinetuneConfig, splits: Container[str]) -> list[str]:
    """Those that were changed, and that this task has no use for."""
    used = {
        "model.temperature": issubclass(kind, Embedding),
        "model.pooling": kind.input_shape not in ("words", "question"),
        "data.overlap": kind.input_shape in ("words", "question"),
        "data.max_answer_length": kind.input_shape == "question",
        "data.heldout_fraction": "dev" not in splits,
        **{f"data.{name}": issubclass(kind, Matching) for name in PROMPTS},
        **{f"data.{name}": issubclass(kind, Reranking) for name in ("miner", "negatives", "rerank_depth")},
    }
    return [key for key in identity_settings(config) if not used.get(key, True)]


def starting_point(start: Bundle, task: Task, config: FinetuneConfig) -> tuple[Transformer, Params]:
    changes = {name: value for name, value in asdict(config.model).items() if value is not None}
    del changes["temperature"]
    how = config.precision, config.train.remat
    if isinstance(task, Embedding):
        embedder = as_embedder(start, changes.pop("pooling", None), normalize=task.trains)
        return Transformer.on_devices(replace(start.spec, **changes), embedder.heads, *how), embedder.params
    heads = HeadSpec(classifier=task.classifier, num_outputs=task.num_outputs)
    if config.freeze:
        lstm_size = config.features.lstm_size or start.spec.hidden_size
        heads = replace(
            heads, features=config.features.layers, lstm_size=lstm_size * (config.features.head == "bilstm")
        )
    # A head that was trained for these very labels is a better start than a new one.
    same_head = (start.task, set(start.labels)) == (task.name, set(task.labels)) and task.name != "regress"
    same_head |= isinstance(task, Reranking) and does_already(start, task)
    same_head &= replace(start.heads, pooler=False) == heads
    known = {
        name: value
        for name, value in start.params.items()
        if same_head or name not in ("classifier", "reader", "projection")
    }
    if same_head and task.labels:
        known = with_classes(known, [start.labels.index(name) for name in task.labels])
    model = Transformer.on_devices(replace(start.spec, **changes), heads, *how)
    return model, adapt(known, model, config.seed)


def does_already(start: Bundle, task: Task) -> bool:
    """Whether the model already embeds or reranks. Many published rerankers look like regressions."""
    published_score = start.task == "regress" and "pairs" not in start.settings
    return (isinstance(task, Matching) and start.task == task.name) or (
        isinstance(task, Reranking) and published_score
    )


def filled_recipe(
    config: FinetuneConfig, model: Transformer, items: int, gently: bool
) -> tuple[TrainConfig, int]:
    """Fills in the learning rate and the number of steps. Smaller models want more of both."""
    spec, train = model.spec, config.train
    if config.freeze:
        rate, enough_steps = 1 / max(100, model.heads.lstm_size), 2000.0
    else:
        rate = 4e-5 * (768 / spec.hidden_size) ** 1.5 * (12 / spec.num_layers) ** 0.3
        rate, enough_steps = min(float(f"{rate:.1e}"), 2e-3), 2500 * 128 / spec.hidden_size
        rate /= 5 if gently else 1  # so that it keeps what it has learnt from far more data
    epoch_steps = items / train.batch_size
    epochs = train.epochs or min(max(3, round(enough_steps / epoch_steps)), 20)
    steps = train.steps or max(1 if train.epochs else 50, math.ceil(epochs * epoch_steps))
    return replace(train, learning_rate=train.learning_rate or rate), steps
