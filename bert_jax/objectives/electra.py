"""Replaced-token detection (ELECTRA: Clark et al. 2020, arXiv 2003.10555).

A small generator fills the masks, and the model says of every token whether it is the original.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from bert_jax.backend import Params
from bert_jax.backend.losses import cross_entropy
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.examples import Examples
from bert_jax.data.packing import Batch
from bert_jax.data.randomness import stream, uniform
from bert_jax.errors import UserError
from bert_jax.models.model import Transformer
from bert_jax.objectives.base import Losses, Objective


class Electra(Objective):
    options = {"generator_width": 0.25, "rtd_weight": 50.0}

    def heads(self) -> HeadSpec:
        if self.nsp:
            raise UserError("ELECTRA has no NSP loss. Set nsp=false.")
        if min(self.options.values()) <= 0:
            raise UserError("options.generator_width and options.rtd_weight must be above 0.")
        return HeadSpec(rtd=True)

    def generator_spec(self) -> EncoderSpec:
        """As deep as the model but narrower, on the model's own embeddings."""
        spec, share = self.spec, self.options["generator_width"]
        heads, mlp_size = max(1, round(spec.num_heads * share)), max(1, round(spec.mlp_size * share))
        width = max(1, round(spec.hidden_size * share / (2 * heads))) * 2 * heads
        sizes = {"hidden_size": width, "num_heads": heads, "mlp_size": mlp_size}
        return replace(spec, embedding_size=spec.embedding_width, **sizes)  # type: ignore[arg-type]

    def targets(self, examples: Examples, keys: np.ndarray, step: int, steps: int) -> Examples:
        # Drawn here, so that the generator's samples don't depend on the packing.
        draws = uniform(keys[examples.owners], stream("generator"), examples.positions)
        return replace(super().targets(examples, keys, step, steps), extras={"draws": draws})

    def loss(self, model: Transformer, batch: Batch, key: Array | None, frozen: Params) -> Losses:
        shared = model.backend, model.encoder.embeddings
        generator = Transformer(self.generator_spec(), HeadSpec(mlm=True), *shared, name="generator")
        logits = generator.packed(batch, None if key is None else key + 1).targets
        generator_loss = batch.target_mean(cross_entropy(logits, batch.targets))

        cumulative = jax.nn.softmax(jax.lax.stop_gradient(logits)).cumsum(-1)[:, :-1]
        samples = (cumulative < batch.at_targets(batch.extras["draws"])[:, None]).sum(-1)
        places = jnp.where(batch.target_ids > 0, batch.target_places, batch.tokens.size)

        def put(values: Array, rows: Array) -> Array:
            return jnp.ravel(rows).at[places].set(values, mode="drop").reshape(rows.shape)

        tokens = put(samples, batch.tokens)
        replaced = tokens != put(batch.targets, batch.tokens)
        guesses = model.rtd_logits(model.encoder(batch._replace(tokens=tokens), key).last)
        rtd_loss = batch.token_mean(optax.sigmoid_binary_cross_entropy(guesses, replaced))
        metrics = {
            "generator_loss": generator_loss,
            "rtd_loss": rtd_loss,
            "rtd_accuracy": batch.token_mean((guesses > 0) == replaced),
            "original_share": batch.token_mean(~replaced),  # the accuracy of never suspecting a token
        }
        return {"electra_loss": generator_loss + self.options["rtd_weight"] * rtd_loss}, metrics

    def token_flops(self, length: float, target_share: float) -> float:
        generator, width = self.generator_spec(), self.spec.hidden_size
        dense = 6 * (width * width + generator.embedding_width * generator.hidden_size)
        return self.spec.token_flops(length) + generator.token_flops(length, target_share) + dense
