import json
import shutil

import numpy as np
import pytest

from bert_jax.data.examples import NO_TARGET
from bert_jax.data.labelled import Columns
from bert_jax.data.mixture import prepare_mixture
from bert_jax.data.prepare import CorpusRequest, prepare_corpus
from bert_jax.data.pretraining import PretrainingData
from bert_jax.errors import UserError
from bert_jax.runs.pretrain_plan import plan_pretraining

SETTINGS = {"data.max_length": 32, "train.batch_size": 16, "train.steps": 64}


def write(path, word, documents):
    """Apart from numbers and full stops, a text has only its own word."""
    texts = (
        " ".join(f"{word.title()} {n} {word}{f' {word}' * (n % 5)}." for _ in range(8))
        for n in range(documents)
    )
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    return [write(folder / "z.jsonl", "cat", 20), write(folder / "a.jsonl", "dog", 300)]


def planned(corpora, weights=None, **settings):
    return plan_pretraining(corpora, "bert-tiny", [SETTINGS, {"data.weights": weights}, settings], Columns())


def data_of(plan):
    return PretrainingData(prepare_mixture(plan.corpus), plan.config)


def cat_shares(data):
    """Of each step's tokens. No example may hold both words."""
    cat, dog = data.mixture.tokenizer.encode(["cat", "dog"]).ids
    shares = []
    for step in range(data.steps):
        examples = data.examples(step, 0)
        text = np.where(examples.targets == NO_TARGET, examples.tokens, examples.targets)
        cats, dogs = (np.bincount(examples.owners, text == word) > 0 for word in (cat, dog))
        assert not (cats & dogs).any()
        shares.append(examples.lengths[cats].sum() / len(text))
    return np.array(shares)


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair", "full-sentences", "doc-sentences"])
def test_weights_are_shares_of_every_steps_tokens(texts, name):
    data = data_of(planned(texts, "3,1", **{"data.format": name, "nsp": name.endswith("pair")}))
    shares = cat_shares(data)
    assert shares.mean() == pytest.approx(0.75, abs=0.01) and np.abs(shares - 0.75).max() < 0.15
    sizes = np.array([index.num_tokens for index in data.long.indexes])
    assert data.member_epochs == pytest.approx(np.array([0.75, 0.25]) * 64 * 512 / sizes)
    assert data.member_epochs[0] > 10 and data.member_epochs[1] < 1
    assert data.mixture.tokenizer.encode(["dog"]).ids[0] not in data.seen_sample(32).examples.tokens


def test_a_step_or_a_share_of_it_needs_nothing_else(texts):
    plan = planned(texts, "1,1")
    whole, drawn = data_of(plan).examples(37, 2), data_of(plan).draw(37, 2)
    assert np.array_equal(drawn.lengths, whole.lengths)
    for some in np.array([9, 2, 3, 0]), np.array([5]), np.array([], int):
        for name in "tokens", "targets", "labels", "segments", "bounds":
            assert np.array_equal(getattr(drawn.take(some), name), getattr(whole.take(some), name))


def test_no_step_is_empty_at_batch_size_one(texts):
    data = data_of(planned(texts, "1,2.3", **{"train.batch_size": 1}))
    assert all(len(data.draw(step, 0).lengths) for step in range(800))


def test_weights_change_the_run_but_not_its_corpus_or_control(texts):
    plans = [planned(texts), planned(texts, "3,1"), planned(texts, "1,3"), planned(texts[::-1], "3,1")]
    assert len({plan.identity for plan in plans}) == 4
    assert len({plan.as_control().identity for plan in plans}) == 1
    assert len({prepare_mixture(plan.corpus).corpora[0].folder for plan in plans}) == 1


def test_globs_whose_files_alternate_are_kept_apart(tmp_path):
    for number, word in enumerate(["cat", "dog"] * 2):
        write(tmp_path / f"{number}-{word}.jsonl", word, 20 + number)
    data = data_of(planned([tmp_path / "*cat*", tmp_path / "*dog*"], "1,4"))
    assert cat_shares(data).mean() == pytest.approx(0.2, abs=0.01)


def test_prepared_corpora_mix_by_size_or_weight_and_lend_their_tokenizer(texts, tmp_path):
    tokenizer = prepare_mixture(planned(texts).corpus).tokenizer
    cats, dogs = (
        prepare_corpus(CorpusRequest((str(text),), tokenizer), tmp_path / text.stem) for text in texts
    )
    by_size = cats.train.num_tokens / (cats.train.num_tokens + dogs.train.num_tokens)
    assert cat_shares(data_of(planned([cats.folder, dogs.folder]))).mean() == pytest.approx(by_size, abs=0.01)
    plan = planned([texts[0], dogs.folder], "2,3")
    assert cat_shares(data := data_of(plan)).mean() == pytest.approx(0.4, abs=0.01)
    assert data.mixture.identity == plan.inputs["corpus"]

    other = prepare_corpus(CorpusRequest((str(texts[0]),), "wordpiece"), tmp_path / "other")
    with pytest.raises(UserError, match=r"other was prepared with another tokenizer than .*--tokenizer"):
        planned([dogs.folder, other.folder])
    with pytest.raises(UserError, match="named twice"):
        planned([dogs.folder, shutil.copytree(dogs.folder, tmp_path / "copy")])


def test_refusals(texts, tmp_path):
    with pytest.raises(UserError, match="one weight for each --corpus: 2, not 3"):
        planned(texts, "1,2,3")
    with pytest.raises(UserError, match="so it has two weights"):
        planned([texts[0].parent, texts[0]], "1,2")
    (tmp_path / "empty.txt").touch()
    with pytest.raises(UserError, match=r"empty\.txt has no text to train on"):
        data_of(planned([texts[0], tmp_path / "empty.txt"], "1,2"))
