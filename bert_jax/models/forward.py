"""Runs a model over any number of examples, without gradients, and returns outputs in their order."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_jax.data.examples import Examples, bounds_of, ranges
from bert_jax.data.packing import Batch, pack, unpack
from bert_jax.data.shapes import Costs, inference_shape
from bert_jax.models.hardware import shard_costs
from bert_jax.models.model import Params, Slots, Transformer

# Called under `Module.apply`. It must be a module-level function, or each use would compile again.
Method = Callable[[Transformer, Batch], Slots]

_LENGTH_CLASSES = (128, 512, 2048)


def forward(
    model: Transformer, params: Params, examples: Examples, method: Method = Transformer.packed
) -> Slots:
    """NumPy outputs, [examples, ...] and [targets, ...], for one example or more.

    It uses only this host's devices: all of them, if each gets a shard.
    """
    params = jax.device_put(params)
    costs = shard_costs(model.spec, int(examples.lengths.max()))
    counts = examples.target_counts
    example_order = list(_by_length(examples.lengths, costs))
    target_order = [ranges(bounds_of(counts)[indices], counts[indices]) for indices in example_order]

    parts = []
    for indices in example_order:
        group = examples if len(example_order) == 1 else examples.take(indices)
        shape, rows = inference_shape(group, costs)
        devices = jax.local_device_count() if len(rows) >= shape.rows * jax.local_device_count() else 1
        parts.append(
            _run(_compiled(model, method, devices), params, pack(group, rows, shape, devices), devices)
        )
    orders = example_order, target_order
    return Slots(
        *(_merge(values, order) for values, order in zip(zip(*parts, strict=True), orders, strict=True))
    )


@functools.cache
def _compiled(model: Transformer, method: Method, devices: int) -> Callable[[Params, Batch], Slots]:
    """Takes a shard for each device, or a lone one without that axis."""

    def apply(params: Params, shard: Batch) -> Any:
        return model.apply({"params": params}, shard, method=method)

    if devices == 1:
        return jax.jit(apply)
    return jax.jit(jax.vmap(apply, (None, 0)), in_shardings=(_on_devices(), _on_devices("devices")))


def _on_devices(*split: str) -> NamedSharding:
    return NamedSharding(Mesh(jax.local_devices(), ("devices",)), PartitionSpec(*split))


def _run(compiled: Callable[[Params, Batch], Slots], params: Params, batch: Batch, devices: int) -> Slots:
    """The outputs of the batch's filled slots, in the order of their ids."""
    if devices > 1:
        params = jax.device_put(params, _on_devices())
        batch = jax.tree.map(lambda x: x.reshape(len(x) // devices, devices, *x.shape[1:]), batch)

    def filled(index: int) -> list[np.ndarray | None]:
        """Empty slots go at once: they can be most of the outputs."""
        shard = Batch(*(None if x is None else x[index] for x in batch))
        placed = shard if devices == 1 else jax.device_put(shard, _on_devices("devices"))
        pairs = zip(compiled(params, placed), (shard.slot_ids, shard.target_ids), strict=True)
        return [None if x is None else np.asarray(x)[ids > 0] for x, ids in pairs]

    # The first shard compiles. Then two run at once, so that each fills the time that the other leaves idle.
    with ThreadPoolExecutor(2) as pool:
        kept = [filled(0), *pool.map(filled, range(1, len(batch.tokens)))]
    pairs = zip(zip(*kept, strict=True), (batch.slot_ids, batch.target_ids), strict=True)
    return Slots(*(None if x[0] is None else unpack(np.concatenate(x), ids[ids > 0]) for x, ids in pairs))


def _by_length(lengths: np.ndarray, costs: Costs) -> Iterator[np.ndarray]:
    """Keeps short examples out of long rows, if there are enough of them to repay a compilation."""
    done = 0
    for limit in _LENGTH_CLASSES:
        chosen = (lengths > done) & (lengths <= limit)
        if lengths[chosen].sum() > 8 * costs.max_tokens and lengths.max() > limit:
            done = limit
            yield np.flatnonzero(chosen)
    yield np.flatnonzero(lengths > done)


def _merge(parts: tuple[Any, ...], places: list[np.ndarray]) -> np.ndarray | None:
    if parts[0] is None or len(parts) == 1:
        return parts[0]
    return np.concatenate(parts)[np.argsort(np.concatenate(places))]
