"""Corpora that are not English prose, and corpora with near-copies."""

import itertools
import json
import random

import numpy as np
import pytest

from bert_jax.data import heldout, near_copies, spool
from bert_jax.data.prepare import CorpusRequest, corpus_identity, prepare_corpus
from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer

LATIN, KANA, LAO = "abcdefghijklmnoprstuvé", "あいうえおかきくけこさしすせそ", "ກຂຄງຈຊຍດຕຖທນບປຜຝພ"


def records(path, texts, tokenizer="bpe", **options):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return CorpusRequest((str(path),), tokenizer, **{"vocab_size": 300, "lowercase": False} | options)


def document_ids(part):
    return [part.tokens[start:end].tolist() for start, end in itertools.pairwise(part.document_starts)]


def documents(corpus, part):
    return [corpus.tokenizer.decode(ids) for ids in document_ids(part)]


def prose(rng, words, letters=LATIN, space=" "):
    return space.join("".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(words))


def program(number):
    return f"class A{number}:\n\tdef run(self):  # Go. Then stop.\r\n\n        return  {number}\u00a0\n"


@pytest.mark.parametrize("published", [False, True])
def test_byte_level_bpe_sees_a_record_as_fine_tuning_does(tmp_path, published):
    texts = [
        *map(program, range(9)),
        "  Indented. 晴れです。雨です。Two.  Spaces \n \n Here.\n",
        "Plain. Text.",
    ]
    corpus = prepare_corpus(records(tmp_path / "a.jsonl", texts, heldout_fraction=None))
    if published:  # like RoBERTa's, it adds no space before a text
        corpus.tokenizer.backend.model.save(str(tmp_path))
        corpus = prepare_corpus(
            records(tmp_path / "a.jsonl", texts, Tokenizer.load(tmp_path), heldout_fraction=None)
        )
    assert document_ids(corpus.train) == [corpus.tokenizer.encode([text]).ids.tolist() for text in texts]
    assert corpus.train.num_sentences > 3 * len(texts)
    assert corpus.tokenizer.backend.token_to_id("Ġ" * 4) is not None


def test_an_indented_text_file_keeps_its_lines(tmp_path):
    code = "int f(int x) {\n    if (x)\n        return 1;\n\n    return 0;\n}"
    (tmp_path / "a.c").write_text(code)
    corpus = prepare_corpus(
        CorpusRequest((str(tmp_path),), "bpe", 300, heldout_fraction=None, layout="files")
    )
    assert documents(corpus, corpus.train) == [code]


def test_kept_whitespace_does_not_move_the_split(tmp_path):
    rng = random.Random(0)
    texts = [
        f"n{number} {prose(rng, 9)}\n{' ' * rng.randint(0, 400)}{prose(rng, 9)}" for number in range(100)
    ]
    held = []
    for kind in "bpe", "wordpiece":
        corpus = prepare_corpus(records(tmp_path / "a.jsonl", texts, kind, heldout_fraction=0.2))
        held.append([text.split()[0] for text in documents(corpus, corpus.heldout)])
    assert held[0] == held[1]


def test_lines_without_spaces_are_not_taken_for_wrapped_text(tmp_path):
    rng = random.Random(0)
    blocks = [
        "\n".join("".join(rng.choices(LAO, k=rng.randint(45, 70))) for _ in range(5)) for _ in range(12)
    ]
    (tmp_path / "a.txt").write_text("ຄ.ສ. 2020 " + "\n\n".join(blocks), encoding="utf-8")
    assert (
        prepare_corpus(CorpusRequest((str(tmp_path),), "wordpiece", 200)).summary().startswith("12 documents")
    )


def test_a_named_layout_overrules_the_guess(tmp_path):
    (tmp_path / "a.txt").write_text("It rains. We wait\nfor the bus.\n\nIt comes.\nWe ride.\n")
    expected = {
        "sentences": (2, 4),
        "paragraphs": (2, 5),
        "wrapped": (1, 4),
        "lines": (4, 5),
        "files": (1, 5),
    }
    identities = set()
    for layout, counts in expected.items():
        request = CorpusRequest((str(tmp_path),), "wordpiece", 99, heldout_fraction=None, layout=layout)
        train = prepare_corpus(request).train
        assert (train.num_documents, train.num_sentences) == counts
        identities.add(corpus_identity(request))
    assert len(identities) == len(expected)


