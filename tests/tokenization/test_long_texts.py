import random

import numpy as np
import pytest

from bert_jax.tokenization import Tokenizer, tokenizer, train_tokenizer

NEEDED = 40


@pytest.fixture
def seen(monkeypatch):
    """The length of each text that the library is given, with long texts beginning at 2,000 characters."""
    lengths, well_formed = [], tokenizer.well_formed
    monkeypatch.setattr(tokenizer, "_LONG_TEXT", 2000)
    monkeypatch.setattr(tokenizer, "well_formed", lambda text: lengths.append(len(text)) or well_formed(text))
    return lengths


def test_a_long_text_begins_with_the_same_tokens(trained, speeches, seen):
    rng = random.Random(0)
    parts = [speeches[0][:300], " " * 3000, "\u200b" * 3000, "日本", "ω" * 3000, " the ", "\n", ", . , ."]
    mixed = ["".join(rng.choices(parts, k=12)) for _ in range(20)]
    for text in [speeches[1], "," * 30_000, " " * 30_000 + "at last", *mixed]:
        whole, opening = (trained.encode([text], needed=needed).ids for needed in (None, NEEDED))
        assert np.array_equal(opening[: NEEDED + 1], whole[: NEEDED + 1])


@pytest.mark.parametrize("unit", ["We the people. ", ",", "a", " ", "日"])
def test_the_work_does_not_follow_the_length(trained, seen, unit):
    trained.encode([unit * 100_000], needed=NEEDED)
    assert max(seen) < 5000


def test_one_endless_word_stays_one_unknown_token(tmp_path, seen):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##a\nend\n")
    assert Tokenizer.load(tmp_path).encode(["a" * 50_000 + " end"], needed=NEEDED).ids.tolist() == [1, 7]
    assert max(seen) < 5000


def test_a_new_wordpiece_reads_words_of_any_length():
    rng = random.Random(0)
    genes = ["".join(rng.choices("acgt", k=rng.randint(150, 700))) for _ in range(10)]
    wordpiece = train_tokenizer(genes, "wordpiece", 100, lowercase=True)
    assert wordpiece.decode(wordpiece.encode([genes[0] * 5]).ids).replace(" ", "") == genes[0] * 5
