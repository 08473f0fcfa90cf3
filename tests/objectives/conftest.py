import re
from pathlib import Path

import pytest

from tests.corpora import write_stories

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()


@pytest.fixture(scope="session")
def manual():
    return MANUAL


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """The manual's examples, as a user's file."""
    path = tmp_path_factory.mktemp("own") / "own.py"
    path.write_text("\n\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.S)))
    return path


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_stories(tmp_path_factory.mktemp("corpus") / "stories.jsonl")
