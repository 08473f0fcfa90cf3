import collections
import tracemalloc

import numpy as np
import pytest

from bert_jax.config.overrides import override
from bert_jax.config.sections import PretrainConfig
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.pretraining import PretrainingData
from bert_jax.errors import UserError
from bert_jax.objectives.catalogue import objective_of
from tests.corpora import part_of, random_corpus


def data_for(settings, corpus=None):
    base = {"data.max_length": 64, "train.batch_size": 16, "nsp": False}
    return PretrainingData(corpus or random_corpus(), override(PretrainConfig(), base, settings))


def unmasked(examples):
    return np.where(examples.targets == NO_TARGET, examples.tokens, examples.targets)


def split(examples, values):
    return [part.tolist() for part in np.split(values, examples.bounds[1:-1])]


def seen(data, seed=0):
    """Each example of the run, as (its text and label, its mask)."""
    for step in range(data.steps):
        examples = data.examples(step, seed)
        text = unmasked(examples)
        for number, (start, end) in enumerate(zip(examples.bounds, examples.bounds[1:], strict=False)):
            label = None if examples.labels is None else examples.labels[number]
            yield (text[start:end].tobytes(), label), examples.tokens[start:end].tobytes()


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair", "full-sentences", "doc-sentences"])
def test_every_format_has_the_same_tokens_in_a_step(name):
    data = data_for({"data.format": name})
    tokens = np.array([len(data.examples(step, 0).tokens) for step in range(160)])
    assert tokens.mean() == pytest.approx(1024, rel=0.005)
    assert np.abs(tokens - 1024).max() < 64 + 32


def test_static_and_dynamic_arms_differ_in_masks_alone():
    settings = {"train.epochs": 12, "data.max_tokens": 4000}
    arms = {
        copies: list(
            seen(
                data_for(
                    settings
                    | {"masking.mode": "static" if copies else "dynamic", "masking.copies": copies or 1}
                )
            )
        )
        for copies in (1, 3, None)
    }
    assert [text for text, _ in arms[1]] == [text for text, _ in arms[3]] == [text for text, _ in arms[None]]
    for copies, examples in arms.items():
        masks = collections.defaultdict(set)
        for text, mask in examples:
            masks[text].add(mask)
        assert np.median([len(each) for each in masks.values()]) == (copies or 12)


def test_an_epoch_shows_each_example_once():
    data = data_for({"train.epochs": 1})
    first_epoch = [text for text, _ in seen(data)][: len(data.long.indexes[0]) - 2]
    assert len(set(first_epoch)) == len(first_epoch) == len(data.long.indexes[0]) - 2


def test_the_nsp_loss_and_the_format_are_separate_switches():
    with_loss, without, unpaired = (
        data_for(settings).examples(3, 0)
        for settings in ({"nsp": True}, {}, {"data.format": "full-sentences"})
    )
    assert np.array_equal(with_loss.tokens, without.tokens)
    assert without.segments.any() and not unpaired.segments.any()


def test_a_step_needs_none_before_it():
    walked = data_for({})
    steps = [walked.examples(step, 5) for step in range(40)]
    assert np.array_equal(data_for({}).examples(37, 5).tokens, steps[37].tokens)
    assert not np.array_equal(walked.examples(37, 6).tokens[:500], steps[37].tokens[:500])
    assert len(walked.examples(10**9, 5).tokens) > 900


def test_static_copies_take_no_memory():
    corpus = random_corpus()
    data_for({}, corpus)  # builds the index

    def peak(copies):
        tracemalloc.start()
        data_for({"masking.mode": "static", "masking.copies": copies}, corpus).examples(0, 0)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(10) < 1.2 * peak(1)


def test_nsp_on_single_sentence_documents_is_refused():
    corpus = random_corpus(seed=9)
    corpus.train, corpus.identity = part_of([[8]] * 100, corpus.train.tokens[:800]), "single sentences"
    with pytest.raises(UserError, match="single sentence"):
        data_for({"nsp": True}, corpus)


@pytest.mark.parametrize("name", ["sentence-pair", "doc-sentences"])
def test_no_step_is_empty_at_batch_size_one(name):
    data = data_for({"data.format": name, "train.batch_size": 1})
    assert all(len(data.examples(step, 0)) for step in range(800))


def test_a_corpus_of_unknown_tokens_is_refused():
    corpus = random_corpus()
    corpus.token_counts[corpus.tokenizer.unk_id] = 2 * corpus.token_counts.sum()
    with pytest.raises(UserError, match="67% of the corpus's tokens are unknown"):
        data_for({}, corpus)


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair"])
def test_pairs_need_two_documents(name):
    corpus = random_corpus(count=1)
    with pytest.raises(UserError, match="only one document"):
        data_for({"data.format": name}, corpus)


def test_a_cut_index_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path))
    expected = data_for({}).examples(0, 0).tokens
    (path,) = tmp_path.glob("examples/*/index.bin")
    for size in (0, 77, 4000):
        path.write_bytes(path.read_bytes()[:size])
        assert np.array_equal(data_for({}).examples(0, 0).tokens, expected)


