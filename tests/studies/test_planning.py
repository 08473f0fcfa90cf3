import json
from dataclasses import replace

import pytest

from bert_jax.data.demo import demo_folder
from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError
from bert_jax.results.table import build_table
from bert_jax.studies.definition import SCALES, bundled_studies, load_study
from bert_jax.studies.executor import pending, rehearse
from bert_jax.studies.manifest import write_manifest
from bert_jax.studies.planning import plan_study, refuse_varied, select_arms
from tests.corpora import write_stories


def identities(study, out, **overrides):
    return {plan.identity for _, plan, _ in pending(plan_study(study, overrides, Columns(), out))}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", bundled_studies())
def test_every_bundled_study_plans_at_every_scale(name, scale, tmp_path):
    # The paper's tokenizer would need a download.
    cells = plan_study(load_study(name, scale), {"tokenizer.kind": "wordpiece"}, Columns(), tmp_path)
    assert len({cell.pretrain.identity for cell in cells}) == len(cells) == 4 * (1 if scale == "paper" else 3)


def test_only_what_changed_gets_a_new_identity(tmp_path):
    study = load_study("nsp", "demo")
    runs = identities(study, tmp_path)
    assert len(runs) == 4 * 3 * 3
    renamed = replace(study, arms={name.upper(): arm for name, arm in study.arms.items()})
    assert identities(renamed, tmp_path, **{"train.checkpoint_every": 3}) == runs
    assert identities(replace(study, seeds=4, finetune_seeds=2), tmp_path) > runs
    assert identities(select_arms(study, ["full-sentences"]), tmp_path) < runs
    assert len(identities(study, tmp_path, **{"finetune.train.warmup": 0}) & runs) == 4 * 3
    assert len(identities(study, tmp_path, **{"train.steps": 9}) & runs) == 3 * 3  # the control


def test_the_varied_setting_cannot_be_overridden():
    with pytest.raises(UserError, match=r"arms of this study set masking\.copies"):
        refuse_varied(load_study("masking", "demo"), {"masking.copies": "2"})


def test_epochs_cannot_replace_the_steps_that_arms_vary():
    study = replace(
        load_study("nsp", "demo"), arms={"short": {"train.steps": 9}, "long": {"train.steps": 99}}
    )
    with pytest.raises(UserError, match=r"arms of this study set train\.steps"):
        refuse_varied(study, {"train.epochs": "2"})


def test_each_command_keeps_its_own_list_of_runs(tmp_path):
    studies = {
        arm: select_arms(load_study("nsp", "demo"), [arm]) for arm in ("segment-pair", "full-sentences")
    }
    kept = {
        arm: write_manifest(tmp_path, x, plan_study(x, {}, Columns(), tmp_path)) for arm, x in studies.items()
    }
    assert [build_table([path]).baseline for path in (*kept.values(), tmp_path)] == [*kept, "full-sentences"]


def test_a_masking_study_needs_masks_that_repeat(tmp_path):
    study = replace(
        load_study("masking", "demo"), corpus=(str(write_stories(tmp_path / "a.jsonl")),), tasks={}
    )

    def check(steps):
        return rehearse(study, plan_study(study, {"train.steps": steps}, Columns(), tmp_path), download=False)

    with pytest.raises(UserError, match="no mask of the arm static-10 repeats") as refusal:
        check(5)
    assert len(check(str(refusal.value).partition("train.steps to ")[2].split()[0])) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("study.arm = {}", "Did you mean 'arms'"),
        ("study.arms = ['a', 'b']", "must be a dict of dicts"),
        ("pass", "declares no arms"),
        ("study.arms = {'a': {}}; study.tasks = {'t': {'task': 'qa', 'trian': 'x'}}", "Did you mean 'train'"),
        ("study.arms = {'a': {}}; study.paper = {'b': {}}", "Unknown arm in study.paper"),
        ("1 / 0", r"mine.py:4: ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_study_file_is_named(tmp_path, body, message):
    path = tmp_path / "mine.py"
    path.write_text(
        "from bert_jax.studies.definition import new_study\n"
        f"def get_config(scale):\n  study = new_study()\n  {body}\n  return study"
    )
    with pytest.raises(UserError, match=message):
        load_study(str(path), "demo")


@pytest.mark.parametrize("task", ["era", "order"])
def test_no_author_gives_a_demo_label_away(task):
    def read(name):
        return [json.loads(line) for line in (demo_folder() / f"{name}.jsonl").read_text().splitlines()]

    train, test = read(f"{task}-train"), read(f"{task}-test")
    assert not {row["president"] for row in train} & {row["president"] for row in test}
    assert (
        len({[row["label"] for row in test].count(label) for label in {row["label"] for row in train}}) == 1
    )
    if task == "era":
        corpus = " ".join(" ".join(document["text"] for document in read("corpus")).split())
        assert all(row["text"] in corpus for row in train[:50])
        assert sum(row["text"] in corpus for row in test[:50]) == 0
