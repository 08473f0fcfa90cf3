import functools

import numpy as np
import pytest

from bert_jax.config.sections import MaskingConfig
from bert_jax.data.examples import NO_TARGET, Slices, assemble
from bert_jax.data.masking import Masker, target_share
from bert_jax.data.randomness import address, stream
from bert_jax.tokenization import KINDS, train_tokenizer

TEXT = "the quick fox unquickly jumped over frances capitals and lazier dogs "


@functools.cache
def small_tokenizer(kind):
    """Too small to hold the longer words whole."""
    return train_tokenizer(
        [TEXT, "the dog"] * 3, kind, {"wordpiece": 70, "bpe": 275, "sentencepiece": 40}[kind], True
    )


def masked(texts, kind="wordpiece", **config):
    tokenizer = small_tokenizer(kind)
    ids, bounds, _ = tokenizer.encode(texts)
    examples = assemble(tokenizer.template, Slices(ids, bounds[:-1], np.diff(bounds)))
    keys = address(stream("test"), np.arange(len(texts)))
    return examples, Masker(MaskingConfig(**config), tokenizer)(examples, keys)


@pytest.mark.parametrize("unit", ["token", "word", "span"])
@pytest.mark.parametrize(("repeats", "rate"), [(4, 0.15), (20, 0.15), (4, 0.4)])
def test_the_rate_holds_at_any_length(unit, repeats, rate):
    before, after = masked([TEXT * repeats] * 400, unit=unit, rate=rate)
    assert after.target_counts.sum() / (before.lengths - 2).sum() == pytest.approx(
        rate, rel=0.07 if unit == "span" else 0.02
    )


@pytest.mark.parametrize("split", [(0.8, 0.1, 0.1), (1, 0, 0), (0, 0.2, 0.8)])
def test_targets_are_masked_kept_or_replaced_in_the_given_shares(split):
    tokenizer = small_tokenizer("wordpiece")
    before, after = masked([TEXT * 10] * 400, mask=split[0], keep=split[1], random=split[2])
    chosen = after.targets != NO_TARGET
    shown, true = after.tokens[chosen], before.tokens[chosen]
    assert np.array_equal(after.targets[chosen], true)
    assert np.array_equal(after.tokens[~chosen], before.tokens[~chosen])
    assert (shown == tokenizer.mask_id).mean() == pytest.approx(split[0], abs=0.01)
    by_chance = split[2] / (tokenizer.vocab_size - len(tokenizer.special_ids))
    assert (shown == true).mean() == pytest.approx(split[1] + by_chance, abs=0.01)
    assert not np.isin(shown[shown != tokenizer.mask_id], tokenizer.special_ids).any()


def test_every_position_is_as_likely_as_any_other_but_special_tokens_never_are():
    _, after = masked([TEXT] * 4000)
    shares = (after.targets != NO_TARGET).reshape(4000, -1).mean(0)
    assert shares[0] == shares[-1] == 0
    assert shares[1:-1] == pytest.approx(0.15, abs=0.025)


@pytest.mark.parametrize("unit", ["token", "word", "span"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["the dog", "t" + "ove" * 12, "the lazier fox jumped over dogs"])
def test_the_rate_holds_where_an_example_has_few_units(text, kind, unit):
    before, after = masked([text, ""] * 8000, kind, unit=unit)
    share = after.target_counts.sum() / (before.lengths - 2).sum()
    assert share == pytest.approx(0.15, abs=0.015)
    assert target_share(after, small_tokenizer(kind)) == pytest.approx(share)


def test_scoring_can_give_the_shortest_text_a_target():
    before, _ = masked(["the", "", "the dog"])
    masker = Masker(MaskingConfig(), small_tokenizer("wordpiece"), fewest=1)
    assert masker(before, address(stream("test"), np.arange(3))).target_counts.tolist() == [1, 0, 1]


@pytest.mark.parametrize("unit", ["word", "span"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_word_is_masked_whole_or_not_at_all(kind, unit):
    text = (TEXT * 3).strip()
    _, after = masked([text] * 50, kind, unit=unit)
    word = np.array(
        [text[:start].count(" ") for start, _ in small_tokenizer(kind).encode([text], spans=True).spans]
    )
    assert np.bincount(word).max() > 2
    for chosen in (after.targets != NO_TARGET).reshape(50, -1)[:, 1:-1]:
        assert set(np.bincount(word, chosen) / np.bincount(word)) <= {0, 1}
    assert after.target_counts.sum() > 100


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_a_sentence_without_spaces_is_not_one_word(kind):
    text = "".join(np.random.default_rng(0).choice(list("山川草木日月水火天地"), 200))
    tokenizer = train_tokenizer([text] * 3, kind, {"bpe": 300, "sentencepiece": 30}[kind], False)
    ids, bounds, _ = tokenizer.encode([text] * 200)
    examples = assemble(tokenizer.template, Slices(ids, bounds[:-1], np.diff(bounds)))
    after = Masker(MaskingConfig(unit="word"), tokenizer)(examples, address(stream("test"), np.arange(200)))
    assert after.target_counts / (examples.lengths - 2) == pytest.approx(0.15, abs=0.03)


def test_a_scheduled_rate_goes_from_the_first_to_the_final():
    tokenizer, (before, _) = small_tokenizer("wordpiece"), masked([TEXT * 10] * 200)
    masker = Masker(MaskingConfig(rate=0.4, schedule="linear", final_rate=0.1), tokenizer)
    keys = address(stream("test"), np.arange(200))
    shares = [target_share(masker(before, keys, step, 100), tokenizer) for step in (0, 50, 99)]
    assert shares == pytest.approx([0.4, 0.25, 0.103], abs=0.002)


def test_spans_run_over_several_words():
    def mean_run(unit):
        chosen = masked(["the dog " * 100] * 100, unit=unit, span_words=4)[1].targets != NO_TARGET
        return chosen.sum() / (np.diff(chosen.astype(int)) == 1).sum()

    assert mean_run("word") < 1.3 and 4 < mean_run("span") < 5.2


def test_a_mask_does_not_depend_on_the_other_examples():
    alone, among = masked([TEXT])[1], masked([TEXT, "the dog", TEXT * 2])[1]
    assert np.array_equal(alone.tokens, among.take(np.array([0])).tokens)
