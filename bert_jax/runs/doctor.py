"""Checks and times training on the devices at hand. It needs no data and no network."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict

from bert_jax.backend import AttentionKernel, Backend, Params, Precision
from bert_jax.backend.hardware import detect_backend, is_cpu, peak_flops, supports
from bert_jax.config.overrides import override
from bert_jax.config.presets import preset
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.packing import Batch, Shape, fill_rows, pack
from bert_jax.data.synthetic import random_examples
from bert_jax.models.initialization import init_params
from bert_jax.objectives.catalogue import for_shapes_alone, objective_of
from bert_jax.runs.pretrain import step_flops
from bert_jax.training import hosts
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.loop import train
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.parallel import JitStep, check_devices
from bert_jax.training.run import LiveRun, Progress
from bert_jax.training.step import State, StepInputs, loss_and_gradients

# A global and a local layer, both dropouts, and weights so large that attention is far from uniform.
_CHECKED = override(
    PretrainConfig(),
    preset("bert-tiny"),
    {"model.vocab_size": 512, "model.windows": (0, 64), "model.init_std": 0.08, "nsp": False},
)
_LENGTHS = np.array([512, 300, 130, 61, 3, 411, 40, 257])  # in rows that are full, packed and padded
_INPUTS = StepInputs(None, np.uint32(1), np.float32(0), {})
_TOLERANCES = {"float32": (1e-5, 1e-4), "bfloat16": (5e-3, 5e-2)}  # of the loss, and of a gradient
_UNTIMED_STEPS = 3


class Check(NamedTuple):
    name: str
    passed: bool
    finding: str


def check_steps() -> Iterator[Check]:
    """The step on all devices, with each attention and precision, against float32 on one CPU."""
    params = init_params(objective_of(_CHECKED, None).model, 0)
    exact_loss, exact = _on_the_cpu(params)
    for attention, precision in itertools.product(get_args(AttentionKernel), get_args(Precision)):
        if not supports(attention, precision):
            continue
        name = f"{attention} attention in {precision}"
        try:
            loss, gradients = _on_the_devices(Backend(precision, is_cpu(), attention), params)
        except Exception as error:  # whatever a driver or compiler raises is the finding
            yield Check(name, False, f"{type(error).__name__}: {error}")
            continue
        errors = abs(loss / exact_loss - 1), _worst_error(gradients, exact)
        most = _TOLERANCES[precision]
        finding = "loss off by {:.1e} and gradients by {:.1e}, with limits of {:.0e} and {:.0e}"
        yield Check(name, errors[0] <= most[0] and errors[1] <= most[1], finding.format(*errors, *most))


def _shards(multiple: int) -> Batch:
    """A row each, made up to a multiple with empty ones."""
    examples, length = random_examples(_CHECKED, _LENGTHS), int(_LENGTHS.max())
    rows = fill_rows(examples, length)
    count = math.ceil(len(rows) / multiple)
    return pack(examples, rows, Shape(count, length, *rows.most_per_shard(count)), multiple)


def _on_the_cpu(params: Params) -> tuple[float, Params]:
    given = jax.device_put((params, _shards(1).map(lambda x: x[None])), jax.local_devices(backend="cpu")[0])
    objective = objective_of(_CHECKED, None, Backend(cpu=True))
    (terms, _), gradients = jax.jit(functools.partial(loss_and_gradients, objective, None))(*given, _INPUTS)
    return float(terms["mlm_loss"]), jax.device_get(gradients)


def _on_the_devices(backend: Backend, params: Params) -> tuple[float, Params]:
    # An optimiser whose state is the last gradient.
    keeping = replace(Optimizer.of(_CHECKED.train), optimizer=lambda rate: optax.trace(0.0), clip_norm=0)
    step = JitStep(objective_of(_CHECKED, None, backend), keeping)
    state = step.initial_state(params)
    batch = step.place_batch(_shards(step.devices).map(lambda x: np.split(x, hosts.count())[hosts.index()]))
    step.compile(state, batch, _INPUTS)
    hosts.meet()
    state, metrics = step.fetch(step(state, batch, _INPUTS))
    return float(metrics.values[0]), optax.tree.get(state.optimizer, "trace")


def _worst_error(found: Params, exact: Params) -> float:
    """Relative, matrix by matrix: in the norm of them all, a fault in one layer's attention would drown."""
    ours, norm = flatten_dict(found), np.linalg.norm
    return float(np.max([norm(ours[k] - x) / norm(x) for k, x in flatten_dict(exact).items() if x.ndim > 1]))


def check_checkpoint(folder: Path) -> Check:
    """From the devices to the folder, and back on every host. If one host fails, all report it."""
    objective = objective_of(_CHECKED, None)
    step, params = JitStep(objective, Optimizer.of(_CHECKED.train)), init_params(objective.model, 0)
    saved: State = step.fetch(step.initial_state(params))
    checkpoints = Checkpoints(folder)

    def save() -> None:
        checkpoints.save(1, saved, {})
        checkpoints.wait()

    def restore() -> None:
        found = checkpoints.restore(lambda: saved)
        back = found and step.fetch(step.place(found[0]))
        if back is None or not jax.tree.all(jax.tree.map(np.array_equal, saved, back)):
            raise ValueError("it did not come back as saved")

    for action in (save, restore):
        for host, fault in enumerate(hosts.gather(_fault_of(action))):
            if fault:
                return Check("checkpoint", False, f"process {host} could not {action.__name__} it. {fault}")
    return Check("checkpoint", True, "restored bit for bit")


def _fault_of(action: Callable[[], None]) -> str:
    try:
        action()
    except Exception as error:  # Orbax's storage library raises a ValueError for a full disk
        return f"{type(error).__name__}: {error}"
    return ""


def timed_config(model: str | None, settings: dict[str, Any]) -> tuple[str, PretrainConfig]:
    """By default, a model and batch that keep the devices busy."""
    usual, length, rows = ("bert-mini", 128, 16) if is_cpu() else ("bert-base", 512, 32)
    sizes = {"data.max_length": length, "train.batch_size": rows * jax.device_count(), "train.steps": 20}
    config = for_shapes_alone(override(PretrainConfig(), preset(model or usual), sizes, settings), "timed")
    check_devices(config.train)
    return model or usual, replace(
        config, model=replace(config.model, vocab_size=config.tokenizer.vocab_size)
    )


def time_training(config: PretrainConfig, folder: Path) -> dict[str, Any]:
    """The real loop, on random tokens. The first steps, in which libraries load, don't count."""
    backend = detect_backend(config.model, config.precision, config.train.remat)
    objective, examples = objective_of(config, None, backend), random_examples(config)

    def restart_the_clock(step: int, params: Params) -> dict[str, float]:
        run.progress = Progress(step)
        return {}

    run = LiveRun(
        objective=objective,
        source=lambda step, seed: examples,
        longest=config.data.max_length,
        steps=_UNTIMED_STEPS + (config.train.steps or 1),
        seed=config.seed,
        config=config.train,
        folder=folder,
        title="doctor",
        params=init_params(objective.model, config.seed),
        evaluate=restart_the_clock,
        evaluate_at={_UNTIMED_STEPS},
        checkpoint_at_end=False,
        flops=functools.partial(step_flops, objective),
        on_divergence=_raise,
    )
    train([run])
    rates, peak = run.progress.rates, peak_flops(backend.precision)
    utilisation = {"flop_utilisation": rates["model_flops_per_second"] / peak} if peak else {}
    return {"precision": backend.precision, "attention": backend.attention} | rates | utilisation


def _raise(error: Exception) -> None:
    raise error
