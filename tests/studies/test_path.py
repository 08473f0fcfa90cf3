"""docs/training-step.md, against Python's own call stack."""

import re
import traceback
from pathlib import Path

import pytest

from bert_jax.cli.studies import run
from bert_jax.objectives.masked_lm import MaskedLM
from bert_jax.training.parallel import parallel_step
from tests.commands import ROOT
from tests.corpora import write_stories


def test_the_page_names_every_file_between_the_command_and_the_loss(tmp_path, monkeypatch):
    named = re.findall(r"[\w/]+\.py", (ROOT / "docs/training-step.md").read_text())
    assert len(set(named)) <= 18 and all((ROOT / name).is_file() for name in named)

    class Arrived(Exception):
        pass

    def loss(*_):
        raise Arrived([Path(frame.filename) for frame in traceback.extract_stack()])

    monkeypatch.setattr(MaskedLM, "loss", loss)
    parallel_step.cache_clear()  # a compiled step would not call the loss again
    corpus = [str(write_stories(tmp_path / "stories.jsonl"))]
    with pytest.raises(Arrived) as arrival:
        run("nsp", seeds=1, tasks="", corpus=corpus, out=tmp_path / "out", assignments=["train.steps=2"])
    ours = [path for path in arrival.value.args[0] if path.is_relative_to(ROOT / "bert_jax")]
    stack = list(dict.fromkeys(str(path.relative_to(ROOT)) for path in ours))
    assert stack[0] == named[0] and stack == [name for name in named if name in stack]
