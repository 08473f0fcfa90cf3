"""The toy study's folder and its finished runs."""

import shutil

import pytest

import bert_jax
from tests.corpora import write_stories
from tests.daily.study import BRANCHED, STUDY
from tests.toy_study import write_animals


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_stories(home / "stories.jsonl")
    write_animals(home / "animals.csv")
    (home / "mine.py").write_text(STUDY)
    (home / "numbers_of_mine.py").write_text("RATES = [1e-3, 1e-2]\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        # A cache of its own, or another file's studies would lend their runs.
        patch.setenv("BERT_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield home


@pytest.fixture(scope="module")
def results(home):
    return bert_jax.run("mine.py", out="first")


@pytest.fixture(scope="module")
def branched(home):
    return bert_jax.run("mine.py", out="branched", **BRANCHED)


@pytest.fixture
def copy(results, tmp_path):
    return shutil.copytree("first", tmp_path / "first")
