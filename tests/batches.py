"""Random examples and their packed batches."""

import jax
import numpy as np

from bert_jax.backend import Backend
from bert_jax.config.sections import CorpusDataConfig, PretrainConfig
from bert_jax.data.examples import NO_TARGET, Examples, bounds_of
from bert_jax.data.packing import Shape, fill_rows, pack
from bert_jax.objectives.masked_lm import MaskedLM
from bert_jax.training.loop import train
from bert_jax.training.run import LiveRun

SHORT = CorpusDataConfig(max_length=8)


def random_examples(lengths, seed=0, vocab_size=50, share=0.3):
    rng, total = np.random.default_rng(seed), sum(lengths)
    targets = np.where(rng.random(total) < share, rng.integers(0, vocab_size, total), NO_TARGET)
    tokens, segments = rng.integers(5, vocab_size, total), rng.integers(0, 2, total)
    return Examples(tokens, segments, bounds_of(np.array(lengths)), targets, rng.integers(0, 2, len(lengths)))


def packed(examples, rows, length, packing=True, multiple=1):
    shape = Shape(rows, length, len(examples), int(examples.target_counts.sum()))
    return pack(examples, fill_rows(examples, length, packing), shape, multiple)


def masked_lm(bundle, backend=Backend()):  # noqa: B008
    return MaskedLM(
        PretrainConfig(model=bundle.spec, nsp=bundle.heads.nsp, data=SHORT), bundle.tokenizer, backend
    )


def unpack(values, ids):
    """Values in slots, [shards, slots, ...], back in the order of their ids."""
    return values[ids > 0][np.argsort(ids[ids > 0])]


def first_shard(batch):
    assert len(batch.tokens) == 1
    return jax.tree.map(lambda x: x[0], batch)


def train_alone(objective, source, longest, steps, config, folder, params):
    """The weights that the loop ends with."""
    ended = []
    run = LiveRun(
        objective, source, longest, steps, 0, config, folder, "test", params, checkpoint_at_end=False
    )
    run.finish = lambda weights, progress: ended.append(weights)
    train([run])
    return ended[0]
