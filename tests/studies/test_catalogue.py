"""The bundled studies: what they declare, their dry runs, and each at toy size."""

import itertools
from dataclasses import replace

import pytest

from bert_jax.config.overrides import flatten
from bert_jax.config.schedules import learning_rate
from bert_jax.results.table import build_table
from bert_jax.studies.definition import Downstream
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.loading import bundled_studies, load_study
from bert_jax.studies.manifest import read_manifest, write_manifest
from bert_jax.studies.planning import Planner
from bert_jax.studies.precedence import dropped_settings
from bert_jax.studies.public_data import with_local_data
from tests.corpora import TINY_RUN, write_stories
from tests.toy_study import write_animals

STUDIES = list(bundled_studies())
MANY_MODELS = ("ladder", "model-size")  # each architecture is compiled


def _suite(slow):
    return pytest.mark.acceptance if slow else pytest.mark.system


def planner_of(study, out, **overrides):
    return Planner(study, study, out, overrides, dry=True)


def pretraining(study, out, **overrides):
    cells = planner_of(replace(study, seeds=1, tasks={}), out, **overrides).cells()
    return {cell.arm: cell.pretrain.config for cell in cells}


@pytest.mark.system
@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("name", STUDIES)
def test_a_dry_run_needs_no_download_and_writes_nothing(name, scale, tmp_path):
    study = replace(load_study(name, scale), seeds=1, finetune_seeds=1)
    printed = Launcher(planner_of(study, tmp_path)).dry_run()
    assert all(arm in printed for arm in study.arms) and "On the hub, so not checked" in printed
    assert not list(tmp_path.iterdir())
    if scale == "paper" and study.paper:
        scored = {task for task, declared in study.tasks.items() if declared.as_paper}
        published = {key.partition("/")[0] for row in study.paper.values() for key in row if "/" in key}
        assert scored == published and study.paper.keys() <= study.arms.keys()


@pytest.mark.system
@pytest.mark.parametrize("name", ["nsp", "mask-split"])
def test_local_copies_serve_the_small_scale(name, shared_data, tmp_path):
    study = with_local_data(load_study(name, "small"), shared_data)
    assert "On the hub" not in Launcher(planner_of(study, tmp_path)).dry_run()


def test_a_dry_run_does_without_a_teacher_that_is_not_downloaded(tmp_path):
    study, name = replace(load_study("distillation", "small"), seeds=1, tasks={}), "nobody/no-teacher"
    study.pretrain["tokenizer.kind"] = study.arms["distilled"]["teacher"] = name
    planner = planner_of(study, tmp_path)
    assert len({cell.pretrain.identity for cell in planner.cells()}) == 2
    assert name in Launcher(planner).dry_run()


def test_the_paper_scale_has_the_papers_schedules(tmp_path):
    batches = pretraining(load_study("batch-size", "paper"), tmp_path).values()
    found = [(x.train.batch_size, x.train.steps, x.train.learning_rate) for x in batches]
    assert found == [(256, 1_000_000, 1e-4), (2048, 125_000, 7e-4), (8192, 31_250, 1e-3)]
    warmups = [(x.train.beta2, x.train.warmup * x.train.steps) for x in batches]
    assert warmups == [(0.999, 10_000), (0.98, 10_000), (0.98, 10_000)]
    assert load_study("roberta-glue", "paper").finetune["train.clip_norm"] == 0
    bert = pretraining(load_study("objectives", "paper"), tmp_path)["bert"]
    assert (bert.data.short_length, bert.data.short_share, bert.data.max_length) == (128, 0.9, 512)
    assert bert.train.warmup * bert.train.steps == 10_000 and bert.train.beta2 == 0.999


