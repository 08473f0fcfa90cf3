"""What a launcher may ask about its runs and this machine before any training. Each call imports JAX."""

import time
from typing import TYPE_CHECKING

from bert_jax.config.sections import PrecisionChoice
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.pretraining import PretrainingData
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.tokenization import Tokenizer

if TYPE_CHECKING:
    from bert_jax.tasks.base import Records


def pretraining_data(plan: PretrainPlan) -> PretrainingData:
    from bert_jax.runs import pretrain

    return pretrain.prepare(plan)[1]


def check_pieces(plan: PretrainPlan, tokenizer: Tokenizer) -> None:
    from bert_jax.runs.pretrain import make_objective
    from bert_jax.training.checks import check_pretraining

    check_pretraining(make_objective(plan, tokenizer), plan.config)


def finetuning_data(
    plan: FinetunePlan, spec: EncoderSpec, tokenizer: Tokenizer
) -> "tuple[dict[str, Records], list[str]]":
    """The splits, and the names of the metrics."""
    from bert_jax.runs import finetune

    task, splits = finetune.prepare(plan, spec, tokenizer)
    return splits, finetune.metric_names(plan, task, splits)


def checkpoint_parts(name: str, code: tuple[str, ...]) -> tuple[EncoderSpec, Tokenizer]:
    from bert_jax.hub.load import load_model

    bundle = load_model(name, code)
    return bundle.spec, bundle.tokenizer


def platforms() -> list[str]:
    """One for each device."""
    import jax

    return [device.platform for device in jax.devices()]


def precision_here(choice: PrecisionChoice) -> PrecisionChoice:
    from bert_jax.backend.hardware import resolve_precision

    return resolve_precision(choice)


def micro_batch_bytes(spec: EncoderSpec, length: int, step_tokens: float, choice: PrecisionChoice) -> float:
    """The activations that one device holds at a time."""
    from bert_jax.backend.hardware import detect_backend, shard_costs, token_bytes

    given = spec, length, detect_backend(spec, choice)
    return min(step_tokens, max(length, shard_costs(*given).max_tokens)) * token_bytes(*given)


def matrix_rate() -> tuple[str, float]:
    """The devices, and the FLOP/s of a large product on all of them at the default precision."""
    import jax

    from bert_jax.backend.hardware import describe_devices, detect_backend
    from bert_jax.backend.matmul import matmul

    on_cpu = platforms()[0] == "cpu"
    size, seconds = 1024 if on_cpu else 8192, []
    square = jax.jit(lambda x: matmul("ij,jk->ik", x, x, detect_backend(EncoderSpec())))
    matrix = jax.numpy.ones((size, size))
    for _ in range(8):
        began = time.perf_counter()
        square(matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return describe_devices(), 2 * size**3 / min(seconds) * (1 if on_cpu else jax.device_count())
