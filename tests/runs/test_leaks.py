"""Nothing that shaped a model passes for new data, and what may raise a score travels with it."""

import json
import random
import shutil

import pytest

import bert_jax
from bert_jax.cli import app
from bert_jax.errors import UserError
from bert_jax.runs.selection import Selector
from tests.commands import launch
from tests.released.make import FILES
from tests.tasks.planted import FILLER, SETTINGS, encoder, rows, trained, write
from tests.toy_study import write_toy_study

QUICK = SETTINGS | {"train.steps": 8}


def tune(train, out, model=None, settings=QUICK, task="classify", **files):
    return bert_jax.finetune(task, model or encoder(), train, out, settings=settings, **files)


def result(folder):
    return json.loads((folder / "result.json").read_text())


def coin_flips(count):
    rng = random.Random(0)
    return [{"text": " ".join(rng.sample(FILLER, 6)), "label": rng.choice("xy")} for _ in range(count)]


def test_training_again_on_a_grown_file_scores_no_row_that_was_learnt(tmp_path):
    first, grown = (write(tmp_path / f"{count}.jsonl", coin_flips(count)) for count in (200, 260))
    tune(first, tmp_path / "first")
    before = result(tmp_path / "first")["data"]
    # A larger share would take in rows that the model knows.
    found = tune(grown, tmp_path / "second", tmp_path / "first", QUICK | {"data.heldout_fraction": 0.5})
    assert "caveats" not in found and before["dev"] < found["examples"] <= before["dev"] + 60
    [caveat] = bert_jax.evaluate("classify", tmp_path / "second", first)["caveats"]
    assert caveat.startswith(f"{before['train']} of 200 scored examples") and "was trained on" in caveat


def test_data_that_an_earlier_run_trained_or_chose_on_is_pointed_out(tmp_path):
    old = trained("classify")
    dev, new = (write(tmp_path / f"{seed}.jsonl", rows("classify", 30, seed)) for seed in (7, 8))
    [caveat] = tune(new, tmp_path / "run", old.out, dev=dev, test=old.train)["caveats"][:1]
    assert caveat.startswith(f"{result(old.out)['data']['train']} of 400 test examples")
    [caveat] = bert_jax.evaluate("classify", tmp_path / "run", dev)["caveats"]
    assert caveat.startswith("30 of 30") and "epoch chosen" in caveat


def test_a_model_without_a_record_of_its_data_says_so_and_passes_that_on(tmp_path):
    start = FILES / "tuned"
    for name in ("child", "grandchild"):
        caveats = tune(FILES / "train.csv", tmp_path / name, start)["caveats"]
        assert "no record" in caveats[0]
        start = tmp_path / name


def test_a_run_resumes_only_with_the_same_held_out_examples(tmp_path, monkeypatch):
    data, out = write(tmp_path / "a.jsonl", coin_flips(200)), tmp_path / "run"

    def run(**changes):
        with monkeypatch.context() as patch:
            patch.setattr(Selector, "conclude", changes.get("conclude", Selector.conclude))
            patch.setattr("bert_jax.runs.selection._MOST_HELD_OUT", changes.get("most", 100))
            return tune(data, out, settings=QUICK | {"train.checkpoint_every": 4})

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            run(conclude=lambda *_: 1 / 0, most=5)
    with pytest.raises(UserError, match="began with other held-out examples"):
        run()
    shutil.rmtree(out / "checkpoints")
    assert run()["examples"] > 5


