"""A study's folder keeps the files that defined it."""

import shlex
import shutil
from pathlib import Path

import bert_jax
from bert_jax.config.references import run_file
from bert_jax.studies.loading import given_study, load_study, study_config
from bert_jax.studies.scales import base_study
from tests.commands import output_of
from tests.daily.study import stamps


def test_a_coauthor_reruns_the_study_from_its_folder(home, results, tmp_path):
    theirs = shutil.copytree("first/definition", tmp_path / "theirs")
    assert {path.name for path in theirs.iterdir()} == {"mine.py", "numbers_of_mine.py", "HOW_TO_RERUN.txt"}
    command, *data = (
        x.strip() for x in (theirs / "HOW_TO_RERUN.txt").read_text().splitlines() if x[:1] == " "
    )
    for name in data:
        shutil.copy(name, theirs)
    # Their command asks for the very runs that exist, so it trains none.
    before = stamps(shutil.copytree("first", theirs / "first"))
    assert output_of(*shlex.split(command)[1:], folder=theirs) == f"{results}\n"
    assert stamps(theirs / "first") == before


def test_a_study_made_in_python_leaves_a_file_and_an_edit_loses_none(results, copy):
    study = study_config("mine.py", "demo")
    study.seeds = 1
    made = bert_jax.run(study, copy.with_name("made"), tasks="probe")
    file = copy.with_name("made") / "definition/from_python/made.py"
    first, before = file.read_text(), stamps(file.parents[2])
    assert bert_jax.run(file, file.parents[2], tasks="probe").rows == made.rows
    assert stamps(file.parents[2]) == before
    study.question = "Why?"
    bert_jax.run(study, file.parents[2], tasks="probe")
    assert "Why?" in file.read_text()
    assert [path.read_text() for path in file.parents[2].glob("history/*-made.py")] == [first]


def test_a_file_made_for_the_demo_holds_no_path_of_this_machine(home, tmp_path):
    study = base_study("demo")
    Path("own.py").write_text("def choose(tokens, rng, tokenizer):\n    return tokens % 2 == 0\n")
    study.arms = {"own": {"masking.function": run_file(Path("own.py"))["choose"]}}
    made = given_study(study, "made", "demo")
    (tmp_path / "made.py").write_bytes(source := made.files[made.file])
    again = load_study(str(tmp_path / "made.py"), "demo")
    assert b"'/" not in source and again.arms == {"own": {"masking.function": "own.py:choose"}}
    assert (again.corpus, again.tasks, again.pretrain) == (made.corpus, made.tasks, made.pretrain)
