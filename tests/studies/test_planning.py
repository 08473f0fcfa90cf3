from dataclasses import replace

import pytest

from bert_jax.errors import UserError
from bert_jax.runs.pretrain_plan import step_flops
from bert_jax.studies.definition import Downstream
from bert_jax.studies.launcher import Launcher
from bert_jax.studies.loading import load_study
from bert_jax.studies.manifest import read_manifest, write_manifest
from bert_jax.studies.planning import Planner, refuse_varied, select
from bert_jax.studies.preflight import preflight
from tests.corpora import write_stories
from tests.toy_study import write_animals, write_toy_study


def cells(study, out, whole=None, seconds=None, **overrides):
    return Planner(study, whole or study, out, overrides).cells(seconds)


def identities(*arguments, **overrides):
    return {run.identity for cell in cells(*arguments, **overrides) for run in cell.runs}


def configs(*arguments, **overrides):
    return {cell.arm: cell.pretrain.config for cell in cells(*arguments, **overrides) if cell.seed == 0}


def test_only_what_changed_gets_a_new_identity(tmp_path):
    study = load_study("nsp", "demo")
    tuned = replace(study.tasks["era"], task="classify")
    study = replace(study, seeds=3, tasks={"era": tuned, "frozen": replace(tuned, settings={"freeze": True})})
    runs = identities(study, tmp_path)
    assert len(runs) == 4 * 3 * 3
    renamed = replace(study, arms={name.upper(): arm for name, arm in study.arms.items()})
    assert identities(renamed, tmp_path, **{"train.checkpoint_every": 3, "train.accumulation": 2}) == runs
    assert identities(replace(study, seeds=4, finetune_seeds=2), tmp_path) > runs
    assert identities(select(study, ["full-sentences"], ["era"]), tmp_path, study) < runs
    assert len(identities(study, tmp_path, **{"finetune.train.warmup": 0}) & runs) == 4 * 3
    assert len(identities(study, tmp_path, **{"train.steps": 9}) & runs) == 3 * 3  # the control


def test_studies_and_arms_with_one_config_have_one_run(tmp_path):
    nsp, formats, frozen = (load_study(name, "demo") for name in ("nsp", "formats", "frozen"))
    assert len(identities(nsp, tmp_path) & identities(formats, tmp_path)) == 3 * 5 * 5
    assert len({cell.pretrain.folder for cell in cells(replace(frozen, control=False), tmp_path)}) == 5


def test_the_varied_setting_cannot_be_overridden():
    with pytest.raises(UserError, match=r"arms of this study set masking\.copies"):
        refuse_varied(load_study("masking", "demo"), {"masking.copies": "2"})
    study = replace(
        load_study("nsp", "demo"), arms={"short": {"train.steps": 9}, "long": {"train.steps": 99}}
    )
    with pytest.raises(UserError, match=r"arms of this study set train\.steps"):
        refuse_varied(study, {"train.epochs": "2"})


def test_equal_tokens_follow_the_first_arm_even_if_it_is_not_run(tmp_path):
    whole = load_study("batch-size", "demo")
    found = configs(select(whole, ["batch-8x", "batch-32x"], None), tmp_path, whole, **{"train.steps": 640})
    assert (found["batch-8x"].train.steps, found["batch-32x"].train.steps) == (80, 20)


def test_equal_time_follows_the_measured_speeds(tmp_path):
    whole = load_study("ladder-time", "demo")
    study = select(whole, ["+rotary", "+muon"], None)
    timing = Planner(study, whole, tmp_path).timing_runs()
    assert {arm: run.config.train.steps for arm, run in timing.items()} == dict.fromkeys(
        ["bert", *study.arms], 50
    )
    found = configs(study, tmp_path, whole, {"bert": 0.1, "+rotary": 0.05, "+muon": 0.2})
    assert (found["+rotary"].train.steps, found["+muon"].train.steps) == (900, 225)


def test_the_corpus_sample_follows_the_steps(tmp_path):
    found = configs(load_study("masking", "demo"), tmp_path, **{"train.steps": 4000, "preset": "fast-mini"})
    assert found["dynamic"].data.max_tokens == 4000 * 1024 // 4
    assert found["dynamic"].model.hidden_size == 256


def test_a_fine_tuning_grid_is_listed_point_by_point_unless_it_is_set(tmp_path):
    study = load_study("nsp", "demo")
    era = replace(study.tasks["era"], task="classify", grid={"train.learning_rate": [1e-3, 2e-3]})
    study = replace(study, tasks={"era": era}, finetune_seeds=2)

    def runs(**overrides):
        found = cells(study, tmp_path, **overrides)[0].finetunes["era"]
        return [(run.config.train.learning_rate, run.config.seed) for run in found]

    assert runs() == [(1e-3, 0), (1e-3, 1), (2e-3, 0), (2e-3, 1)]
    assert runs(**{"finetune.train.learning_rate": "5e-3"}) == [(5e-3, 0), (5e-3, 1)]