def test_text_that_a_tokenizer_cannot_read_is_refused_with_the_cause(tmp_path, caplog):
    rng = random.Random(0)
    genes = ["".join(rng.choices("acgt", k=300)) for _ in range(8)]
    corpus = prepare_corpus(records(tmp_path / "a.jsonl", genes, "wordpiece"))
    assert not corpus.token_counts[corpus.tokenizer.unk_id] and "unknown" not in caplog.text
    corpus.tokenizer.backend.model.save(str(tmp_path))
    bert = Tokenizer.load(tmp_path)
    with pytest.raises(UserError, match=r"100% of the text is unknown.*no word of over 100 characters"):
        prepare_corpus(records(tmp_path / "a.jsonl", genes, bert))
    with pytest.raises(UserError, match="lacks these characters"):
        prepare_corpus(records(tmp_path / "a.jsonl", [prose(rng, 9, LAO) for _ in range(8)], bert))


def variants(text, number):
    """Each begins with the number of its family."""
    middle = len(text) // 2
    edited = [
        text,
        text.upper(),
        f"Page 7. {text}",
        f"{text} (Reuters)",
        f"{text[:middle]}; new {text[middle:]}",
    ]
    return [f"{number} {each}" for each in edited]


def sides(corpus):
    return [
        {int(text.split()[0]) for text in documents(corpus, part)} for part in (corpus.train, corpus.heldout)
    ]


@pytest.mark.parametrize(("letters", "space"), [(LATIN, " "), (KANA, "")])
@pytest.mark.parametrize("few_in_memory", [False, True])
def test_near_copies_fall_on_one_side(tmp_path, monkeypatch, letters, space, few_in_memory):
    monkeypatch.setattr(spool, "_INDEXED_BYTES", 5000)
    if few_in_memory:
        monkeypatch.setattr(heldout, "_CANDIDATES", 40)
        monkeypatch.setattr(near_copies, "_MOST_MEMBERS", 100)
    rng = random.Random(0)
    texts = [each for number in range(60) for each in variants(prose(rng, 50, letters, space), number)]
    rng.shuffle(texts)
    train, held = sides(prepare_corpus(records(tmp_path / "a.jsonl", texts, heldout_fraction=0.1)))
    assert not train & held
    assert 6 <= len(held) <= 7


def test_a_chain_of_revisions_stays_together_and_a_flood_of_copies_stays_in_training(tmp_path, caplog):
    rng, texts = random.Random(0), []
    for number in range(30):
        words = prose(rng, 200).split()
        # The last revision shares nothing with the first.
        texts += [f"{number} {' '.join(words[start : start + 100])}" for start in range(0, 101, 10)]
    notice = prose(rng, 100)
    texts += [f"99 Page {page}. {notice}" for page in range(300)]
    train, held = sides(prepare_corpus(records(tmp_path / "a.jsonl", texts, heldout_fraction=0.1)))
    assert held and not train & held and 99 in train and not caplog.text


def test_unrelated_documents_are_not_grouped(tmp_path):
    rng = random.Random(0)
    header = prose(rng, 10)
    with (path := tmp_path / "spool").open("wb") as file:
        passages = [[f"{header} {prose(rng, rng.randint(20, 80))}", None] for _ in range(200)]
        spool.write_sentences(file, itertools.chain(*passages, ["Yes.", None, "No.", None, "…"]), False)
    text = spool.Spool(path, np.array([path.stat().st_size]))
    members, sizes = near_copies.families(text, np.concatenate(list(text.documents())))
    assert len(members) == 203 and sizes.sum() == text.size


def test_with_few_families_every_copy_gives_up_its_ending(tmp_path):
    rng = random.Random(0)
    stories = [[f"Then {prose(rng, 9)}." for _ in range(9)] for _ in range(3)]
    texts = [f"Page {page}. {' '.join(story)}" for story in stories for page in range(10)]
    corpus = prepare_corpus(records(tmp_path / "a.jsonl", texts))
    trained_on, held = " ".join(documents(corpus, corpus.train)), documents(corpus, corpus.heldout)
    assert len(held) == 30 and not any(ending in trained_on for ending in held)
