from dataclasses import replace

import numpy as np
import pytest

import bert_jax
from bert_jax.config.overrides import override
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.examples import Slices, assemble, bounds_of
from bert_jax.data.packing import Shape, fill_rows, pack
from bert_jax.data.randomness import address, stream
from bert_jax.models.initialization import init_params
from bert_jax.objectives.masked_lm import MaskedLM
from bert_jax.objectives.overlap import Overlap, as_pairs
from bert_jax.training.checks import with_own_heads
from tests.corpora import TINY_MODEL, TINY_RUN
from tests.hub.toys import toy_tokenizer


def texts(tokenizer, segments, count=200):
    """Random ones of 1 to 11 tokens in each segment, from so few words that many recur."""
    rng, parts = np.random.default_rng(0), []
    for lengths in rng.integers(1, 12, (segments, count)):
        parts.append(Slices(rng.integers(20, 40, lengths.sum()), bounds_of(lengths)[:-1], lengths))
    return assemble(tokenizer.template, *parts), address(stream("test"), np.arange(count))


def configured(tokenizer, **settings):
    sizes = TINY_MODEL | {"model.vocab_size": tokenizer.vocab_size}
    return override(PretrainConfig(), PRESETS["fast-tiny"], sizes, settings)


def each(values, examples):
    return [part.tolist() for part in np.split(values, examples.bounds[1:-1])]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
@pytest.mark.parametrize("segments", [1, 2])
def test_the_labels_are_those_of_a_plain_loop(kind, segments):
    tokenizer = toy_tokenizer(kind)
    examples, keys = texts(tokenizer, segments)
    masked = Overlap(configured(tokenizer), tokenizer).targets(examples, keys, 0, 1)
    originals = np.where(masked.targets >= 0, masked.targets, masked.tokens)
    arrays = originals, masked.tokens, masked.extras["overlap"]
    for original, shown, labels in zip(*(each(x, masked) for x in arrays), strict=True):
        cut = original.index(tokenizer.template.middle[0]) + 1
        expected = [[token in shown[cut:], False] for token in original[:cut]]
        assert labels == expected + [[token in shown[:cut], True] for token in original[cut:]]
    assert 0.1 < masked.extras["overlap"][:, 0].mean() < 0.9


def test_a_single_text_loses_one_inner_token_to_the_separator_and_a_pair_none():
    tokenizer = toy_tokenizer("wordpiece")
    template = tokenizer.template
    pairs, keys = texts(tokenizer, 2)
    np.testing.assert_equal(vars(as_pairs(pairs, keys, template)), vars(pairs))

    singles, keys = texts(tokenizer, 1)
    cut = as_pairs(singles, keys, template)
    arrays = singles.tokens, cut.tokens, cut.segments
    for before, after, segments in zip(*(each(x, cut) for x in arrays), strict=True):
        place = after.index(template.middle[0])
        assert after == [*before[:place], template.middle[0], *before[place + 1 :]]
        assert segments == [int(index > place) for index in range(len(after))]
        assert 1 < place < len(after) - 2 if len(after) > 4 else after == before


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_its_other_terms_are_those_of_the_masked_lm(pooling):
    tokenizer = toy_tokenizer("wordpiece")
    config = configured(tokenizer, **{"nsp": True, "data.format": "segment-pair", "model.pooling": pooling})
    ours, plain = Overlap(config, tokenizer), MaskedLM(config, tokenizer)
    examples = ours.targets(*texts(tokenizer, 2, count=6), 0, 1)
    examples = replace(examples, labels=np.arange(6, dtype=np.int32) % 2)
    rows = fill_rows(examples, 32)
    shard = pack(examples, rows, Shape(6, 32, *rows.most_per_shard(6))).map(lambda x: x[0])
    weights = {"params": with_own_heads(ours, config, init_params(ours.model, 0))}
    found, expected = (
        x.model.apply(weights, x.loss, shard, None, {}, method="run")[0] for x in (ours, plain)
    )
    assert found.keys() == {"mlm_loss", "nsp_loss", "overlap_loss"}
    np.testing.assert_allclose([found[name] for name in expected], [*expected.values()], rtol=1e-5)


def test_overlap_is_learnt_from_the_matching_start_and_not_without(tmp_path):
    """In random words, nothing but comparing them gives the answer."""
    rng, corpus = np.random.default_rng(0), tmp_path / "words.txt"
    words = [a + b for a in "bcdfgh" for b in "aeiou"]
    corpus.write_text("\n\n".join(" ".join(rng.choice(words, 30)) + "." for _ in range(1000)))
    sizes = {"model.hidden_size": 128, "model.num_heads": 4, "train.steps": 60, "train.optimizer": "adamw"}
    settings = TINY_RUN | sizes | {"train.learning_rate": 2e-3, "masking.rate": 0.05}
    matching, neighbours = (
        bert_jax.pretrain(corpus, "fast-tiny", tmp_path / init, settings=settings | {"model.init": init})
        for init in ("matching", "neighbours")
    )
    assert matching["overlap_loss"] < 0.6 * neighbours["overlap_loss"]
    assert "overlap" not in bert_jax.load(tmp_path / "matching").params
