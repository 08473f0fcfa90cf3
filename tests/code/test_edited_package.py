"""A user edits a copy of the package between commands, and during one."""

import json
import shutil
import sys

import pytest

from tests.commands import ROOT, launch
from tests.corpora import TINY_RUN
from tests.toy_study import write_toy_study

pytestmark = pytest.mark.system

SHORT = {"train.steps": 4, "train.checkpoint_every": 2, "model.num_layers": 1}
SILENCE = """
_call = Mlp.__call__
Mlp.__call__ = lambda self, x: 0 * _call(self, x)
"""


@pytest.fixture
def home(tmp_path):
    shutil.copytree(ROOT / "bert_jax", tmp_path / "bert_jax")
    shutil.copy(ROOT / "launch.py", tmp_path)
    write_toy_study(tmp_path, **SHORT)
    study = (tmp_path / "rates.py").read_text()
    (tmp_path / "rates.py").write_text(study.replace("    return", "    study.control = False\n    return"))
    return tmp_path


def append(home, pattern, text):
    (path,) = home.glob(f"bert_jax/{pattern}")
    path.write_text(path.read_text() + text)


def test_old_and_new_code_are_never_taken_for_each_other(home):
    def run(*options, study="rates.py", out="out", seeds=1):
        """The stages of the new results, all that was printed, and the table's loss."""
        before = set(home.glob("*/*/*/result.json"))
        words = "run", study, "--out", out, "--arms", "fast", "--seeds", seeds, "--workers", 1, *options
        done = launch(home, *words, program=[sys.executable, "launch.py"])
        assert done.returncode == 0, done.stderr
        rows = json.loads(launch(home, "table", out, "--format", "json").stdout)
        return (
            sorted(path.parts[-3] for path in set(home.glob("*/*/*/result.json")) - before),
            " ".join((done.stdout + done.stderr).split()),
            next(row["mean"] for row in rows if row["metric"].endswith("mlm_loss")),
        )

    new, _, old_loss = run()
    assert new == ["finetune", "pretrain"]
    append(home, "*/encoder.py", "\n# A comment.\n")
    append(home, "cli/studies.py", "\nprint(end='')\n")
    new, printed, _ = run()
    assert new == [] and "other code" not in printed.lower()

    append(home, "tasks/classification.py", "\nClassification.edited = True\n")
    new, printed, _ = run()
    assert new == ["finetune"] and "tasks/classification.py" in printed

    append(home, "*/encoder.py", SILENCE)
    new, printed, loss = run("--reuse")
    assert (new, loss) == ([], old_loss) and "2 of the 2 runs, which were accepted with --reuse" in printed
    shutil.copy(home / "rates.py", home / "other.py")
    _, printed, new_loss = run(study="other.py", out="other")
    assert new_loss != old_loss and "copied" not in printed
    new, printed, loss = run()
    assert new == ["finetune", "pretrain"] and loss == new_loss
    assert "encoder.py" in printed and "copied from" in printed and "accepted" not in printed


def test_a_session_whose_files_were_edited_trains_nothing(home):
    script = f"""
import pathlib, bert_jax
(path,) = pathlib.Path("bert_jax").glob("*/encoder.py")
path.write_text(path.read_text() + {SILENCE!r})
bert_jax.pretrain("stories.jsonl", "fast-tiny", "out", settings={TINY_RUN | SHORT})
"""
    done = launch(home, "-c", script, program=[sys.executable])
    assert "has been edited since this process started" in done.stderr and "encoder.py" in done.stderr
    assert not (home / "out").exists()