@pytest.mark.parametrize("way", ["name", "copy", "glue"])
def test_no_epoch_is_chosen_on_the_test_data(way, tmp_path):
    data = rows("classify", 104, seed=0)
    task, train, test = (
        "classify",
        write(tmp_path / "a.jsonl", data[:64]),
        write(tmp_path / "b.jsonl", data[64:]),
    )
    files = {"dev": test if way == "name" else write(tmp_path / "c.jsonl", data[:63:-1])}
    if way == "glue":
        task, train, test, files = "glue/sst2", tmp_path / "SST-2", tmp_path / "SST-2/dev.tsv", {}
        train.mkdir()
        for name, part in (("train", data[:64]), ("dev", data[64:])):
            lines = (f"{row['text']}\t{int(row['label'] == 'red')}\n" for row in part)
            (train / f"{name}.tsv").write_text("sentence\tlabel\n" + "".join(lines))
    found = tune(train, tmp_path / "run", task=task, test=test, **files)
    assert "dev_accuracy" not in found and "heldout/" not in (tmp_path / "run/metrics.jsonl").read_text()
    assert result(tmp_path / "run")["data"] == {"train": 64, "test": 40, "epochs": 2}


def test_test_rows_are_taken_out_of_dev(tmp_path):
    data = rows("classify", 104, seed=0)
    train, dev, test = (write(tmp_path / f"{a}.jsonl", data[a:b]) for a, b in ((0, 64), (64, 94), (84, 104)))
    assert "dev_accuracy" in tune(train, tmp_path / "run", dev=dev, test=test)
    assert result(tmp_path / "run")["data"] == {"train": 64, "dev": 20, "test": 20, "epochs": 2}


@pytest.mark.parametrize("split", ["dev", "test"])
@pytest.mark.parametrize("way", ["glob", "folder", "link", "shuffled csv"])
def test_one_file_in_two_splits_is_refused(way, split, tmp_path):
    folder, data = tmp_path / "data", rows("classify", 30, seed=0)
    folder.mkdir()
    write(folder / "a.jsonl", data[:20])
    train, scored = folder / "*.jsonl" if way == "glob" else folder, write(folder / "b.jsonl", data[20:])
    if way == "link":
        (scored := tmp_path / "link.jsonl").symlink_to(folder / "b.jsonl")
    if way == "shuffled csv":
        scored = tmp_path / "copy.csv"
        scored.write_text("text,label\n" + "".join(f"{x['text']},{x['label']}\n" for x in data[:19:-1]))
    with pytest.raises(UserError, match=f"is {split} data, and is also in the training data"):
        tune(train, tmp_path / "run", **{split: scored})
    assert not (tmp_path / "run").exists()


def test_a_study_refuses_it_before_any_training(tmp_path):
    study = write_toy_study(tmp_path) / "rates.py"
    shutil.copy(tmp_path / "animals.csv", tmp_path / "test.csv")
    study.write_text(study.read_text().replace('"animals.csv"', '"animals.csv", "test": "test.csv"'))
    done = launch(tmp_path, "run", "rates.py", "--out", "out")
    assert done.returncode and "test.csv is test data" in done.stderr
    assert not list(tmp_path.glob("out/*/*/metrics.jsonl"))


def test_overlap_stands_beside_the_score_everywhere(tmp_path, capsys):
    data, out = rows("classify", 80, seed=0), tmp_path / "run"
    train, test = write(tmp_path / "a.jsonl", data[:64]), write(tmp_path / "b.jsonl", data[60:])
    settings = QUICK | {"data.heldout_fraction": 0}
    [caveat] = tune(train, out, settings=settings, test=test)["caveats"]
    assert caveat.startswith("4 of 20 test examples") and result(out)["caveats"] == [caveat]
    assert "4 of 20 test examples" in bert_jax.table(out).format("markdown")

    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    rerun = [
        "finetune",
        "classify",
        "--model",
        encoder(),
        "--train",
        train,
        "--test",
        test,
        "--out",
        out,
        *sets,
    ]
    for command in (rerun, ["evaluate", "classify", "--model", out, "--data", test]):
        app([*map(str, command)], standalone_mode=False)
        assert "4 of 20" in capsys.readouterr().out
        app([*map(str, command), "--json"], standalone_mode=False)
        printed = json.loads(capsys.readouterr().out)
        assert printed["examples"] == 20 and printed["caveats"][0].startswith("4 of 20")
