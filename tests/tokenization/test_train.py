import json
import os
import subprocess
import sys
import unicodedata
from collections import Counter

import pytest

from bert_jax.errors import UserError
from bert_jax.tokenization import KINDS, train_tokenizer
from bert_jax.tokenization.train import fit_sentencepiece


def test_special_tokens_come_first(trained):
    expected = (
        "[PAD] [UNK] [CLS] [SEP] [MASK]" if trained.kind == "wordpiece" else "<s> <pad> </s> <unk> <mask>"
    )
    assert [trained.token(index) for index in range(5)] == expected.split()
    assert trained.special_ids.tolist() == [0, 1, 2, 3, 4]
    assert trained.vocab_size == 600


def test_another_process_on_one_thread_trains_the_same(trained, speeches):
    script = (
        "import json, sys; from bert_jax.tokenization import train_tokenizer; "
        f"print(train_tokenizer(json.load(sys.stdin), {trained.kind!r}, 600, True).digest)"
    )
    environment = os.environ | {"RAYON_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    texts = json.dumps(speeches[::-1])
    digest = subprocess.check_output([sys.executable, "-c", script], input=texts, text=True, env=environment)
    assert digest.strip() == trained.digest


def test_the_first_word_is_like_any_other(trained):
    first, second = trained.encode(["Congress congress"]).ids.reshape(2, -1)
    assert first.tolist() == second.tolist()


def test_the_converted_model_splits_as_sentencepiece_does(speeches):
    words = " ".join(speeches[:2]).split()
    reference = fit_sentencepiece(Counter(f"▁{word}" for word in words), 900)
    tokenizer = train_tokenizer(words, "sentencepiece", 900, lowercase=False)
    assert tokenizer.encode([" ".join(words)]).ids.tolist() == reference.encode(" ".join(words))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tiny_corpus_gives_a_smaller_cased_vocabulary(kind):
    tokenizer = train_tokenizer(["Ab ab"], kind, 30522, lowercase=False)
    assert tokenizer.vocab_size < 300
    assert tokenizer.decode(tokenizer.encode(["ab Ab"]).ids) == "ab Ab"


@pytest.mark.parametrize("size", [16, 40])
@pytest.mark.parametrize("kind", ["wordpiece", "sentencepiece"])
def test_a_small_size_drops_the_rare_characters(speeches, kind, size):
    tokenizer = train_tokenizer(speeches, kind, size, lowercase=True)
    assert tokenizer.vocab_size <= size
    assert tokenizer.unk_id not in tokenizer.encode(["tee"]).ids
    assert tokenizer.unk_id in tokenizer.encode(["日"]).ids


@pytest.mark.parametrize(
    ("texts", "kind", "size", "message"),
    [
        (["a"], "bpe", 260, "from 261"),
        (["a"], "wordpeice", 99, "'wordpiece'"),
        ([" "], "bpe", 999, "no text"),
    ],
)
def test_refusals(texts, kind, size, message):
    with pytest.raises(UserError, match=message):
        train_tokenizer(texts, kind, size, lowercase=True)


@pytest.mark.parametrize("kind", KINDS)
def test_marks_that_tell_words_apart_are_kept(kind):
    words = ["schön", "schon", "bà", "bá", "bạ", "दिल", "दाल", "दुल", "ไม่", "ไม้", "かき", "かぎ", "мой", "мои"]
    tokenizer = train_tokenizer(words, kind, 400, lowercase=True)
    ids = [tokenizer.encode([word]).ids.tolist() for word in words]
    assert [tokenizer.decode(each) for each in ids] == words
    assert [tokenizer.encode([unicodedata.normalize("NFD", word)]).ids.tolist() for word in words] == ids
