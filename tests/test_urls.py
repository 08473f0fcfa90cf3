"""A URL is never taken for a local path. None is opened either."""

from dataclasses import replace
from pathlib import Path

import pytest

import bert_jax
from bert_jax.cache import cache_dir
from bert_jax.cli import app
from bert_jax.errors import UserError
from bert_jax.hub.export import export
from bert_jax.models.bundle import save_bundle
from bert_jax.storage import write_json
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.loading import load_study
from bert_jax.studies.planning import Planner
from tests.corpora import TINY_RUN
from tests.hub.toys import make_bundle
from tests.toy_study import write_toy_study

URL = "gs://bucket/run"


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(write_toy_study(tmp_path, **{"train.steps": 1}))
    save_bundle(make_bundle("bert-tiny"), tmp_path / "model")
    yield
    assert not list(tmp_path.glob("*:"))


@pytest.mark.parametrize(
    "line",
    [
        f"prepare stories.jsonl --vocab-size 99 --out {URL}",
        f"prepare {URL} --out corpus",
        f"run rates.py --out {URL}",
        "export model --out s3://bucket/model",
        f"export {URL} --out exported",
        f"doctor --folder {URL}",
        f"status {URL}",
        f"table {URL}",
    ],
)
def test_commands_refuse_one_and_give_a_remedy(line):
    with pytest.raises(UserError, match=r"://bucket/\w+ is a URL.*outlives the machine"):
        app(line.split(), standalone_mode=False)


def launch_study():
    study = replace(load_study("rates.py", "demo"), arms={"start": {"checkpoint": "model"}})
    Launcher(Planner(study, study, Path(URL))).launch()


@pytest.mark.parametrize(
    "call",
    [
        lambda: bert_jax.pretrain("stories.jsonl", "bert-tiny", URL, settings=TINY_RUN | {"train.steps": 1}),
        lambda: bert_jax.finetune("classify", "model", "animals.csv", URL, settings={"train.steps": 1}),
        lambda: bert_jax.finetune("classify", "model", URL, "out"),
        lambda: export(make_bundle("bert-tiny"), URL),
        lambda: write_json(Path(URL, "any.json"), {}),
        launch_study,
        lambda: bert_jax.run("rates.py", URL),
    ],
)
def test_so_does_python(call):
    with pytest.raises(UserError, match="is a URL"):
        call()


def test_so_does_the_cache(monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", URL)
    with pytest.raises(UserError, match="is a URL"):
        cache_dir("corpora")


def test_a_folder_that_was_once_made_for_a_url_is_named_and_kept(tmp_path, monkeypatch):
    (stray := tmp_path / "elsewhere" / URL).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    with pytest.raises(UserError, match=f"move {stray}"):
        write_json(Path(URL), {})
    write_json(stray / "any.json", {})
