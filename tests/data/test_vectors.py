import numpy as np
import pytest

from bert_jax.data import vectors
from bert_jax.data.labelled.passages import Passages
from bert_jax.errors import UserError


@pytest.mark.parametrize("count", [1, 7, 100])
def test_search_in_blocks_is_exact_and_ties_go_to_the_earlier_row(monkeypatch, count):
    monkeypatch.setattr(vectors, "_PASSAGES_AT_ONCE", 5)
    queries, stored = (np.random.default_rng(n).integers(-2, 3, (n, 3)).astype(np.float32) for n in (9, 43))
    rows, scores = vectors.nearest(queries, stored, count)
    assert np.array_equal(rows, np.argsort(-queries @ stored.T, axis=1, kind="stable")[:, :count])
    assert np.array_equal(scores, np.take_along_axis(queries @ stored.T, rows, 1))


@pytest.mark.parametrize("rows", [0, 12_345])
def test_streamed_vectors_load(tmp_path, rows):
    whole = np.random.default_rng(0).random((rows, 3), np.float32)
    assert vectors.write_vectors(tmp_path / "a.npy", np.array_split(whole, 4), 3) == rows
    assert np.array_equal(np.load(tmp_path / "a.npy"), whole)


def failing(*_):
    yield np.ones((1, 2))
    raise UserError("a bad line")


def test_a_failure_keeps_the_old_file(tmp_path):
    (tmp_path / "a.npy").write_text("old")
    with pytest.raises(UserError):
        vectors.write_vectors(tmp_path / "a.npy", failing(), 2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failure_caches_nothing_and_damage_is_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path))
    corpus = Passages(["é\n", "b"])
    with pytest.raises(UserError, match="a bad line"):
        vectors.cached_index(corpus, failing, 2, [])
    index = vectors.cached_index(corpus, lambda *_: [np.eye(2)], 2, [])
    assert list(index.search(np.float32([[2, 3]]), 5)) == [[("2", "b", 3), ("1", "é\n", 2)]]
    for path in list(tmp_path.glob("vectors/*/*")):
        for damaged in (b"", path.read_bytes()[:-4] + b"\1\0\0\0"):
            path.write_bytes(damaged)
            index = vectors.cached_index(corpus, lambda *_: [np.eye(2)], 2, [])
            assert list(index.search(np.float32([[2, 3]]), 5)) == [[("2", "b", 3), ("1", "é\n", 2)]]
    vectors.cached_index(corpus, failing, 2, [])  # an intact one is not made again
