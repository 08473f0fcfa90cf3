"""What the devices at hand are good at."""

import functools
import os
from pathlib import Path
from typing import Any, get_args

import jax

from bert_jax.backend import AttentionKernel, Backend, Precision
from bert_jax.config.references import load_reference
from bert_jax.config.sections import PrecisionChoice
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.shapes import Costs
from bert_jax.errors import UserError, unknown

# By the start of the device's name; the first match counts.
_PEAK_TERAFLOPS = {
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H100 NVL": 835,
    "NVIDIA H200 NVL": 835,
    "NVIDIA H200": 989,
    "NVIDIA A100": 312,
    "TPU v4 lite": 137,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v6": 920,
    "TPU7x": 1155,  # half a chip
}


def detect_backend(spec: EncoderSpec, choice: PrecisionChoice = "auto", remat: bool = False) -> Backend:
    precision, pieces = resolve_precision(choice), tuple(map(load_reference, spec.own_pieces.values()))
    return Backend(precision, is_cpu(), _attention_kernel(spec, precision), remat, pieces)


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def resolve_precision(choice: PrecisionChoice) -> Precision:
    if choice not in get_args(PrecisionChoice):
        raise unknown("precision", choice, get_args(PrecisionChoice))
    if choice != "auto":
        return choice
    return "bfloat16" if _multiplies_bfloat16() else "float32"


@functools.cache
def _multiplies_bfloat16() -> bool:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        description = Path("/proc/cpuinfo")
        return description.exists() and "avx512_bf16" in description.read_text()
    return not 0 < _cuda_capability() < 8


def _cuda_capability() -> float:
    """0 for anything but an NVIDIA GPU."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return float(capability) if capability[:1].isdigit() else 0


def supports(kernel: AttentionKernel, precision: Precision) -> bool:
    """Whether the devices can run that attention, on heads of the usual size."""
    return kernel == "xla" or (_cuda_capability() >= 8 and precision == "bfloat16")


def _attention_kernel(spec: EncoderSpec, precision: Precision) -> AttentionKernel:
    """cuDNN only if asked for: tests/backend/test_fused_attention.py has yet to pass on a GPU."""
    serves = supports("cudnn", precision) and spec.head_size in range(8, 129, 8)
    choice = (os.environ.get("BERT_JAX_ATTENTION") or "xla").lower()
    if choice not in get_args(AttentionKernel):
        raise unknown("BERT_JAX_ATTENTION", choice, get_args(AttentionKernel))
    if choice == "cudnn" and not serves:
        raise UserError(
            "BERT_JAX_ATTENTION=cudnn needs an NVIDIA GPU from the A100 on, bfloat16, and heads whose size "
            "is a multiple of 8 up to 128. Unset it."
        )
    return "cudnn" if choice == "cudnn" else "xla"


def is_deterministic() -> bool:
    choice = os.environ.get("BERT_JAX_DETERMINISTIC") or "0"
    if choice not in ("0", "1"):
        raise UserError(f"BERT_JAX_DETERMINISTIC must be 0 or 1, not {choice!r}.")
    return choice == "1"


def compiler_options() -> dict[str, Any]:
    deterministic = is_deterministic()
    if jax.default_backend() != "gpu":
        return {}
    # cuBLAS alone, so that no time goes into trying out Triton's products.
    options = {"xla_gpu_enable_triton_gemm": False}
    return options | {"xla_gpu_deterministic_ops": True} if deterministic else options


def describe_devices() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def shard_costs(spec: EncoderSpec, longest: int, backend: Backend) -> Costs:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return Costs(
            max_tokens=2048,  # larger shards fall out of the processor's caches, and gain nothing
            overhead=96,
            attention_length=2 * spec.hidden_size,
            inference_tokens=512,
            # It takes 5 s and one more for each layer, in which 2 cores would do 100 GFLOP/s.
            compilation=(5 + spec.num_layers) * 1e11 / (6 * spec.block_weights),
        )
    memory = (device.memory_stats() or {}).get("bytes_limit", 8 << 30)
    return accelerator_costs(spec, longest, backend, memory)


def accelerator_costs(spec: EncoderSpec, longest: int, backend: Backend, memory: int) -> Costs:
    """`memory` is one device's, in bytes."""
    fitting = max(1, memory * 2 // 3 // token_bytes(spec, longest, backend))
    # An eighth over a power of two, so that a step of that many tokens fits with its padding.
    max_tokens = min(65_536, 1 << (fitting.bit_length() - 1)) * 9 // 8
    return Costs(max_tokens, overhead=4096, attention_length=2 * spec.hidden_size, accelerator=True)


def token_bytes(spec: EncoderSpec, longest: int, backend: Backend) -> int:
    """What one token keeps for the gradient, generously."""
    scores = spec.num_heads * min(2 * longest, 1024)
    if backend.activation_type == "float32":
        per_layer = 48 * spec.hidden_size + 16 * spec.mlp_size + 12 * scores
    else:
        per_score = 8 * (backend.attention == "xla" or spec.attention_dropout > 0)
        per_layer = 32 * spec.hidden_size + 6 * spec.mlp_size + per_score * scores
    return spec.num_layers * per_layer + 4 * spec.vocab_size


def peak_flops(precision: Precision) -> float | None:
    """The makers' dense bfloat16 FLOP/s of all devices together, where it is known."""
    kind = jax.devices()[0].device_kind
    rate = next((rate for name, rate in _PEAK_TERAFLOPS.items() if kind.startswith(name)), None)
    return rate * 1e12 * jax.device_count() if rate and precision == "bfloat16" else None
