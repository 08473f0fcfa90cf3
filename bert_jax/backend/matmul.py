"""Matrix multiplication at a backend's precision, in both directions of the gradient."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike

from bert_jax.backend import Backend

_FLOAT32 = Backend()
_Types = tuple[DTypeLike, DTypeLike, DTypeLike]  # of the two operands and the result


def matmul(
    equation: str, left: Array, right: Array, backend: Backend = _FLOAT32, narrow: bool = False
) -> Array:
    """A two-operand einsum, summed in float32. The result is float32, or with `narrow` an activation."""
    if backend.precision == "float32":
        # By default, GPUs and TPUs would round the operands.
        return jnp.einsum(equation, left, right, precision=jax.lax.Precision.HIGHEST)
    types = left.dtype, right.dtype, backend.activation_type if narrow else "float32"
    return _bfloat16_matmul(equation, backend.cpu, types, left, right)


def _rounded(equation: str, cpu: bool, left: Array, right: Array, result: DTypeLike) -> Array:
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    if cpu:
        return _cpu_matmul(equation, left, right).astype(result)
    return jnp.einsum(equation, left, right, preferred_element_type=result)


# Automatic differentiation would multiply by a float32 gradient, at float32 speed.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _bfloat16_matmul(equation: str, cpu: bool, types: _Types, left: Array, right: Array) -> Array:
    return _rounded(equation, cpu, left, right, types[2])


def _forward(equation: str, cpu: bool, types: _Types, *operands: Array) -> tuple[Array, list[Array]]:
    left, right = (x.astype(jnp.bfloat16) for x in operands)
    return _rounded(equation, cpu, left, right, types[2]), [left, right]


def _backward(
    equation: str, cpu: bool, types: _Types, operands: list[Array], gradient: Array
) -> tuple[Array, Array]:
    left, right, out = equation.replace("->", ",").split(",")
    return (
        _rounded(f"{out},{right}->{left}", cpu, gradient, operands[1], types[0]),
        _rounded(f"{left},{out}->{right}", cpu, operands[0], gradient, types[1]),
    )


_bfloat16_matmul.defvjp(_forward, _backward)


@functools.partial(jax.jit, static_argnums=0, inline=True)  # layouts exist only in a program
def _cpu_matmul(equation: str, left: Array, right: Array) -> Array:
    """In the one form for which XLA uses a CPU's bfloat16 instructions; any other runs at half the speed.

    The result is float32, both operands are row-major, and the first is summed over its last axis.
    """
    *names, out = equation.replace("->", ",").split(",")
    operands = list(zip(names, (left, right), strict=True))
    (first_axes, first), (second_axes, second) = operands if out[-2] in names[0] else operands[::-1]
    # It may cost less to transpose the second and the result than the first.
    result_size = math.prod(first.shape[:-2]) * first.shape[-1] * second.shape[second_axes.index(out[-1])]
    if swapped := first_axes[-1] in out and second.size + 2 * result_size < first.size:
        first_axes, first, second_axes, second = second_axes, second, first_axes, first

    first, second = _row_major(first.mT if first_axes[-1] in out else first), _row_major(second)
    stack = tuple(range(first.ndim - 2))
    summed = [first.ndim - 1], [axis for axis, name in enumerate(second_axes) if name not in out]
    result = jax.lax.dot_general(first, second, (summed, (stack, stack)), preferred_element_type=jnp.float32)
    return _row_major(result).mT if swapped else result


def _row_major(x: Array) -> Array:
    """Otherwise the compiler would fold a transposition into the matmul."""
    if jax.typeof(x).sharding.mesh.size > 1:  # jax 0.10 would gather it from all the devices
        return x
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))
