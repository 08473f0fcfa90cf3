"""The speedrun's studies keep to its rules."""

import json
from dataclasses import replace

import pytest

from bert_jax.studies.loading import load_study
from bert_jax.studies.planning import Planner
from bert_jax.studies.public_data import with_local_data
from experiments.speedrun.clean_text import clean
from tests.commands import ROOT

SCREENS = ("ideas", "ingredients", "next_sentence", "second_size")


def study_of(name):
    return load_study(str(ROOT / f"experiments/speedrun/{name}.py"), "demo")


def pretraining(study, data, out):
    arms = {name: arm for name, arm in study.arms.items() if "checkpoint" not in arm}
    study = with_local_data(replace(study, arms=arms, seeds=1, finetune_seeds=1), data)
    return [cell.pretrain for cell in Planner(study, study, out, dry=True).cells()]


@pytest.mark.parametrize("name", SCREENS)
def test_no_screen_reads_a_file_that_the_record_is_scored_on(name):
    reported = [task.test or task.dev for task in study_of("record").tasks.values()]
    read = [path for task in study_of(name).tasks.values() for path in task.sources.values()]
    assert len(reported) == 8 and not [path for path in read if path.startswith(tuple(reported))]


def test_the_record_starts_from_nothing_with_fewer_weights_than_bert_tiny(shared_data, tmp_path):
    study = replace(study_of("record"), corpus=study_of("ideas").corpus)  # its own takes a while to clean
    (run,) = pretraining(study, shared_data, tmp_path)
    assert run.config.teacher is None and "model" not in run.inputs and run.corpus.tokenizer == "wordpiece"
    assert replace(run.config.model, vocab_size=run.config.tokenizer.vocab_size).weights < 4.3e6


@pytest.mark.parametrize("name", SCREENS)
def test_each_arm_of_a_screen_is_a_run_of_its_own(name, shared_data, tmp_path):
    runs = pretraining(study := study_of(name), shared_data, tmp_path)
    assert len({run.identity for run in runs}) == len(study.arms)


def test_an_article_with_13_words_of_a_scored_passage_is_left_out(tmp_path):
    words = [f"word{number}" for number in range(20)]
    texts = " ".join(words[:12]), ", ".join(words[4:17]).upper(), "Other text."
    articles = [f'<doc id="{at}" url="" title="T">\nT\n\n{text}\n</doc>\n' for at, text in enumerate(texts)]
    squad = json.dumps({"data": [{"paragraphs": [{"context": " ".join(words)}]}]})
    for name, content in {"squad/dev-v1.1.json": squad, "wikipedia_en/wiki_00": "".join(articles)}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    clean(tmp_path, tmp_path / "clean")
    assert [file.read_text() for file in (tmp_path / "clean").iterdir()] == [articles[0] + articles[2]]
