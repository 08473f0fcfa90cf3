import dataclasses
import itertools
import logging
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bert_jax.data import corpus_writer, gather, heldout, prepare
from bert_jax.data.prepare import CorpusRequest, corpus_identity, prepare_corpus
from bert_jax.errors import UserError
from bert_jax.tokenization import KINDS, Tokenizer, train_tokenizer

WORDS = ["river", "town", "walks", "over", "the", "old", "bridge", "slowly", "and", "café"]


def make_documents(count, sentences=6, seed=0):
    rng = random.Random(seed)
    return [
        [f"Part {number} {' '.join(rng.choices(WORDS, k=rng.randint(2, 9)))}." for _ in range(sentences)]
        for number in range(count)
    ]


def request_for(path, documents, tokenizer="bpe", **options):
    path.write_text("\n\n".join("\n".join(document) for document in documents), encoding="utf-8")
    return CorpusRequest((str(path),), tokenizer, **{"vocab_size": 300, "lowercase": False} | options)


def texts(corpus, part):
    """The part's documents as lists of sentences."""
    found = []
    for start, end in itertools.pairwise(part.sentence_starts):
        if start in part.document_starts:
            found.append([])
        found[-1].append(corpus.tokenizer.decode(part.tokens[start:end]).strip())
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_every_sentence_lands_on_one_side(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(corpus_writer, "BLOCK", 100)
    documents = make_documents(40)
    corpus = prepare_corpus(request_for(tmp_path / "a.txt", documents, kind, heldout_fraction=0.2))
    held = texts(corpus, corpus.heldout)
    assert 7 <= len(held) <= 10
    assert held == [document for document in documents if document in held]
    assert texts(corpus, corpus.train) == [document for document in documents if document not in held]
    assert np.array_equal(
        corpus.token_counts, np.bincount(corpus.train.tokens, minlength=len(corpus.token_counts))
    )


def test_the_split_ignores_tokenizer_and_order_and_keeps_copies_together(tmp_path):
    documents = make_documents(30) * 2
    one = prepare_corpus(request_for(tmp_path / "a.txt", documents))
    other = prepare_corpus(request_for(tmp_path / "b.txt", documents[::-1], "wordpiece"))
    held = texts(one, one.heldout)
    assert len(held) == 4
    assert held == texts(other, other.heldout)[::-1]
    assert not any(document in held for document in texts(one, one.train))


def test_the_tokenizer_sees_an_even_sample_of_the_training_text_only(tmp_path, monkeypatch):
    seen = []

    def spy(sample, *settings):
        seen.extend(sample)
        return train_tokenizer(seen, *settings)

    monkeypatch.setattr(prepare, "train_tokenizer", spy)
    monkeypatch.setattr(prepare, "SAMPLE_BYTES", 4000)
    corpus = prepare_corpus(request_for(tmp_path / "a.txt", make_documents(100), heldout_fraction=0.3))
    assert 3800 < len("".join(seen)) < 4200
    sampled = {int(sentence.split()[1]) for sentence in seen}
    assert sampled == {int(document[0].split()[1]) for document in texts(corpus, corpus.train)}


def test_the_heldout_part_is_capped_and_spares_a_dominant_document(tmp_path, monkeypatch):
    monkeypatch.setattr(heldout, "MOST_BYTES", 1000)
    documents = make_documents(50) + make_documents(20, sentences=50, seed=1)
    corpus = prepare_corpus(request_for(tmp_path / "a.txt", documents, heldout_fraction=0.5))
    held = texts(corpus, corpus.heldout)
    assert all(len(document) == 6 for document in held)
    assert 900 < sum(len(sentence) for document in held for sentence in document) < 1300


@pytest.mark.parametrize("count", [1, 2, 3])
def test_few_documents_give_up_their_endings(tmp_path, caplog, count):
    documents = make_documents(count)
    corpus = prepare_corpus(request_for(tmp_path / "a.txt", documents))
    assert texts(corpus, corpus.train) == [document[:4] for document in documents]
    assert texts(corpus, corpus.heldout) == [document[4:] for document in documents]
    assert "final sentences" in caplog.text


@pytest.mark.parametrize(
    ("count", "sentences", "expected"),
    [(1, 2, (1, 1)), (2, 2, (2, 2)), (2, 1, (1, 1)), (3, 1, (2, 1)), (4, 1, (2, 2))],
)
def test_the_smallest_corpora(tmp_path, count, sentences, expected):
    for number, document in enumerate(make_documents(count, sentences)):
        request = request_for(tmp_path / f"{number}.txt", [document])
    corpus = prepare_corpus(dataclasses.replace(request, paths=(str(tmp_path),)))
    assert (corpus.train.num_documents, corpus.heldout.num_documents) == expected


def test_byte_level_sentences_are_tokenized_as_running_text(tmp_path):
    documents = [[*document, "Literal </s> and <mask> stay."] for document in make_documents(10)]
    trained = train_tokenizer(itertools.chain(*documents), "bpe", 300, lowercase=False)
    trained.backend.model.save(str(tmp_path))
    roberta = Tokenizer.load(tmp_path)  # adds no space before a text
    corpus = prepare_corpus(request_for(tmp_path / "a.txt", documents, roberta))
    running = [" ".join(document) for document in texts(corpus, corpus.train)]
    assert np.array_equal(corpus.train.tokens, roberta.encode(running, parse_special=False).ids)
    assert not corpus.token_counts[roberta.special_ids].any()


def test_workers_give_the_same_corpus_and_the_same_refusals(tmp_path, monkeypatch):
    (raw := tmp_path / "raw").mkdir()
    for seed in range(5):
        request = request_for(raw / f"{seed}.txt", make_documents(4, seed=seed))
    request = dataclasses.replace(request, paths=(str(raw),))
    serial = prepare_corpus(request, tmp_path / "serial")
    monkeypatch.setattr(gather, "BATCH_BYTES", 1500)
    monkeypatch.setattr(gather, "PARALLEL_BATCHES", 2)
    monkeypatch.setattr(corpus_writer, "BLOCK", 300)
    monkeypatch.setattr(corpus_writer, "PARALLEL_BLOCKS", 8)
    parallel = prepare_corpus(request, tmp_path / "parallel")
    for file in serial.folder.iterdir():
        assert file.read_bytes() == (parallel.folder / file.name).read_bytes()
    (raw / "3.txt").write_bytes(b"caf\xe9 au lait")
    with pytest.raises(UserError, match=r"3\.txt is not utf-8"):
        prepare_corpus(request, tmp_path / "failed")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parallel", "raw", "serial"]


def test_identity_follows_content_and_settings_but_not_paths(tmp_path):
    request = request_for(tmp_path / "a.txt", make_documents(5))
    assert corpus_identity(request_for(tmp_path / "moved.txt", make_documents(5))) == corpus_identity(request)
    changes = {"tokenizer": "wordpiece", "vocab_size": 301, "lowercase": True, "heldout_fraction": 0.1}
    changes |= {"encoding": "cp1252", "text_column": "body", "paths": ("wikitext-2",)}
    others = [dataclasses.replace(request, **{key: value}) for key, value in changes.items()]
    others.append(request_for(tmp_path / "b.txt", make_documents(5, seed=1)))
    assert len({corpus_identity(each) for each in [request, *others]}) == len(others) + 1


def test_a_corpus_is_built_once_and_can_be_named_in_place_of_text(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    request = request_for(tmp_path / "a.txt", make_documents(5, seed=7))
    with ThreadPoolExecutor(2) as pool:
        corpus, same = pool.map(prepare_corpus, [request, request])
    assert caplog.text.count("as a sentence per line, a blank line between documents") == 1
    assert corpus.summary() in caplog.text
    assert corpus.identity == same.identity == corpus_identity(request)

    copy = shutil.copytree(corpus.folder, tmp_path / "copy")
    prepared = CorpusRequest((str(copy),), corpus.tokenizer)
    assert (prepare_corpus(prepared).folder, corpus_identity(prepared)) == (copy, corpus.identity)
    with pytest.raises(UserError, match="another tokenizer"):
        prepare_corpus(CorpusRequest((str(copy),), train_tokenizer(["a"], "bpe", 300, True)))
    with pytest.raises(UserError, match="the only path"):
        prepare_corpus(CorpusRequest((str(copy), *request.paths), "bpe"))


def test_out_may_lie_among_the_inputs_and_is_never_overwritten(tmp_path):
    request = dataclasses.replace(request_for(tmp_path / "a.txt", make_documents(5)), paths=(str(tmp_path),))
    (tmp_path / "README.md").write_text("About these texts.")
    (abandoned := tmp_path / ".preparing-out" / "other text").mkdir(parents=True)
    corpus = prepare_corpus(request, tmp_path / "out")
    assert corpus.summary().startswith("5 documents")
    assert not abandoned.parent.exists()
    assert prepare_corpus(request, tmp_path / "out").identity == corpus.identity
    with pytest.raises(UserError, match="other text or settings"):
        prepare_corpus(dataclasses.replace(request, vocab_size=400), tmp_path / "out")
    for occupied in tmp_path, tmp_path / "a.txt":
        with pytest.raises(UserError, match="in use"):
            prepare_corpus(request, occupied)


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.txt", " \n\n", {}, "corpus is empty"),
        ("a.txt", "Only this.", {}, "single sentence"),
        ("a.HTML", "Good film. Bad film.", {}, r"is a \.html file"),
        ("a.txt", "One. Two.", {"heldout_fraction": 2}, "from 0 to 0.5"),
    ],
)
def test_refusals_leave_nothing_behind(tmp_path, name, text, options, message):
    with pytest.raises(UserError, match=message):
        prepare_corpus(request_for(tmp_path / name, [[text]], **options), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["train.tokens.bin", "corpus.json", "token_counts.bin", "tokenizer.json"])
def test_a_damaged_corpus_in_the_cache_is_built_again(tmp_path, name):
    request = request_for(tmp_path / "a.txt", make_documents(5, seed=11))
    content = (path := prepare_corpus(request).folder / name).read_bytes()
    path.write_bytes(bytes(len(content)))
    prepare_corpus(request)
    assert path.read_bytes() == content
