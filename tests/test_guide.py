"""Follows docs/guide.md: saves its files and runs its commands, in CI with fewer steps."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.commands import LAUNCH, environment
from tests.corpora import write_stories
from tests.toy_study import write_animals

GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text()
FEWER_STEPS = (
    "--set train.steps=5 --set finetune.train.steps=5 --set model.num_layers=1 --set model.hidden_size=16 "
    "--set data.heldout_fraction=0.005 --set heldout.max_tokens=1024"
)


@pytest.mark.parametrize(
    "shortened",
    [pytest.param(True, marks=pytest.mark.system), pytest.param(False, marks=pytest.mark.acceptance)],
)
def test_the_guides_commands_work(tmp_path, shortened):
    for name, source in re.findall(r"Save this as `(.+?)`.*?```python\n(.*?)```", GUIDE, re.S):
        (tmp_path / name).write_text(source)
    (tmp_path / "my-text").mkdir()
    write_stories(tmp_path / "my-text/stories.jsonl")
    write_animals(tmp_path / "my-labels.csv")

    logs = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.S)).splitlines():
        command = line.replace("bert-jax", shlex.join(LAUNCH), 1)
        command += f" {FEWER_STEPS}" * (shortened and line.startswith("bert-jax run"))
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, (line, done.stderr)
        logs[line] = done.stderr + done.stdout
    # Only the third seed: two arms and the control, each pretrained and scored on four tasks.
    assert "Made 15 run(s)" in logs["bert-jax run rare.py --seeds 3"]
    assert "topic/accuracy" in logs["bert-jax run mine.py --seeds 2"]
    assert r"\toprule" in (tmp_path / "table.tex").read_text()
    assert "Does masking rare words teach more?" in (tmp_path / "report.html").read_text()
