"""Spreads the step over the devices, under `jit` on a mesh or under `pmap`."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import jax_utils
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from bert_jax.backend import Params
from bert_jax.backend.hardware import compiler_options, detect_backend, is_cpu, shard_costs, token_bytes
from bert_jax.config.sections import PrecisionChoice, TrainConfig, check_batch_size
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.packing import Batch
from bert_jax.errors import UserError
from bert_jax.training import hosts
from bert_jax.training.devices import require_allotted
from bert_jax.training.groups import MOST_RUNS
from bert_jax.training.optimizers import Optimizer
from bert_jax.training.step import Loss, Metrics, State, StepInputs, train_step

_AXIS = "devices"
_BYTES_PER_WEIGHT = 20  # itself, two moments, a micro-batch's gradient and the step's
# From jax 0.12 on, a GPU's limit may be all of its memory, some of which CUDA's libraries take.
_USABLE_MEMORY = 0.9


def check_devices(config: TrainConfig) -> None:
    require_allotted()
    if config.parallel == "pmap" and jax.process_count() > 1:
        raise UserError("train.parallel=pmap runs on one host. Set train.parallel=jit.")
    # A pod may have more devices than a fine-tuning step has examples. Those without a row then idle.
    check_batch_size(config, jax.local_device_count())


def run_bytes(spec: EncoderSpec, length: int, step_tokens: float, precision: PrecisionChoice) -> float:
    """What a device holds for one run: its state, and the activations of a micro-batch."""
    given = spec, length, detect_backend(spec, precision)
    tokens = min(step_tokens, max(length, shard_costs(*given).max_tokens))
    return _BYTES_PER_WEIGHT * spec.weights + tokens * token_bytes(*given)


def runs_that_fit(spec: EncoderSpec, length: int, step_tokens: float, precision: PrecisionChoice) -> int:
    """In this process's part of a device's memory. One on a CPU, which a single run keeps busy."""
    device = jax.local_devices()[0]
    memory = 0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 0)
    each = run_bytes(spec, length, step_tokens / jax.device_count(), precision)
    return max(1, min(MOST_RUNS, int(_USABLE_MEMORY * memory // each)))


class JitStep:
    """Weights are replicated over a mesh, and the compiler adds the sum of the gradients."""

    def __init__(self, objective: Loss, optimizer: Optimizer, absent_devices: int = 0) -> None:
        """With `absent_devices`, the step can only be lowered, for that many."""
        axes = (_AXIS,), (AxisType.Auto,)  # the default type differs among meshes and releases
        self.mesh: Any = (
            AbstractMesh((absent_devices,), *axes) if absent_devices else Mesh(jax.devices(), *axes)
        )
        self.devices = self.mesh.size
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.batch_sharding = NamedSharding(self.mesh, PartitionSpec(None, _AXIS))
        self.step = self._wrap(functools.partial(train_step, objective, optimizer))
        self._start = lambda params: State(params, optimizer.at(jnp.float32(1)).init(params))
        self._programs: dict[Any, Any] = {}

    def _wrap(self, step: Any) -> Any:
        return jax.jit(functools.partial(step, None), donate_argnums=0, out_shardings=self.replicated)

    def sharding(self, weight: Any) -> NamedSharding:
        return self.replicated

    def abstract_state(self, params: Params) -> State:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding(x)),
            jax.eval_shape(self._start, params),
        )

    def initial_state(self, *params: Params) -> State:
        """From each run's weights. Made where it belongs: no device ever holds more than its part."""
        shardings = jax.tree.map(self.sharding, self.abstract_state(*params))
        return jax.jit(self._start, out_shardings=shardings, donate_argnums=0)(self.place(*params))

    def place(self, *trees: Any) -> Any:
        return jax.tree.map(lambda x: _copy_to(self.sharding(x), x), *trees)

    def place_frozen(self, params: Params) -> Params:
        """Whole on every device, and once for all runs."""
        return jax.tree.map(functools.partial(_copy_to, self.replicated), params)

    def fetch(self, placed: Any) -> Any:
        """One copy on the host, with no device axis."""
        # On a CPU, what is not copied would still be the step's own buffer.
        return jax.tree.map(np.array, placed) if is_cpu() else jax.device_get(placed)

    def by_run(self, placed: Any) -> Iterator[tuple[Any, bool]]:
        """A copy of each run's part, and whether all of that is finite."""
        own = self.fetch(placed)
        yield own, all(np.isfinite(x).all() for x in jax.tree.leaves(own))

    def place_batch(self, batch: Batch) -> Batch:
        """`batch` is this host's share, [micro-batches × its devices, ...]."""
        by_device = jax.tree.map(self._by_device, batch)
        if self.devices == 1:
            return self._send(by_device)
        if self.batch_sharding.is_fully_addressable:
            return jax.device_put(by_device, self.batch_sharding)
        return jax.make_array_from_process_local_data(self.batch_sharding, by_device)

    @functools.cached_property
    def _send(self) -> Any:
        """A call moves its arguments in a tenth of the time that `jax.device_put` spends in Python."""
        sharding = self.batch_sharding
        return jax.jit(lambda batch: batch, in_shardings=sharding, out_shardings=sharding, donate_argnums=0)

    def _by_device(self, x: np.ndarray) -> np.ndarray:
        axis, devices = len(self.batch_sharding.spec) - 1, jax.local_device_count()
        return x.reshape(*x.shape[: axis - 1], x.shape[axis - 1] // devices, devices, *x.shape[axis:])

    def is_compiled(self, batch: Batch, inputs: StepInputs) -> bool:
        return _shapes(batch, inputs) in self._programs

    def compile(self, state: State, batch: Batch, inputs: StepInputs) -> None:
        program = self.step.lower(state, batch, inputs).compile(compiler_options())
        self._programs[_shapes(batch, inputs)] = program

    def __call__(self, state: State, batch: Batch, inputs: StepInputs) -> tuple[State, Metrics]:
        return self._programs[_shapes(batch, inputs)](state, batch, inputs)


def _copy_to(sharding: NamedSharding, weight: Any) -> jax.Array:
    """A copy, since the step overwrites its state. Each host gives the same whole array."""
    whole = np.asarray(weight)
    return jax.make_array_from_callback(whole.shape, sharding, lambda part: np.array(whole[part]))


def _shapes(batch: Batch, inputs: StepInputs) -> tuple[Any, ...]:
    return inputs.micro_batches is None, *(x.shape for x in jax.tree.leaves(batch))


class VmapStep(JitStep):
    """Several runs at once. State, batch, dropout keys, rates and metrics open with an axis of runs."""

    def __init__(self, objective: Loss, optimizer: Optimizer) -> None:
        super().__init__(objective, optimizer)
        self.batch_sharding = NamedSharding(self.mesh, PartitionSpec(None, None, _AXIS))
        self._start_all = jax.jit(jax.vmap(self._start), donate_argnums=0, out_shardings=self.replicated)

    def _wrap(self, step: Any) -> Any:
        # One count of micro-batches, or the loop over them would select among whole gradients.
        each = jax.vmap(functools.partial(step, None), (0, 0, StepInputs(None, 0, 0, None)))
        return jax.jit(each, donate_argnums=0, out_shardings=self.replicated)

    def initial_state(self, *params: Params) -> State:
        return self._start_all(self.place(*params))

    def place(self, *trees: Any) -> Any:
        """Stacks them on the devices. An array that all runs share is sent only once."""

        def parts(*arrays: Any) -> list[np.ndarray]:
            shared = all(x is arrays[0] for x in arrays)
            return [np.asarray(x)[None] for x in arrays[: 1 if shared else None]]

        leaves = jax.device_put(list(map(parts, *map(jax.tree.leaves, trees))), self.replicated)
        return jax.tree.unflatten(jax.tree.structure(trees[0]), _stacked(leaves, len(trees)))

    def by_run(self, placed: Any) -> Iterator[tuple[Any, bool]]:
        """The copies are on the first device: a run is scored there, and fetched only to be saved."""
        first = jax.tree.map(lambda x: x.addressable_data(0), placed)
        for index in range(len(jax.tree.leaves(placed)[0])):
            own, finite = _one_run(first, index)
            yield own, bool(finite)


@functools.partial(jax.jit, static_argnums=1)
def _stacked(leaves: list[list[jax.Array]], runs: int) -> list[jax.Array]:
    return [jnp.broadcast_to(jax.lax.concatenate(parts, 0), (runs, *parts[0].shape[1:])) for parts in leaves]


@jax.jit
def _one_run(stacked: Any, index: jax.Array) -> tuple[Any, jax.Array]:
    own = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False), stacked)
    return own, jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(own)]).all()


