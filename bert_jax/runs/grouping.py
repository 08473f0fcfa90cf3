"""Which runs may be trained together, and how many. JAX is imported only to look at the devices."""

import math
from collections.abc import Hashable
from dataclasses import replace

from bert_jax.config.sections import PrecisionChoice
from bert_jax.config.spec import EncoderSpec
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.pretrain_plan import PretrainPlan

_MOST_RUNS = 32  # each also has open files, and weights on the host
_BYTES_PER_WEIGHT = 20  # itself, two moments, a micro-batch's gradient and the step's


def likeness(plan: PretrainPlan | FinetunePlan) -> Hashable | None:
    """All but the seed, the rate and the starting weights. None for a run that must be alone."""
    train = plan.config.train
    trains = not plan.untrained if isinstance(plan, PretrainPlan) else "train" in plan.sources
    if not trains or train.shard or train.parallel == "pmap":
        return None
    # A frozen model's features can fill a disk, so a group holds those of only one.
    inputs = tuple(
        x for x in sorted(plan.inputs.items()) if x[0] != "model" or getattr(plan.config, "freeze", False)
    )
    config = replace(plan.config, seed=0, train=replace(train, learning_rate=1.0))
    return getattr(plan, "task", None), config, inputs


def runs_that_fit(
    spec: EncoderSpec, longest: int, step_tokens: float, precision: PrecisionChoice, memory_share: float = 1
) -> int:
    """In that share of a device's memory. One on a CPU, which a single run keeps busy."""
    import jax

    from bert_jax.runs.probes import micro_batch_bytes

    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return 1
    activations = micro_batch_bytes(spec, longest, step_tokens / jax.device_count(), precision)
    memory = memory_share * (device.memory_stats() or {}).get("bytes_limit", 0)
    return max(1, min(_MOST_RUNS, int(memory // (_BYTES_PER_WEIGHT * spec.weights + activations))))


def even_size(runs: int, most: int) -> int:
    """The size of the next group. Groups of one size share a compilation, which is worth smaller groups."""
    size = math.ceil(runs / math.ceil(runs / most))
    return next((each for each in range(size, size // 2, -1) if runs % each == 0 and each > 1), size)
