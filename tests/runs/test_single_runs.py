"""Single runs, through the public names: snapshots, the log, trackers, the profiler and tables as corpora."""

import gzip
import json
import os
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bert_jax
from bert_jax.training.run import LiveRun
from tests.commands import launch
from tests.corpora import TINY_RUN, write_stories
from tests.toy_study import write_animals

SETTINGS = TINY_RUN | {"train.steps": 6, "train.optimizer": "adamw", "model.num_layers": 1}
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_animals(home / "animals.csv")
    bert_jax.pretrain(write_stories(home / "stories.jsonl"), "fast-tiny", home / "plain", settings=SETTINGS)
    return home


def pretrain(home, out, **train):
    settings = SETTINGS | {f"train.{key}": value for key, value in train.items()}
    return bert_jax.pretrain(home / "stories.jsonl", "fast-tiny", out, settings=settings)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {tag: {x.step: x.value for x in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_snapshots_are_models_and_change_nothing_even_across_a_resume(home, tmp_path, monkeypatch):
    log = LiveRun.log

    def interrupt(run, *arguments):
        if run.progress.step == 5:
            monkeypatch.undo()
            raise KeyboardInterrupt
        log(run, *arguments)

    monkeypatch.setattr(LiveRun, "log", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pretrain(home, tmp_path, snapshot_every=2, checkpoint_every=3)
    pretrain(home, tmp_path, snapshot_every=2)

    kept = {path.name: weights(path) for path in (tmp_path / "snapshots").iterdir()}
    assert sorted(kept) == ["2", "4", "6"] and len(set(kept.values())) == 3
    assert kept["6"] == weights(tmp_path / "model") == weights(home / "plain/model")
    assert len(bert_jax.load(tmp_path / "snapshots/2").fill_mask("The [MASK] licks.")) == 5
    assert list(scalars(tmp_path)["heldout/mlm_loss"]) == [2, 4, 6]
    made = json.loads((tmp_path / "result.json").read_text())["provenance"]
    assert list(made["snapshot_tokens"]) == ["2", "4", "6"]
    assert made["snapshot_tokens"]["6"] == made["tokens_seen"]


def test_a_finished_run_says_that_it_has_no_snapshots(home, caplog):
    with caplog.at_level("WARNING", "bert_jax"):
        pretrain(home, home / "plain", snapshot_every=2)
    assert "finished without this train.snapshot_every" in caplog.text


def test_dev_scores_reach_tensorboard_and_choose_nothing(home, tmp_path):
    def finetune(name, **more):
        settings = {"train.steps": 6, "train.batch_size": 8, "data.heldout_fraction": 0.2} | more
        bert_jax.finetune(
            "classify", home / "plain", home / "animals.csv", tmp_path / name, settings=settings
        )
        return json.loads((tmp_path / name / "result.json").read_text()), scalars(tmp_path / name)

    result, logged = finetune("epochs")
    epoch = result["data"]["train"] / 8
    assert list(logged["heldout/accuracy"]) == sorted({min(6, round(x * epoch)) for x in range(1, 9)})
    assert logged["dev/accuracy"] == {6: pytest.approx(result["metrics"]["accuracy"])}
    _, logged = finetune("steps", **{"heldout.every": 1, "train.snapshot_every": 3})
    assert list(logged["heldout/accuracy"]) == [1, 2, 3, 4, 5, 6]
    assert weights(tmp_path / "steps/snapshots/6") == weights(tmp_path / "epochs/model")
    assert bert_jax.load(tmp_path / "steps/snapshots/3").labels == ("cat", "dog")


def test_one_setting_captures_a_profile(home, tmp_path):
    pretrain(home, tmp_path, profile=2)
    (trace,) = tmp_path.glob("profile/**/*.trace.json.gz")
    assert "train_step" in gzip.decompress(trace.read_bytes()).decode()
    assert list(tmp_path.glob("profile/**/*.xplane.pb"))
    assert weights(tmp_path / "model") == weights(home / "plain/model")


def test_a_missing_tracker_is_refused_at_once(home, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(bert_jax.UserError, match=r"pip install 'bert-jax\[wandb\]'"):
        pretrain(home, tmp_path / "out", trackers="wandb")
    assert not (tmp_path / "out").exists()


def wandb_history(path):
    """An offline run is a file of records, each after a header of 7 bytes, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pending, records = path.read_bytes(), 7, b"", []
    while place + 7 <= len(data):
        if (left := -place % 32768) < 7:
            place += left
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pending, place = pending + data[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # whole, or the last part
            records.append(Record.FromString(pending))
            pending = b""
    return records


@pytest.mark.system
def test_the_real_trackers_get_a_resumed_run_once(home, tmp_path, monkeypatch):
    private = {f"WANDB_{x}_DIR": str(tmp_path / "wandb") for x in ("CONFIG", "CACHE", "DATA")}
    private["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/mlflow.db"
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    for name, value in (OFFLINE | private).items():
        monkeypatch.setenv(name, value)
    import mlflow

    settings = SETTINGS | {
        "train.trackers": "wandb,mlflow",
        "train.log_every": 1,
        "train.checkpoint_every": 3,
    }
    command = ["pretrain", "--corpus", home / "stories.jsonl", "--model", "fast-tiny", "--out", "mine"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    for attempt in range(2):
        done = launch(tmp_path, *command, "--json")
        assert done.returncode == 0, done.stderr
        if not attempt:  # as if it had been killed after step 3
            (tmp_path / "mine/result.json").unlink()
            (tmp_path / "mine/checkpoints/6").rename(tmp_path / "lost")
    loss = json.loads(done.stdout)["mlm_loss"]

    client = mlflow.MlflowClient()
    (run,) = client.search_runs(client.get_experiment_by_name("bert_jax").experiment_id)
    assert (run.info.run_name, run.info.status, run.data.params["train.steps"]) == ("mine", "FINISHED", "6")
    assert run.data.metrics["heldout/mlm_loss"] == pytest.approx(loss)
    assert {x.step for x in client.get_metric_history(run.info.run_id, "train/mlm_loss")} == {*range(1, 7)}

    first, resumed = map(wandb_history, sorted(tmp_path.glob("mine/wandb/offline-run-*/*.wandb")))
    (began,), (again,) = ([x.run for x in part if x.HasField("run")][:1] for part in (first, resumed))
    assert began.run_id == again.run_id and (began.display_name, began.project) == ("mine", "bert_jax")
    assert {x.key: x.value_json for x in began.config.update}["train.steps"] == "6"
    rows = [
        {x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item}
        for record in resumed
    ]
    assert [row["step"] for row in rows if "train/mlm_loss" in row] == [4, 5, 6]
    assert [row["heldout/mlm_loss"] for row in rows if "heldout/mlm_loss" in row] == [pytest.approx(loss)]


def test_one_table_adapts_a_model_to_its_domain(home, tmp_path):
    texts = [json.loads(line)["text"] for line in (home / "stories.jsonl").read_text().splitlines()]
    table = tmp_path / "tickets.csv"
    table.write_text("id;note;label\n" + "".join(f"{i};{x};{i % 2}\n" for i, x in enumerate(texts)))
    settings = {
        key: SETTINGS[key] for key in ("train.steps", "train.batch_size", "data.max_length", "precision")
    }
    found = [
        bert_jax.pretrain(corpus, home / "plain", tmp_path / corpus.stem, settings=settings, text=column)
        for corpus, column in [(table, "note"), (home / "stories.jsonl", "text")]
    ]
    assert found[0]["mlm_loss"] == found[1]["mlm_loss"]
    assert weights(tmp_path / "tickets/model") == weights(tmp_path / "stories/model")


def test_a_setting_that_the_task_has_no_use_for_is_named(home, tmp_path, caplog):
    settings = {"train.steps": 6, "train.batch_size": 8, "data.heldout_fraction": 0.2, "data.overlap": 4}
    with caplog.at_level("WARNING", "bert_jax"):
        bert_jax.finetune("classify", home / "plain", home / "animals.csv", tmp_path, settings=settings)
    assert [x for x in caplog.messages if "no effect" in x] == [
        "data.overlap has no effect on this run of the task classify."
    ]
