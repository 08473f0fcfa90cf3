"""One optimiser step, written once for `jit` and for `pmap`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from bert_jax.backend import Params
from bert_jax.data.packing import Batch
from bert_jax.models.model import Transformer
from bert_jax.training.optimizers import Optimizer


class Loss(Protocol):
    """A pretraining `Objective`, or a downstream `TaskLoss`."""

    @property
    def model(self) -> Transformer: ...
    @property
    def joint_loss(self) -> Any: ...
    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Any: ...
    def frozen(self) -> Params: ...
    def __hash__(self) -> int: ...


class State(NamedTuple):
    params: Params
    optimizer: Any


class StepInputs(NamedTuple):
    """As arguments, they let all seeds, rates and steps share one compiled program."""

    micro_batches: Any  # how many of the batch's are in use, or None for all
    dropout_key: Any
    learning_rate: Any
    frozen: Any = None  # the objective's frozen weights


class Metrics(struct.PyTreeNode):
    """A step's scalars in one array, which the host reads in one go."""

    values: Array
    terms: tuple[str, ...] = struct.field(pytree_node=False)  # those that add up to the loss come first
    others: tuple[str, ...] = struct.field(pytree_node=False)


def train_step(
    objective: Loss, optimizer: Optimizer, axis: str | None, state: State, batch: Batch, inputs: StepInputs
) -> tuple[State, Metrics]:
    """`batch` is [micro-batches, devices, ...]; `axis` names further devices, under `pmap`."""
    (terms, others), gradients = loss_and_gradients(objective, axis, state.params, batch, inputs)
    updates, optimizer_state = optimizer.at(inputs.learning_rate).update(
        gradients, state.optimizer, state.params
    )
    others = others | {"gradient_norm": optax.tree.norm(gradients)}
    metrics = Metrics(jnp.stack([*terms.values(), *others.values()]), tuple(terms), tuple(others))
    return State(optax.apply_updates(state.params, updates), optimizer_state), metrics


def loss_and_gradients(
    objective: Loss, axis: str | None, params: Params, batch: Batch, inputs: StepInputs
) -> tuple[Any, Params]:
    """Those of the whole step's examples, however they were spread over micro-batches and devices."""
    used = len(batch.tokens) if inputs.micro_batches is None else inputs.micro_batches
    if objective.joint_loss is not None:
        return _joint_loss_and_gradients(objective, axis, params, batch, inputs.dropout_key, used)

    def loss(params: Params, shards: Batch) -> tuple[Array, Any]:
        def of_shard(shard: Batch) -> Any:
            given = objective.loss, shard, inputs.dropout_key, inputs.frozen
            return objective.model.apply({"params": params}, *given, method="run")

        terms, others = _sum_over_devices(of_shard, shards)
        return optax.tree.sum(terms), (terms, others)

    # Under `jit`, so that asking for its shapes doesn't trace it twice.
    gradient = jax.jit(jax.grad(loss, has_aux=True), inline=True)

    def add(index: Array, so_far: Any) -> Any:
        return optax.tree.add(so_far, gradient(params, _micro_batch(batch, index)))

    zeros = optax.tree.zeros_like(gradient.eval_shape(params, _micro_batch(batch, 0)))
    return _everywhere(axis, _repeat(0, used, add, zeros))[::-1]


def _joint_loss_and_gradients(
    objective: Any, axis: str | None, params: Params, batch: Batch, key: Array, used: Any
) -> tuple[Any, Params]:
    """The gradient needs all examples' outputs. Those of the later micro-batches are cached by a pass of
    their own, which sees the same dropout. The first micro-batch, often the only one, is run just once."""
    size = batch.slot_ids.size * (1 if axis is None else jax.lax.axis_size(axis)) + 1
    no_outputs = jnp.zeros((size, objective.model.heads.num_outputs))
    labels = (
        jnp.zeros((size, *batch.labels.shape[3:]), batch.labels.dtype).at[batch.slot_ids].add(batch.labels)
    )
    labels, counts = _everywhere(axis, (labels, jnp.zeros(size, jnp.int32).at[batch.slot_ids].add(1)))

    def by_example_id(params: Params, index: Array) -> Array:
        def of_shard(shard: Batch) -> Array:
            outputs = objective.model.apply({"params": params}, shard, key, method="packed")
            return no_outputs.at[shard.slot_ids].add(outputs.examples)

        return _sum_over_devices(of_shard, _micro_batch(batch, index))

    cached = _repeat(1, used, lambda index, so_far: so_far + by_example_id(params, index), no_outputs)
    value_and_grad = jax.value_and_grad(lambda x: objective.joint_loss(x[1:], labels[1:], counts[1:] > 0))

    def send_back(index: Array, so_far: Any) -> Any:
        gradients, known = so_far
        own, backward = jax.vjp(lambda params: by_example_id(params, index), params)
        known = jax.lax.cond(
            index == 0, lambda: value_and_grad(_everywhere(axis, cached + own)), lambda: known
        )
        return optax.tree.add(gradients, *backward(known[1])), known

    start = optax.tree.zeros_like(params), (jnp.zeros(()), no_outputs)
    gradients, (value, _) = _repeat(0, used, send_back, start)
    return ({"loss": value}, {}), _everywhere(axis, gradients)


def _micro_batch(batch: Batch, index: Any) -> Batch:
    return batch.map(lambda x: x[index])


def _everywhere(axis: str | None, parts: Any) -> Any:
    return parts if axis is None else jax.lax.psum(parts, axis)


def _repeat(first: int, end: Any, body: Callable[[Any, Any], Any], start: Any) -> Any:
    if isinstance(end, int) and end - first <= 1:
        return body(first, start) if end > first else start
    return jax.lax.fori_loop(first, end, body, start)


def _sum_over_devices(of_shard: Callable[[Batch], Any], micro_batch: Batch) -> Any:
    if len(micro_batch.tokens) == 1:
        return of_shard(_micro_batch(micro_batch, 0))
    return jax.tree.map(lambda x: x.sum(0), jax.vmap(of_shard)(micro_batch))
