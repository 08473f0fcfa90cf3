import ast
import importlib
import sys
import threading
from pathlib import Path

import pytest

import bert_jax
from bert_jax.code import stages, statements
from bert_jax.snapshot import PACKAGE, SOURCES
from tests.corpora import TINY_RUN, write_stories
from tests.toy_study import write_animals

TRAINING = {"pretrain", "finetune"}


def changed_stages(edited):
    sources = SOURCES | edited
    return {x for x in stages.ENTRY_POINTS if stages._reach(x, sources).digests() != stages.stage_code(x)}


def with_every_definition_edited(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body.append(ast.parse("edited = 1").body[0])
    return ast.unparse(tree).encode()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("cli/*", set()),
        ("results/*", set()),
        ("studies/*", set()),
        ("inference.py", set()),
        ("hub/export.py", set()),
        ("runs/finetune*", {"finetune"}),
        ("tasks/answering.py", {"finetune"}),
        ("tasks/objective.py", {"finetune", "vectors"}),
        ("objectives/masked_lm.py", {"pretrain"}),
        ("objectives/electra.py", set()),
        ("data/masking.py", {"pretrain"}),
        ("data/formats.py", {"pretrain", "examples"}),
        ("data/heldout.py", {"pretrain", "corpus", "finetune"}),  # some tasks are made from held-out text
        ("data/demo.py", {"demo"}),
        ("training/optimizers.py", TRAINING),
        ("*/encoder.py", {*TRAINING, "vectors"}),
    ],
)
def test_an_edit_changes_the_stages_that_run_it(pattern, expected):
    paths = [path for path in PACKAGE.glob(pattern) if path in SOURCES]
    assert paths
    assert changed_stages({path: with_every_definition_edited(SOURCES[path]) for path in paths}) == expected


def test_comments_docstrings_and_layout_change_nothing():
    def reworded(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
                node.body[: bool(ast.get_docstring(node))] = ast.parse("'Other words.'").body
        return f"# A comment.\n{ast.unparse(tree)}".encode()

    assert changed_stages({path: reworded(source) for path, source in SOURCES.items()}) == set()


@pytest.mark.parametrize(
    ("default", "pretraining"), [(b"rate: float = 0.15", True), (b"freeze: bool = False", False)]
)
def test_a_default_is_code_of_its_own_stage(default, pretraining):
    path = PACKAGE / "config/sections.py"
    found = changed_stages({path: SOURCES[path].replace(default, default + b" * 1")})
    assert found & TRAINING == {"pretrain" if pretraining else "finetune"}


def test_a_damaged_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path))
    source, read = b"import os\ndef home():\n    return os.sep\n", statements.statements.__wrapped__
    expected = [each.digest for each in read(source)]
    (entry,) = tmp_path.glob("*/*")
    for content in (entry.read_text(), entry.read_text().replace(expected[1], "0" * 16), ""):
        entry.write_text(content)
        assert [each.digest for each in read(source)] == expected


@pytest.mark.system
def test_all_that_runs_in_a_stage_counts_for_it(tmp_path):
    """The reference is Python's own record of the calls, which also has those made by a name in a string."""
    bookkeeping = {
        "progress.py",
        *(f"runs/{x}.py" for x in ("folder", "first_release", "spec")),
    }

    def uncounted(stage, run):
        named = (entry.split(":") for entry in stages.ENTRY_POINTS[stage])
        entries = [getattr(importlib.import_module(f"bert_jax.{x}"), name) for x, name in named]
        entries = {entry.__code__ for entry in entries if not isinstance(entry, type)}
        called, depth = set(), 0

        def note(frame, event, _):
            nonlocal depth
            if frame.f_code in entries:
                depth += {"call": 1, "return": -1}.get(event, 0)
            elif depth and event == "call":
                called.add((frame.f_code.co_filename, frame.f_code.co_qualname.partition(".")[0]))

        threading.setprofile(note)
        sys.setprofile(note)
        try:
            run()
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
        ours = {(file, name) for file, name in called if Path(file) in SOURCES and name.isidentifier()}
        assert len(ours) > 100
        ours -= {
            (str(module.path), name)
            for module, indices in stages._first_reach(stage).reached.items()
            for index in indices
            for name in module.statements[index].binds
        }
        return {
            (file, name) for file, name in ours if str(Path(file).relative_to(PACKAGE)) not in bookkeeping
        }

    corpus, animals = write_stories(tmp_path / "stories.jsonl"), write_animals(tmp_path / "animals.csv")
    steps, start = {"train.steps": 2}, tmp_path / "start"
    runs = {
        "pretrain": lambda: bert_jax.pretrain(corpus, "fast-tiny", start, settings=TINY_RUN | steps),
        "finetune": lambda: bert_jax.finetune("classify", start, animals, tmp_path / "tuned", settings=steps),
    }
    assert {stage: uncounted(stage, run) for stage, run in runs.items()} == {stage: set() for stage in runs}
