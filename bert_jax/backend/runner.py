"""Runs a model over any number of examples, without gradients, and returns outputs in their order."""

import functools
import operator
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_jax.backend import Params
from bert_jax.backend.hardware import compiler_options, is_cpu, shard_costs
from bert_jax.backend.resident import for_matmuls
from bert_jax.data.examples import Examples, bounds_of, ranges
from bert_jax.data.packing import Batch, Slots, pack, place_in_rows
from bert_jax.data.shapes import Costs, inference_shape, row_length

Model = Any  # a `Transformer`
# Called under `Module.apply`. It must be a module-level function, or each use would compile again.
Method = Callable[[Model, Batch], Slots] | str
# A shard's outputs, and for each slot the place of its output among all, or -1 if it is empty.
_Outputs = tuple[Slots, Slots]

_LENGTH_CLASSES = (128, 512, 2048)
_looking_up = threading.Lock()  # or threads that start together would each compile


def forward(model: Model, params: Params, examples: Examples, method: Method = "packed") -> Slots:
    """NumPy outputs, [examples, ...] and [targets, ...], for one example or more."""
    return Runner(model, params, method).start(examples)()


class Runner:
    """A model with its weights in place. It uses only this host's devices: all, if each gets a shard."""

    def __init__(self, model: Model, params: Params, method: Method = "packed") -> None:
        # Naming the device lets weights from the host and from a step share a compilation.
        self.params = jax.device_put(params, jax.local_devices()[0])
        self._model, self._method = model, method

    @classmethod
    def lasting(cls, model: Model, params: Params, method: Method = "packed") -> Self:
        """For many calls. A user's own modules get their weights as they declared them."""
        return cls(model, params if model.spec.own_pieces else for_matmuls(params, model.precision), method)

    def start(self, examples: Examples) -> Callable[[], Slots]:
        """Gives a function that waits for the outputs. Until it is called, an accelerator works alone."""
        sizes = len(examples), int(examples.target_counts.sum())
        jobs = list(self._jobs(examples))
        if is_cpu():
            return lambda: _collect(_in_threads(jobs), sizes)
        started = [_sent_back(*job()) for job in jobs]
        return lambda: _collect(iter(started), sizes)

    def _jobs(self, examples: Examples) -> Iterator[Callable[[], _Outputs]]:
        lengths, counts = examples.lengths, examples.target_counts
        costs = shard_costs(self._model.spec, int(lengths.max()), self._model.backend)
        available = jax.local_device_count()
        for indices, length in _groups(lengths, costs):
            group = examples if len(indices) == len(examples) else examples.take(indices)
            shape, rows = inference_shape(group, costs, length)
            devices = available if len(rows) >= shape.rows * available else 1
            batch = pack(group, rows, shape, devices)
            targets = ranges(bounds_of(counts)[indices], counts[indices])
            places = Slots(np.append(-1, indices)[batch.slot_ids], np.append(-1, targets)[batch.target_ids])
            for first in range(0, len(batch.tokens), devices):
                part = first if devices == 1 else slice(first, first + devices)
                shard = batch.map(operator.itemgetter(part))
                yield functools.partial(self._apply, shard, devices, Slots(*(x[part] for x in places)))

    def _apply(self, shard: Batch, devices: int, places: Slots) -> _Outputs:
        with _looking_up:
            compiled = _compiled(self._model, self._method, devices)
        if devices == 1:
            return compiled(self.params, shard), places
        return compiled(self._replicated, jax.device_put(shard, _on_devices("devices"))), places

    @functools.cached_property
    def _replicated(self) -> Params:
        return jax.device_put(self.params, _on_devices())


@functools.cache
def _compiled(model: Model, method: Method, devices: int) -> Callable[[Params, Batch], Slots]:
    """Takes a shard for each device, or a lone one without that axis."""

    def apply(params: Params, shard: Batch) -> Any:
        return model.apply({"params": params}, shard, method=method)

    jit = functools.partial(jax.jit, compiler_options=compiler_options())
    if devices == 1:
        return jit(apply)
    return jit(jax.vmap(apply, (None, 0)), in_shardings=(_on_devices(), _on_devices("devices")))


def _on_devices(*split: str) -> NamedSharding:
    return NamedSharding(Mesh(jax.local_devices(), ("devices",)), PartitionSpec(*split))


def _in_threads(jobs: list[Callable[[], _Outputs]]) -> Iterator[_Outputs]:
    """The first shard compiles. Then two run at once, each in the time that the other leaves idle."""

    def finished(job: Callable[[], _Outputs]) -> _Outputs:
        outputs, places = job()
        return Slots(*(None if x is None else np.asarray(x) for x in outputs)), places

    yield finished(jobs[0])
    if len(jobs) > 1:
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(finished, jobs[1:])


def _sent_back(outputs: Slots, places: Slots) -> _Outputs:
    """Starts the copy to the host, without most empty slots: they come last, and can be nearly all."""

    def send(x: Any, where: np.ndarray) -> tuple[Any, np.ndarray]:
        filled = int((where >= 0).sum(-1).max())
        size = max(256, 1 << (filled - 1).bit_length())
        if x is not None:
            x = _opening(x, size, where.ndim - 1) if size < where.shape[-1] else x
            x.copy_to_host_async()
        return x, where[..., :size]

    values, where = zip(*map(send, outputs, places), strict=True)
    return Slots(*values), Slots(*where)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _opening(x: jax.Array, size: int, axis: int) -> jax.Array:
    return jax.lax.slice_in_dim(x, 0, size, axis=axis)


def _collect(shards: Iterator[_Outputs], sizes: tuple[int, int]) -> Slots:
    found: list[Any] = [None, None]
    for outputs, places in shards:
        for kind, (x, where) in enumerate(zip(outputs, places, strict=True)):
            if x is not None:
                if found[kind] is None:
                    found[kind] = np.empty((sizes[kind], *x.shape[where.ndim :]), x.dtype)
                filled = where >= 0
                found[kind][where[filled]] = np.asarray(x)[filled]
    return Slots(*found)


def _groups(lengths: np.ndarray, costs: Costs) -> Iterator[tuple[np.ndarray, int | None]]:
    """The examples that share a shape, with the length of their rows if that is settled.

    Long texts leave gaps that nothing fits. On a CPU, enough part-filled rows get a shorter length.
    """
    for indices in _by_length(lengths, costs):
        full, done = row_length(int(lengths[indices].max())), 0
        if costs.accelerator or full <= 256:
            yield indices, None
            continue
        row = place_in_rows(lengths[indices], full, packing=True)[0]
        used = np.bincount(row, lengths[indices])
        worth_a_shape = min(costs.max_tokens, len(used) * costs.shard(1, full) / 25)
        for length in range(full // 2, full, full // 8):
            chosen = (used > done) & (used <= length)
            if chosen.sum() * (costs.shard(1, full) - costs.shard(1, length)) > worth_a_shape:
                done = length
                yield indices[chosen[row]], length
        if (used > done).any():
            yield indices[used[row] > done], full if done else None


def _by_length(lengths: np.ndarray, costs: Costs) -> Iterator[np.ndarray]:
    """Keeps short examples out of long rows, if there are enough of them to repay a compilation."""
    done = 0
    for limit in _LENGTH_CLASSES:
        chosen = (lengths > done) & (lengths <= limit)
        if lengths[chosen].sum() > 8 * costs.max_tokens and lengths.max() > limit:
            done = limit
            yield np.flatnonzero(chosen)
    yield np.flatnonzero(lengths > done)