class ShardedStep(JitStep):
    """Each device stores a part of every matrix and of its optimiser state, and updates that part."""

    def sharding(self, weight: Any) -> NamedSharding:
        axes = [axis for axis, size in enumerate(weight.shape) if size % self.devices == 0]
        if weight.ndim < 2 or not axes:
            return self.replicated
        longest = max(axes, key=lambda axis: weight.shape[axis])
        return NamedSharding(self.mesh, PartitionSpec(*[None] * longest, _AXIS))

    def _wrap(self, step: Any) -> Any:
        constrain = jax.lax.with_sharding_constraint

        def sharded_step(state: State, batch: Batch, inputs: StepInputs) -> tuple[State, Metrics]:
            # Gathered once for all micro-batches. Left alone, the compiler might split activations.
            state = state._replace(params=constrain(state.params, self.replicated))
            state, metrics = step(None, state, batch, inputs)
            return constrain(state, jax.tree.map(self.sharding, state)), constrain(metrics, self.replicated)

        return jax.jit(sharded_step, donate_argnums=0)

    def fetch(self, placed: Any) -> Any:
        if all(x.is_fully_addressable or x.is_fully_replicated for x in jax.tree.leaves(placed)):
            return super().fetch(placed)
        hosts.meet()
        return super().fetch(multihost_utils.process_allgather(placed, tiled=True))


class PmapStep(JitStep):
    """Each device has its own copy of the weights, and the step sums the gradients itself."""

    def _wrap(self, step: Any) -> Any:
        return jax.pmap(functools.partial(step, _AXIS), _AXIS, in_axes=(0, 0, None), donate_argnums=0)

    def initial_state(self, *params: Params) -> State:
        return self.place(jax.jit(self._start)(*params))

    def place(self, *trees: Any) -> Any:
        return jax_utils.replicate(jax.tree.map(np.array, *trees))

    def fetch(self, placed: Any) -> Any:
        return jax.tree.map(lambda x: np.array(x.addressable_shards[0].data).reshape(x.shape[1:]), placed)

    def place_batch(self, batch: Batch) -> Batch:
        by_device = jax.tree.map(lambda x: self._by_device(x).swapaxes(0, 1)[:, :, None], batch)
        return jax.device_put(by_device, NamedSharding(self.mesh, PartitionSpec(_AXIS)))


@functools.lru_cache(maxsize=16)
def parallel_step(
    objective: Loss, optimizer: Optimizer, parallel: str, shard: bool = False, several: bool = False
) -> JitStep:
    """Cached, so that runs which differ only in seed, rate or data share a compilation."""
    kind = VmapStep if several else PmapStep if parallel == "pmap" else ShardedStep if shard else JitStep
    return kind(objective, optimizer)
