"""The ELECTRA objective, through the packed step, against a generator and a discriminator in transformers."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from bert_jax.config.sections import MaskingConfig, PretrainConfig
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.randomness import address, stream
from bert_jax.hub.load import load_model
from bert_jax.objectives.electra import Electra
from bert_jax.training.step import StepInputs, loss_and_gradients
from tests.batches import SHORT, packed, random_examples

pytestmark = pytest.mark.parity

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
GENERATOR = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 6}  # a quarter of the toy's


class Pair:
    """Both of their models, on one set of embeddings, and our objective with the same weights."""

    def __init__(self, reference):
        self.reference = reference
        self.discriminator, self.folder = reference.random_model("ElectraForPreTraining", **NO_DROPOUT)
        self.generator, self.generator_folder = reference.random_model(
            "ElectraForMaskedLM", **NO_DROPOUT, **GENERATOR
        )
        self.generator.electra.embeddings = embeddings = self.discriminator.electra.embeddings
        self.generator.generator_lm_head.weight = embeddings.word_embeddings.weight
        embeddings.word_embeddings.padding_idx = None  # or a sampled pad token would get no gradient
        self.generator.generator_lm_head.bias.data[10:14] += 4  # so that some samples are the original
        bundle = load_model(str(self.folder))
        config = PretrainConfig(model=bundle.spec, nsp=False, data=SHORT, masking=MaskingConfig(rate=0.4))
        self.objective = Electra(config, bundle.tokenizer)
        self.params = self.as_ours(lambda weight: weight)

    def as_ours(self, read):
        discriminator, generator = (
            self.reference.as_params({name: read(x) for name, x in model.named_parameters()}, folder)
            for model, folder in ((self.discriminator, self.folder), (self.generator, self.generator_folder))
        )
        del generator["encoder"]["embeddings"]
        return discriminator | {"generator": generator}

    def masked(self, lengths):
        examples = random_examples(lengths, vocab_size=20)
        examples = replace(examples, tokens=examples.tokens % 4 + 10, targets=None)
        return self.objective.targets(examples, address(stream("test"), np.arange(len(lengths))), 0, 1)

    def generate(self, examples):
        """Padded inputs, the targets among them, and the generator's outputs."""
        real = np.arange(examples.lengths.max()) < examples.lengths[:, None]
        tokens, segments, labels = np.zeros((3, *real.shape), int) + np.array([1, 0, -100])[:, None, None]
        tokens[real], segments[real] = examples.tokens, examples.segments
        labels[real] = np.where(examples.targets == NO_TARGET, -100, examples.targets)
        inputs = {"input_ids": tokens, "token_type_ids": segments, "attention_mask": real}
        return inputs, labels, self.reference.run(self.generator, inputs | {"labels": labels})

    def step(self, params, examples, rows, length):
        batch = packed(examples, rows, length).map(lambda x: x[:, None])
        step = jax.jit(functools.partial(loss_and_gradients, self.objective, None))
        return len(batch.tokens), *step(params, batch, StepInputs(None, np.uint32(7), 0.0, {}))


@pytest.fixture(scope="module")
def pair(reference):
    return Pair(reference)


def test_losses_and_gradients(reference, pair):
    examples = pair.masked(np.random.default_rng(0).integers(4, 25, 12))
    micro_batches, (terms, metrics), gradients = pair.step(pair.params, examples, 2, 48)
    assert micro_batches > 1

    inputs, labels, generated = pair.generate(examples)
    chosen, draws = labels >= 0, examples.extras["draws"][examples.target_places]
    probabilities = generated.logits.detach().double().softmax(-1).numpy()[chosen]
    inputs["input_ids"] = inputs["input_ids"].copy()  # their backward pass reads the array again
    inputs["input_ids"][chosen] = [
        p.cumsum().searchsorted(x) for p, x in zip(probabilities, draws, strict=True)
    ]
    replaced = chosen & (inputs["input_ids"] != labels)
    assert 0 < replaced.sum() < chosen.sum()
    detected = reference.run(pair.discriminator, inputs | {"labels": replaced})
    (total := generated.loss + 50 * detected.loss).backward()

    found = terms["electra_loss"], metrics["generator_loss"], metrics["rtd_loss"]
    np.testing.assert_allclose(found, [x.item() for x in (total, generated.loss, detected.loss)], rtol=1e-5)
    reference.assert_params_close(gradients, pair.as_ours(lambda weight: weight.grad))


@pytest.mark.parametrize("original", [10, 13, 40])
def test_samples_follow_the_generators_distribution(pair, original):
    """The share of tokens that stay original is the share of samples that hit the target."""
    examples = pair.masked([8] * 2000)
    places = examples.target_places
    examples.targets[places] = original
    _, labels, generated = pair.generate(examples)
    chances = generated.logits.detach().softmax(-1).numpy()[labels >= 0][:, original]

    def share(model, shard):
        return pair.objective.loss(model, shard, None, {})[1]["original_share"]

    shard = packed(examples, 2000, 8).map(lambda x: x[0])
    kept = pair.objective.model.apply({"params": pair.params}, share, shard, method="run")
    hits = float(kept) * len(examples.tokens) - (len(examples.tokens) - len(places))
    assert abs(hits - chances.sum()) < stats.norm.isf(1e-4) * np.sqrt((chances * (1 - chances)).sum()) + 1