def test_next_token_targets_stay_inside_each_example():
    plain = data_for({"data.format": "full-sentences"})
    causal = override(plain.config, {"objective": "next-token", "model.causal": True})
    objective = objective_of(causal, plain.mixture.tokenizer)
    data, masked = PretrainingData(plain.mixture, plain.config, objective.targets), plain.examples(2, 0)
    examples, specials = data.examples(2, 0), data.mixture.tokenizer.special_ids
    assert np.array_equal(examples.tokens, unmasked(masked))
    for tokens, targets in zip(
        *(split(examples, x) for x in (examples.tokens, examples.targets)), strict=True
    ):
        assert targets == [*(NO_TARGET if token in specials else token for token in tokens[1:]), NO_TARGET]


def test_a_short_phase_comes_first_with_the_same_number_of_sequences():
    data = data_for({"data.short_length": 16, "data.short_share": 0.8, "train.steps": 160})
    steps = [data.examples(step, 0) for step in range(160)]
    assert (data.short_steps, data.total_tokens) == (128, 128 * 256 + 32 * 1024)
    assert {step.lengths.max() for step in steps[:128]} == {16}
    assert {step.lengths.max() for step in steps[128:]} == {64}
    assert sum(len(step.tokens) for step in steps) == pytest.approx(data.total_tokens, rel=0.01)
    assert data.epochs == pytest.approx(128 * 256 / data.short.num_tokens + 32 * 1024 / data.num_tokens)
    assert data_for({"data.short_length": 16, "train.epochs": 5}).epochs == pytest.approx(5, rel=0.02)


def test_each_phase_has_its_own_masks():
    corpus = random_corpus(seed=3)  # every example fits either length
    corpus.train, corpus.identity = part_of([[28]] * 100, corpus.train.tokens[:2800]), "short documents"
    settings = {"data.format": "doc-sentences", "masking.mode": "static", "masking.copies": 1}
    data = data_for(settings | {"data.short_length": 32, "data.short_share": 0.5, "train.steps": 32}, corpus)
    masks = collections.defaultdict(set)
    for text, mask in seen(data):
        masks[text].add(mask)
    assert {len(each) for each in masks.values()} == {2}


def own(tmp_path, body):
    (path := tmp_path / "own.py").write_text(
        f"import numpy as np\n\ndef choose(tokens, rng, tokenizer):\n    {body}\n"
    )
    return {"masking.function": f"{path}:choose"}


def test_a_users_function_chooses_among_the_ordinary_tokens(tmp_path):
    data = data_for(
        own(tmp_path, "return tokens < tokenizer.vocab_size") | {"masking.mask": 0.5, "masking.keep": 0.4}
    )
    examples, tokenizer = data.examples(0, 0), data.mixture.tokenizer
    chosen = examples.targets != NO_TARGET
    assert np.array_equal(chosen, ~np.isin(unmasked(examples), tokenizer.special_ids))
    assert (examples.tokens[chosen] == tokenizer.mask_id).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("mode", "distinct"), [("static", 2), ("dynamic", 4)])
def test_a_users_function_follows_the_mode(tmp_path, mode, distinct):
    settings = {"masking.mode": mode, "masking.copies": 2, "train.epochs": 4, "data.max_tokens": 4000}
    masks = collections.defaultdict(set)
    for text, mask in seen(data_for(own(tmp_path, "return rng.random(len(tokens)) < 0.5") | settings)):
        masks[text].add(mask)
    assert np.median([len(each) for each in masks.values()]) == distinct


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return tokens[999]", r"own\.py:4: IndexError"),
        ("return tokens[1:] > 0", r"own\.py:3: choose returned bool of shape"),
        ("return np.flatnonzero(tokens)", r"own\.py:3: choose returned int64"),
        ("pass", r"own\.py:3: choose returned object"),
        ("return tokens < 0", "chose no target"),
        ("return np.random.rand(len(tokens)) < 0.5", "randomness from its own rng"),
    ],
)
def test_a_faulty_function_is_refused_before_training(tmp_path, body, message):
    with pytest.raises(UserError, match=message):
        data_for(own(tmp_path, body))


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair", "full-sentences", "doc-sentences"])
@pytest.mark.parametrize("short", [None, 32])
def test_seen_examples_are_text_that_the_run_trained_on(name, short):
    settings = {"data.format": name, "data.max_tokens": 3000, "data.short_length": short}
    assert data_for(settings | {"train.epochs": 0.5}).seen_sample(64) is None
    data = data_for(settings | {"train.epochs": 3})
    trained = b"|".join(text for (text, _), _ in seen(data))
    examples = data.seen_sample(64).examples
    separator = np.int32(data.mixture.tokenizer.sep_id).tobytes()
    for tokens in split(examples, examples.tokens):
        assert np.int32(tokens[1:-1]).tobytes() in trained.replace(separator, b"")
