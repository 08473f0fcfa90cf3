"""No command replaces a file of the user's, or writes where it reads."""

import os
import shutil

import pytest

from bert_jax.cli import app
from bert_jax.errors import UserError
from bert_jax.models.bundle import save_bundle
from bert_jax.outputs import mark_as_ours, refuse_inside, refuse_overwrite
from tests.hub.toys import make_bundle
from tests.results import fakes


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_bundle(make_bundle(task="regress", num_layers=1), tmp_path / "model")
    fakes.pretraining(tmp_path / "run")
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.csv").write_text("text\nthe quick fox\n")
    return lambda line: app(line.split(), standalone_mode=False)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("predict texts --model model --out out.csv", "out.csv"),
        ("embed texts --model model --out out.npy", "out.npy"),
        ("export model --out out", "out/config.json"),
        ("report run --out out.html", "out.html"),
        ("report run --out out.html --figures plots", "plots/curves.png"),
    ],
)
def test_only_our_own_unchanged_output_is_replaced(command, tmp_path, line, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="--overwrite"):
        command(line)
    assert path.read_text() == "mine" and set(tmp_path.rglob("*")) == before
    command(f"{line} --overwrite")
    command(line)
    assert path.read_bytes() != b"mine"
    path.write_bytes(edited := path.read_bytes() + b" ")
    with pytest.raises(UserError, match="--overwrite"):
        command(line)
    assert path.read_bytes() == edited


@pytest.mark.parametrize(
    "line",
    [
        "predict texts --model model --out texts/new/b.csv",
        "predict texts/*.csv --model model --out texts/b.csv",
        "predict texts/a.csv --model model --out texts/../texts/a.csv",
        "embed texts --model model --out texts/b.npy",
        "export model --out model",
    ],
)
def test_an_input_is_never_written_to(command, tmp_path, line):
    with pytest.raises(UserError, match=r"is inside|is the input file|own folder"):
        command(f"{line} --overwrite")
    assert [path.read_text() for path in (tmp_path / "texts").iterdir()] == ["text\nthe quick fox\n"]


@pytest.mark.parametrize(
    ("pattern", "out", "refused"),
    [
        ("*.csv", "p.jsonl", False),
        ("*.csv", "sub/p.csv", False),
        ("**/*.csv", "p.csv", True),
        ("**/*.csv", "a/b/p.csv", True),
        ("part-?", "part-1/p.csv", True),
        ("a/*", "b/p.csv", False),
    ],
)
def test_a_glob_refuses_just_what_it_would_read(tmp_path, pattern, out, refused):
    if refused:
        with pytest.raises(UserError, match="is inside"):
            refuse_inside([f"{tmp_path}/{pattern}"], tmp_path / out)
    else:
        refuse_inside([f"{tmp_path}/{pattern}"], tmp_path / out)


@pytest.mark.parametrize("attributes", [True, False])
def test_a_renamed_or_copied_output_is_the_users(tmp_path, monkeypatch, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    (ours := tmp_path / "predicted.csv").write_text("label\nred\n")
    mark_as_ours(ours)
    refuse_overwrite(ours, overwrite=False)
    for kept in (shutil.copy2(ours, tmp_path / "copy.csv"), ours.rename(tmp_path / "train.csv")):
        with pytest.raises(UserError, match="--overwrite"):
            refuse_overwrite(kept, overwrite=False)
