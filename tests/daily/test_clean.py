"""What `clean` removes, and what it spares."""

import fcntl
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bert_jax
from bert_jax.studies.loading import study_config
from tests.commands import environment, output_of
from tests.daily.study import PRETRAIN, stamps, weights


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("[!.]*") if path.is_file()}


def test_clean_lists_and_then_removes_what_nothing_needs(results, copy, tmp_path):
    before, made = files(copy), stamps(copy)
    listed = output_of("clean", copy)
    assert listed.count("fine-tuned models") == 6 and listed.count("checkpoints of finished runs") == 4
    assert "Add --yes" in listed and files(copy) == before
    size = bert_jax.clean(copy).size
    assert "Deleted" in output_of("clean", copy.parent, "--yes")
    assert sum(before[path] for path in before.keys() - files(copy).keys()) == size > 0
    assert len(list(copy.glob("finetune/*/model"))) == 2 and len(list(copy.glob("pretrain/*/model"))) == 4
    assert not list(copy.glob("*/*/checkpoints")) and not bert_jax.clean(copy).items

    assert bert_jax.run("mine.py", copy).rows == results.rows and stamps(copy) == made
    bert_jax.export(copy, tmp_path / "kept", arm="high", task="animal")
    with pytest.raises(bert_jax.UserError, match=r"was removed\. Delete that folder"):
        bert_jax.export(copy, tmp_path / "gone", arm="high", task="animal", seed=1)
    assert len(bert_jax.clean(copy, yes=True, all_models=True).items) == 2
    assert bert_jax.table(copy).rows == results.rows


def test_clean_spares_what_is_running_unfinished_or_still_needed(results, branched, copy, tmp_path):
    runs = bert_jax.table(copy).runs().groupby(["arm", "seed", "stage"]).path.agg(lambda x: [*map(Path, x)])
    (running,), (unfinished,) = runs["low", 0, "pretrain"], runs["low", 1, "pretrain"]
    (unfinished / "result.json").unlink()
    undecided, waiting = runs["high", 1, "animal"]
    (waiting / "result.json").unlink()
    start = next(x.path.parent for x in bert_jax.clean(copy).items if x.path.match("high-seed0-*/model"))
    bert_jax.finetune("classify", start, "animals.csv", tmp_path / "further", settings={"train.steps": 1})
    shutil.copytree("branched", tmp_path / "branched")
    spared = [running, unfinished, undecided, waiting, start, tmp_path / "further"]
    spared += [*tmp_path.glob("branched/*/*/trunk"), *tmp_path.glob("branched/*/*/snapshots")]
    before = [files(x) for x in spared]
    with (running / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        found = bert_jax.clean(tmp_path, yes=True)
    assert found.items and found.in_use == [running]
    assert len(spared) == 12 and [files(x) for x in spared] == before


def spare_models(folder):
    return [item.path.parent for item in bert_jax.clean(folder).items if item.path.name == "model"]


def test_clean_spares_the_models_that_work_elsewhere_starts_from(results, copy, tmp_path, monkeypatch):
    linked, queued, *others = spare_models(copy)
    (tmp_path / "best").symlink_to(linked)
    bert_jax.finetune("probe/classify", tmp_path / "best", "animals.csv", tmp_path / "further")
    study = study_config("mine.py", "demo")
    study.arms = {"onward": {"checkpoint": str(queued / "model")}}
    monkeypatch.setattr("bert_jax.studies.launcher.run_locally", lambda *_: None)  # as if it were queued
    assert set(bert_jax.run(study, tmp_path / "waiting", tasks="probe").runs().state) == {"waiting"}
    assert spare_models(copy) == others
    shutil.rmtree(tmp_path / "further")
    assert spare_models(copy) == [linked, *others]


def test_clean_spares_earlier_commands_models_ones_own_runs_and_last_copies(results, copy, tmp_path):
    before, (earlier,) = spare_models(copy), copy.glob("history/*.json")
    bert_jax.run("mine.py", copy, tasks="probe", seeds=1, settings={"seed": 1})
    assert "animal" not in set(bert_jax.table(copy).runs().stage)
    own = shutil.copytree(before[0], copy / "finetune/by-hand")
    assert spare_models(copy) == before
    damaged = next(copy.glob("pretrain/low-seed1-*"))
    (damaged / "model/model.safetensors").write_bytes(weights(damaged)[:-1])
    bert_jax.clean(copy, yes=True)
    assert [x.parent for x in copy.glob("*/*/checkpoints")] == [damaged] and weights(own)
    bert_jax.export(earlier, tmp_path / "exported", arm="high", task="animal")


def test_a_cleaned_run_is_not_lent_to_another_study(results, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path / "cache"))
    gone = bert_jax.table(copy).runs().query("arm == 'low' and stage == 'animal' and seed == 0").path
    shutil.rmtree(next(copy.glob("finetune/low-seed0-probe-*")))
    bert_jax.run("mine.py", copy)  # a study that has trained something becomes a lender
    bert_jax.clean(copy, yes=True, all_models=True)
    bert_jax.run(study_config("mine.py", "demo"), other := tmp_path / "other", arms="low", seeds=1)
    assert [x.parent.name for x in sorted(other.glob("finetune/*/model"))] == sorted(
        Path(x).name for x in gone
    )
    assert not list(other.glob("pretrain/*/checkpoints"))  # so the pretraining was lent


def test_clean_covers_the_cache_unless_a_process_uses_it(home, tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(cache := tmp_path / "cache"))
    bert_jax.pretrain("stories.jsonl", "fast-tiny", tmp_path / "run", settings=PRETRAIN)
    (cache / "corpora/notes.txt").write_text("Mine.")
    (corpus,), before = cache.glob("corpora/*-*"), files(cache)
    user = "from bert_jax.cache import cache_dir; print(cache_dir(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(bert_jax.__file__).parents[1]}
    with subprocess.Popen([sys.executable, "-c", user], env=environment(), **pipes) as process:
        process.stdout.readline()
        assert bert_jax.clean(cache=True, yes=True) == ([], [cache]) and files(cache) == before
        process.communicate(b"\n")

    # An unfinished run of other code could not make its corpus again.
    needed = shutil.copytree(corpus, corpus.with_name(f"{corpus.name[:16]}-{'0' * 16}"))
    (tmp_path / "run/result.json").unlink()
    code = json.loads((tmp_path / "run/code.json").read_text())
    (tmp_path / "run/code.json").write_text(json.dumps(code | {"corpus": "0" * 16}))
    found = bert_jax.clean(cache=True, yes=True)
    assert {item.path.parent.name for item in found.items} == {"corpora", "examples"}
    assert set(cache.glob("corpora/*")) == {needed, cache / "corpora/notes.txt"}
    shutil.rmtree(tmp_path / "run")
    assert [item.path for item in bert_jax.clean(cache).items] == [needed]