def test_presets_follow_their_papers_or_the_tables_notes_say_how_not(tmp_path):
    names = "roberta-base", "roberta-large", "modernbert-base", "fast-tiny"
    study = replace(load_study("nsp", "demo"), arms={name: {"preset": name} for name in names}, tasks={})
    base, large, modern, fast = (config.train for config in pretraining(study, tmp_path).values())
    assert (base.clip_norm, base.warmup, large.clip_norm, large.warmup) == (0, 24 / 500, 0, 30 / 500)

    def decay(train):
        train = replace(train, learning_rate=1.0, warmup=0, decay=0.1)
        return [learning_rate(train, step, 1000) for step in (899, 900, 925, 999)]

    assert decay(modern) == pytest.approx([1, 1, 0.5, 1 - 0.99**0.5])
    assert decay(fast) == pytest.approx([1, 1, 0.75, 0.01])
    planner = planner_of(study, tmp_path)
    notes = " ".join(read_manifest(write_manifest(planner, planner.cells()))[0]["notes"])
    assert all(words in notes for words in ("roberta-base", "6e-4", "4e-4", "modernbert-base", "8e-4"))


@pytest.mark.parametrize(("scale", "is_noted"), [("small", True), ("paper", False)])
def test_berts_preset_has_a_note_where_the_scale_does_not_set_its_recipe(tmp_path, scale, is_noted):
    study = replace(
        load_study("objectives", scale), arms={"bert": {"preset": "bert-base"}}, tasks={}, claims=()
    )
    planner = planner_of(replace(study, pretrain={"train.steps": 1}), tmp_path)
    notes = read_manifest(write_manifest(planner, planner.cells()))[0]["notes"]
    assert any("bert-base is unlike its paper" in note for note in notes) == is_noted


def test_modernberts_arms_can_branch_before_its_decay(tmp_path):
    study = replace(load_study("masking-rate", "demo"), model="modernbert-tiny", branch_at="decay", tasks={})
    branch = planner_of(study, tmp_path).cells()[1].pretrain
    assert branch.config.train.schedule == "wsd-sqrt" and branch.branch.step == 315  # of 450


def test_the_ladder_climbs_from_bert_to_the_fast_preset(tmp_path):
    ladder = load_study("ladder", "demo")
    rungs = [flatten(config) for config in pretraining(ladder, tmp_path).values()]
    plain = replace(ladder, arms={name: {"preset": f"{name}-tiny"} for name in ("bert", "fast")})
    assert [rungs[0], rungs[-1]] == [flatten(config) for config in pretraining(plain, tmp_path).values()]
    assert all(lower != upper for lower, upper in itertools.pairwise(rungs))


@pytest.mark.parametrize("name", [pytest.param(x, marks=_suite(x in MANY_MODELS)) for x in STUDIES])
def test_every_study_runs_at_toy_size(name, tmp_path):
    task = Downstream("classify", str(write_animals(tmp_path / "animals.csv")), settings={"train.steps": 2})
    corpus = (str(write_stories(tmp_path / "stories.jsonl")),)
    toy = {"corpus": corpus, "tasks": {"animal": task}, "seeds": 1, "finetune_seeds": 1}
    settings = TINY_RUN | {"train.steps": 4, "tokenizer.vocab_size": 300}

    def run(study, out):
        study = replace(study, pretrain=study.pretrain | settings, **toy)
        return Launcher(Planner(study, study, tmp_path / out)).launch()

    study = load_study(name, "small" if name == "roberta-glue" else "demo")
    if name in ("roberta-glue", "distillation"):
        run(replace(load_study("nsp", "demo"), arms={"toy": {}}, control=False), "start")
        (start,) = tmp_path.glob("start/pretrain/toy*")
    if name == "roberta-glue":
        study = replace(study, arms={arm: {"checkpoint": start} for arm in study.arms})
    if name == "distillation":
        settings["tokenizer.kind"] = str(start)
        study.arms["distilled"]["teacher"] = str(start)
    if name == "ladder-time":  # the ladder has all of its arms
        study = replace(study, arms=dict(list(study.arms.items())[:2]))
    rows = build_table([run(study, "out")]).rows
    assert {row.arm for row in rows if row.metric == "animal/accuracy" and row.n == 1} >= study.arms.keys()


@pytest.mark.parametrize("scale", ["small", "paper"])
def test_no_bundled_study_sets_what_a_task_overrides(scale, tmp_path):
    studies = [load_study(name, scale) for name in bundled_studies()]
    assert [x for study in studies for x in dropped_settings(Planner(study, study, tmp_path))] == []
