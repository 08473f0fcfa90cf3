import bz2
import gzip
import lzma
from pathlib import Path

import pytest

from bert_jax.data.sources import find_files, open_text, plain_suffix
from bert_jax.errors import UserError


def read(path, encoding="utf-8"):
    with open_text(path, encoding) as file:
        return file.read()


def test_files_are_sorted_visible_and_found_once(tmp_path):
    for name in ["b.txt", "a/[1].txt", "a/.hidden", ".git/config"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "c.txt").symlink_to(tmp_path / "b.txt")
    paths = [f"{tmp_path}/*.txt", str(tmp_path), f"{tmp_path}/a/[1].txt"]
    assert find_files(paths) == [tmp_path / "a/[1].txt", tmp_path / "b.txt"]


@pytest.mark.parametrize(
    ("name", "message"), [("nope*", "No file or folder matches"), ("", "holds no files")]
)
def test_a_path_without_files_is_refused(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        find_files([str(tmp_path / name)])


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".GZ", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)]
)
def test_compression_marks_and_line_ends_vanish(tmp_path, suffix, pack):
    path = tmp_path / f"Data.CSV{suffix}"
    path.write_bytes(pack("\ufeffcafé\r\nb\r".encode()))
    assert read(path) == "café\nb\n"
    assert plain_suffix(path) == ".csv"
    assert plain_suffix(Path(f"wiki_00{suffix}")) == ""


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text("café au lait", encoding=encoding)
    with pytest.raises(UserError, match=r"a\.txt.*--encoding"):
        read(path)
    assert read(path, encoding) == "café au lait"
    with pytest.raises(UserError, match="Unknown --encoding"):
        read(path, "utf-9")


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
@pytest.mark.parametrize("content", [b"plain text, misnamed", gzip.compress(b"some text", mtime=0)[:-9]])
def test_a_damaged_archive_is_named(tmp_path, suffix, content):
    (path := tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"Can't read .*a{suffix}"):
        read(path)
