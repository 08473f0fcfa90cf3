"""The dense layer of the built-in models: `nn.Dense`, through `matmul`."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.matmul import matmul
from bert_jax.backend.weights import normal_param

TRANSPOSED_KERNEL = "transposed_kernel"  # [outputs, inputs], which `Dense` takes in place of its kernel
_MOST_TOKENS_ON_THE_RIGHT = 128


class Dense(nn.Module):
    """[..., inputs] -> [..., features], or only some `columns` of those."""

    features: int
    use_bias: bool
    init_std: float
    backend: Backend
    narrow: bool = False  # the input and the result have the backend's `activation_type`, not float32

    @nn.compact
    def __call__(self, x: Array, columns: slice = slice(None)) -> Array:
        rows = x.reshape(-1, x.shape[-1]).astype(self.backend.activation_type if self.narrow else x.dtype)
        multiply = functools.partial(matmul, backend=self.backend, narrow=self.narrow)
        transposed: Array | None = self.get_variable("params", TRANSPOSED_KERNEL)
        if transposed is None:
            kernel = normal_param(self, "kernel", self.init_std, (x.shape[-1], self.features))
            y = multiply("ti,io->to", rows, kernel[:, columns])
        elif len(rows) > _MOST_TOKENS_ON_THE_RIGHT or self.backend.precision == "bfloat16":
            y = multiply("ti,oi->to", rows, transposed[columns])
        else:
            # XLA copies the right operand at each call, which for few tokens takes as long as a float32
            # matmul. The barrier stops it from changing the operands' sides back.
            y = jax.lax.optimization_barrier(multiply("oi,ti->ot", transposed[columns], rows)).T
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))[columns]
            y = _add_bias(y, bias) if y.dtype == jnp.bfloat16 else y + bias
        return y.reshape(*x.shape[:-1], y.shape[-1])


@jax.custom_vjp
def _add_bias(x: Array, bias: Array) -> Array:
    """In the type of x [tokens, features], so that a GPU adds it within the matmul."""
    return x + bias.astype(x.dtype)


_add_bias.defvjp(lambda x, bias: (_add_bias(x, bias), None), lambda _, g: (g, g.sum(0, jnp.float32)))