def test_each_command_keeps_its_own_list_of_runs(tmp_path):
    whole, kept = load_study("nsp", "demo"), {}
    for arm in ("segment-pair", "full-sentences"):
        planner = Planner(select(whole, [arm], None), whole, tmp_path)
        kept[arm] = write_manifest(planner, planner.cells())
    first_arms = [read_manifest(path)[0]["cells"][0]["arm"] for path in (*kept.values(), tmp_path)]
    assert first_arms == [*kept, "segment-pair"]  # the folder lists both, in the study's order


def test_a_masking_study_needs_masks_that_repeat(tmp_path):
    corpus = (str(write_stories(tmp_path / "a.jsonl")),)
    study = replace(load_study("masking", "demo"), corpus=corpus, corpus_epochs=None, tasks={})
    study.arms["static-10"] = study.arms.pop("static-1") | {"masking.copies": 10}

    def check(steps):
        return preflight(study, cells(study, tmp_path, **{"train.steps": steps}), dry=True)

    with pytest.raises(UserError, match="no mask of the arm static-10 repeats") as refusal:
        check(5)
    assert len(check(str(refusal.value).partition("train.steps to ")[2].split()[0]).data) == 2


def test_the_flops_of_bert_base_are_those_worked_out_by_hand(tmp_path):
    study = load_study("nsp", "paper")
    settings = {"tokenizer.kind": "wordpiece", "data.max_length": 128}
    config = configs(replace(study, tasks={}), tmp_path, **settings)["segment-pair"]
    by_hand = 6 * 84_934_656 + 12 * 12 * 768 * 128 + 6 * 0.15 * 768 * (768 + 30_522)
    assert step_flops(config) / (256 * 128) == pytest.approx(by_hand)


def test_a_misspelt_metric_is_refused_before_training(tmp_path):
    task = Downstream("classify", str(write_animals(tmp_path / "a.csv")), metrics=("acuracy",))
    corpus = (str(write_stories(tmp_path / "a.jsonl")),)
    study = replace(load_study("nsp", "demo"), corpus=corpus, tasks={"animal": task})
    with pytest.raises(UserError, match=r"task animal 'acuracy'\. Did you mean 'accuracy'"):
        preflight(study, cells(study, tmp_path), dry=True)


def test_data_that_changes_after_planning_is_noticed(tmp_path):
    labels = write_animals(tmp_path / "a.csv")
    study = replace(load_study("nsp", "demo"), tasks={"animal": Downstream("classify", str(labels))})
    plan = cells(study, tmp_path)[0].finetunes["animal"][0]
    plan.require_unchanged()
    labels.write_text(labels.read_text().replace("cat", "cow"))
    with pytest.raises(UserError, match=r"a\.csv has changed"):
        plan.require_unchanged()


def test_a_setting_that_would_change_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"pretrain nothing, so train\.learning_rate"):
        cells(load_study("roberta-glue", "small"), tmp_path, **{"train.learning_rate": 1})
    with pytest.raises(UserError, match="no downstream task"):
        cells(replace(load_study("nsp", "demo"), tasks={}), tmp_path, **{"finetune.seed": 1})


def test_the_control_does_not_depend_on_the_chosen_arms(tmp_path):
    whole = load_study("model-size", "demo")
    found = configs(select(whole, list(whole.arms)[-1:], None), tmp_path, whole)
    assert [config.model.num_layers for config in found.values()] == [9, 2]


def test_a_dry_run_gives_no_time_for_a_model_that_it_has_not_seen(tmp_path):
    task = Downstream("classify", str(write_animals(tmp_path / "a.csv")))
    arms = {"large": {"checkpoint": "nobody/large"}}
    study = replace(load_study("roberta-glue", "small"), arms=arms, tasks={"animal": task})
    printed = Launcher(Planner(study, study, tmp_path / "out", dry=True)).dry_run()
    assert printed.splitlines()[1].endswith("unknown") and "time is unknown" in printed


def test_a_dry_run_leaves_a_large_corpus_unprepared_for_the_control_too(tmp_path, monkeypatch):
    monkeypatch.chdir(write_toy_study(tmp_path, documents=31))
    monkeypatch.setattr("bert_jax.studies.preflight._MOST_DRY_BYTES", 10)
    monkeypatch.setattr("bert_jax.runs.pretrain.prepare", lambda run: pytest.fail(f"{run.arm} was prepared"))
    study = load_study("rates.py", "demo")
    printed = Launcher(Planner(study, study, tmp_path / "out", dry=True)).dry_run()
    assert "no-pretraining" in printed and "too large to prepare" in printed
