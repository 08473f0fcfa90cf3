import json

import numpy as np
import pytest

from bert_jax.data import corpus_writer
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.corpus_writer import write_corpus
from bert_jax.data.spool import Spool
from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer


def write(folder, filler=0):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(filler)), "a", "b"]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    # "\a" has no tokens: here it opens a document, is a whole one, and ends a block and the part.
    train = "\a\n a b\n \a\n b\n\a\na a a\n\a\n"
    (folder / "spool").write_text(train + "b b\n")
    spool = Spool(folder / "spool", np.array([15, 15, len(train) + 4]))
    write_corpus(folder, "id", Tokenizer.load(folder), spool, [(0, len(train))], [(len(train), spool.size)])
    return Corpus.open(folder)


@pytest.mark.parametrize(("filler", "dtype"), [(0, np.uint16), (65_530, np.uint32)])
def test_arrays_worked_out_by_hand(tmp_path, monkeypatch, filler, dtype):
    monkeypatch.setattr(corpus_writer, "BLOCK", 9)
    corpus = write(tmp_path, filler)
    a, b = filler + 5, filler + 6
    assert isinstance(corpus.train.tokens, np.memmap)
    assert corpus.train.tokens.dtype == dtype
    assert corpus.train.tokens.tolist() == [a, b, b, a, a, a]
    assert corpus.train.sentence_starts.tolist() == [0, 2, 3, 6]
    assert corpus.train.document_starts.tolist() == [0, 3, 6]
    assert corpus.source_starts(3).tolist() == [0, 3, 3, 6]
    assert corpus.token_counts[[a, b]].tolist() == [4, 2]
    assert corpus.tokenizer.decode(corpus.heldout.tokens) == "b b"
    assert corpus.summary() == "3 documents, 4 sentences, 8 tokens; held out: 1 document, 25.0% of the tokens"


def test_a_users_corpus_json_is_not_a_corpus(tmp_path):
    (tmp_path / "corpus.json").write_text('{"text": "Hello."}')
    assert not is_corpus(tmp_path)
    with pytest.raises(UserError, match="not a prepared corpus"):
        Corpus.open(tmp_path)


def test_a_cut_file_or_a_newer_format_is_refused(tmp_path):
    write(tmp_path)
    (tmp_path / "train.tokens.bin").write_bytes(b"\0\0")
    with pytest.raises(UserError, match="cut short"):
        Corpus.open(tmp_path)
    (tmp_path / "corpus.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        Corpus.open(tmp_path)


def test_a_change_to_any_file_is_found(tmp_path):
    write(tmp_path)
    paths = [*tmp_path.glob("*.bin"), *tmp_path.glob("tokenizer*.json")]
    assert len(paths) == 11
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(UserError, match=f"{path.name} is missing or has changed"):
            Corpus.open(tmp_path)
        path.write_bytes(content)
    (tmp_path / "notes.txt").write_text("A user's own.")
    assert Corpus.open(tmp_path).train.num_tokens == 6
