"""What reads a frozen encoder's layers, as in BERT's Table 7: joined or weighted, then a BiLSTM."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from bert_jax.backend import Backend
from bert_jax.backend.dense import Dense
from bert_jax.backend.matmul import matmul
from bert_jax.backend.weights import normal_param
from bert_jax.config.spec import HeadSpec

_LAYERS = {
    "embeddings": slice(1),
    "second-last": slice(-2, -1),
    "last": slice(-1, None),
    "concat4": slice(-4, None),
    "weighted4": slice(-4, None),
    "weighted": slice(1, None),
}
_Carried = tuple[Array, Array, Array]  # the cell, the output and the example ids


def select_layers(heads: HeadSpec, hidden_states: tuple[Array, ...]) -> Array:
    """Each state is [..., hidden]; the result is [..., layers, hidden].

    Asked for the last four, a model of under four layers gives all of its states, embeddings included.
    """
    layers = jnp.stack(hidden_states[_LAYERS[heads.features]], axis=-2)
    # A pre-norm encoder's inner states are not normalised, and the largest would drown the others.
    return layers if heads.features == "last" else jax.nn.standardize(layers)


class Lstm(nn.Module):
    """One direction over packed rows, starting afresh at each example."""

    size: int
    reverse: bool
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, example_ids: Array) -> Array:
        """[rows, length, inputs] -> [rows, length, size]."""
        # Nothing normalises these layers, so small weights would let the signal fade.
        from_input = Dense(4 * self.size, True, x.shape[-1] ** -0.5, self.backend, name="input")(x)
        recurrent = normal_param(self, "recurrent", self.size**-0.5, (self.size, 4 * self.size))

        def advance(carried: _Carried, given: tuple[Array, Array]) -> tuple[_Carried, Array]:
            gates, ids = given
            cell, out = (jnp.where((ids == carried[2])[:, None], state, 0) for state in carried[:2])
            write, forget, value, read = jnp.split(
                gates + matmul("ri,io->ro", out, recurrent, self.backend), 4, 1
            )
            cell = nn.sigmoid(forget) * cell + nn.sigmoid(write) * jnp.tanh(value)
            out = nn.sigmoid(read) * jnp.tanh(cell)
            return (cell, out, ids), out

        empty = jnp.zeros((len(x), self.size))
        by_time = from_input.swapaxes(0, 1), example_ids.T
        _, out = jax.lax.scan(advance, (empty, empty, example_ids[:, 0]), by_time, reverse=self.reverse)
        return out.swapaxes(0, 1)


class FeatureReader(nn.Module):
    heads: HeadSpec
    backend: Backend

    @nn.compact
    def __call__(self, layers: Array, example_ids: Array) -> Array:
        """[rows, length, layers, hidden] -> [rows, length, features]."""
        if self.heads.features.startswith("weighted"):
            weights = nn.softmax(self.param("layer_logits", nn.initializers.zeros, (layers.shape[2],)))
            x = (layers * weights[:, None]).sum(2)
        else:
            x = layers.reshape(*layers.shape[:2], -1)
        for depth in range(2 if self.heads.lstm_size else 0):
            directions = (
                Lstm(self.heads.lstm_size // 2, reverse, self.backend, name=f"{name}_{depth}")(x, example_ids)
                for name, reverse in (("forward", False), ("backward", True))
            )
            x = jnp.concatenate(list(directions), axis=-1)
        return x
