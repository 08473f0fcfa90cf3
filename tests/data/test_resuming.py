"""Preparation that is cut off, or whose input changes."""

import dataclasses
import errno
import itertools
import os
import random

import pytest

from bert_jax import cache
from bert_jax.data import corpus_writer, disk, gather, prepare
from bert_jax.data.prepare import corpus_identity, prepare_corpus
from bert_jax.errors import UserError
from tests.data.test_prepare import make_documents, request_for


@pytest.fixture
def raw(tmp_path):
    """Small files around one that is large enough to be shared out."""
    (tmp_path / "raw").mkdir()
    for seed, count in enumerate([2, 2, 2, 20, 2, 2]):
        request = request_for(tmp_path / "raw" / f"{seed}.txt", make_documents(count, seed=seed))
    return dataclasses.replace(request, paths=(str(tmp_path / "raw"),))


def contents(corpus):
    return {path.name: path.read_bytes() for path in corpus.folder.iterdir()}


def in_small_steps(monkeypatch, failure, allowed):
    """Returns the commits made. Each attempt fails in the middle of one, after `allowed()` that succeed."""
    for module, name, value in [
        (gather, "BATCH_BYTES", 500),
        (gather, "PARALLEL_BATCHES", 1000),
        (corpus_writer, "BLOCK", 700),
    ]:
        monkeypatch.setattr(module, name, value)
    commit, made, left = disk.Journal.commit, [], [allowed()]

    def torn(addition):
        yield b"".join(addition)[:-3]
        raise failure

    def failing(journal, additions, state):
        if not left[0]:
            left[0] = allowed()
            commit(journal, [*additions[:-1], torn(additions[-1])], state)
        commit(journal, additions, state)
        left[0] -= 1
        made.append(state)

    monkeypatch.setattr(disk.Journal, "commit", failing)
    return made


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), UserError)],
)
def test_each_attempt_carries_on_and_the_bytes_are_the_same(raw, tmp_path, monkeypatch, failure, seen):
    expected, rng, trained = contents(prepare_corpus(raw, tmp_path / "whole")), random.Random(0), []
    made = in_small_steps(monkeypatch, failure, lambda: rng.randint(1, 3))
    train = prepare.train_tokenizer
    monkeypatch.setattr(prepare, "train_tokenizer", lambda *given: trained.append(1) or train(*given))
    for attempts in itertools.count(1):  # noqa: B007
        try:
            corpus = prepare_corpus(raw, tmp_path / "out")
            break
        except seen as error:
            assert seen is KeyboardInterrupt or "is full" in str(error)
            assert len(made) < 100 and not (tmp_path / "out").exists()
    assert attempts > 8 and len(trained) == 1
    assert contents(corpus) == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "raw", "whole"]


def edit_in_secret(path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"river", b"liver"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_work_on_text_that_has_changed_since_is_not_reused(raw, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        in_small_steps(patch, KeyboardInterrupt(), lambda: 5)
        prepare_corpus(raw, tmp_path / "out")
    edit_in_secret(tmp_path / "raw/0.txt")
    assert contents(prepare_corpus(raw, tmp_path / "out")) == contents(prepare_corpus(raw, tmp_path / "new"))


@pytest.mark.parametrize("change", [edit_in_secret, lambda path: path.with_name("7.txt").write_text("More.")])
def test_a_change_during_preparation_is_refused(raw, tmp_path, monkeypatch, change):
    def gather_and_change(*given):
        spool = gather.gather(*given)
        change(tmp_path / "raw/0.txt")
        return spool

    monkeypatch.setattr(prepare, "gather", gather_and_change)
    with pytest.raises(UserError, match="changed while it was being read"):
        prepare_corpus(raw, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]


def test_remembered_hashes_spare_the_reading_and_miss_no_change(raw, tmp_path, monkeypatch):
    identities, read, checksum = [corpus_identity(raw)], [], cache.checksum
    monkeypatch.setattr(cache, "_REMEMBER_BYTES", 0)
    monkeypatch.setattr(cache, "checksum", lambda path: read.append(path.name) or checksum(path))
    assert corpus_identity(raw) == corpus_identity(raw) == identities[0]
    assert len(read) == 12  # too fresh to trust their timestamps
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 0)
    corpus_identity(raw)
    read.clear()
    assert corpus_identity(raw) == identities[0] and not read
    for change in edit_in_secret, lambda path: path.with_name("7.txt").write_text("More."), os.unlink:
        change(tmp_path / "raw/0.txt")
        identities.append(corpus_identity(raw))
    assert len(set(identities)) == 4 and read == ["0.txt", "7.txt"]


def test_abandoned_work_in_the_cache_does_not_pile_up(raw, tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path / "cache"))
    in_small_steps(monkeypatch, KeyboardInterrupt(), lambda: 1)
    corpora = cache.cache_dir("corpora")
    with disk.workspace(corpora / "busy", "key") as busy:
        for size in range(300, 308):
            with pytest.raises(KeyboardInterrupt):
                prepare_corpus(dataclasses.replace(raw, vocab_size=size))
        assert busy.exists()
    assert len(list(corpora.iterdir())) == 4
