"""A cache that is damaged, or can't be written, stops nothing and changes nothing."""

import os
import tempfile

import pytest

from bert_jax import cache, storage
from bert_jax.data.demo import demo_folder
from bert_jax.data.prepare import prepare_corpus
from bert_jax.errors import UserError
from bert_jax.studies import folders
from tests.commands import launch
from tests.data.test_prepare import make_documents, request_for
from tests.results import fakes

DAMAGES = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:-9] + bytes(8) + content[-1:],
    "one digit": lambda content: content.replace(b"1", b"2", 1),
    "other JSON": lambda content: b"[7]",
}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damage_to_any_one_file_is_mended(root, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(cache, "_REMEMBER_BYTES", 0)
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 0)
    text = tmp_path / "text.txt"
    request = request_for(text, make_documents(8))

    def results():
        folders.borrow("one", tmp_path / "one", [])
        folders.borrow("other", tmp_path / "other", [])
        return cache.file_digest(text), contents(prepare_corpus(request).folder)

    expected, files = results(), [path for path in root.glob("*/**/*") if path.is_file()]
    assert expected[0] == storage.checksum(text)
    assert {path.relative_to(root).parts[0] for path in files} == {"corpora", "digests", "studies"}
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
        assert results() == expected, path


def test_the_demos_files_are_mended():
    expected = contents(demo_folder())
    (demo_folder() / "era-test.jsonl").write_bytes(b"")
    assert contents(demo_folder()) == expected


@pytest.mark.parametrize("fault", ["a file", "read-only"])
def test_a_private_folder_stands_in_for_an_unwritable_cache(root, tmp_path, monkeypatch, fault):
    if fault == "a file":
        root.touch()
    else:  # permission bits would not hold back the superuser
        monkeypatch.setattr(os, "access", lambda path, _: not path.is_relative_to(root))
    folder = cache.cached_folder("kind", "name", lambda folder: (folder / "a").write_text("made"))
    assert (folder / "a").read_text() == "made" and not folder.is_relative_to(root)
    folder.parents[1].chmod(0o777)
    with pytest.raises(UserError, match="Set BERT_JAX_CACHE"):
        cache.cache_dir("compiled")
    cache.remember("kind", "key", 1)
    assert cache.recall("kind", "key") is None


def test_help_and_tables_need_no_cache(root, tmp_path):
    root.touch()
    (tmp_path / f"bert_jax-{os.getuid()}").touch()
    for words in (["--help"], ["table", fakes.finetuning(tmp_path / "run", 0.75)]):
        ended = launch(tmp_path, *words, TMPDIR=tmp_path)
        assert (ended.returncode, ended.stderr) == (0, "") and ended.stdout
