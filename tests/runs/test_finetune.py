import json
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest

import bert_jax
from bert_jax.config.sections import FinetuneConfig
from bert_jax.errors import UserError
from bert_jax.runs import finetune, selection
from bert_jax.runs.finetune_plan import source_identity
from bert_jax.tasks.base import with_classes
from tests.tasks.planted import COLOURS, SETTINGS, encoder, loaded, rows, trained, write


def result(folder):
    return json.loads((folder / "result.json").read_text())


def dev_accuracies(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["heldout/accuracy"] for line in lines if "heldout/accuracy" in line}


def test_the_epoch_is_chosen_on_dev_and_scored_on_test_even_after_a_resume(tmp_path, monkeypatch):
    # Dev's labels are all wrong, so training makes it worse and the best epoch is an early one.
    wrong = dict(zip(COLOURS, COLOURS[1:] + COLOURS[:1], strict=True))
    dev = [row | {"label": wrong[row["label"]]} for row in rows("classify", 40, seed=2)]
    files = {"dev": write(tmp_path / "dev.jsonl", dev), "test": trained("classify").test}
    train = write(tmp_path / "train.jsonl", rows("classify", 64, seed=0))
    settings = SETTINGS | {"train.checkpoint_every": 40}

    def run(name):
        return bert_jax.finetune("classify", encoder(), train, tmp_path / name, **files, settings=settings)

    whole = run("whole")
    by_step = dev_accuracies(tmp_path / "whole")
    best = max(by_step, key=lambda step: (by_step[step], step))
    assert best < 40
    assert whole["dev_accuracy"] == by_step[best] > by_step[80]
    assert (
        f"after epoch {best // 4}, which was best on the dev data" in result(tmp_path / "whole")["notes"][0]
    )
    saved = bert_jax.load(tmp_path / "whole", "float32")
    assert bert_jax.evaluate("classify", saved, files["dev"])["accuracy"] == by_step[best]
    assert bert_jax.evaluate("classify", saved, files["test"])["accuracy"] == whole["accuracy"]

    consider, seen = selection.Selector.consider, []

    def interrupt_once(judge, step, params):
        seen.append(step)
        if seen.count(48) == 1 and step == 48:
            raise KeyboardInterrupt
        return consider(judge, step, params)

    monkeypatch.setattr(selection.Selector, "consider", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run("resumed")
    resumed = run("resumed")
    assert seen.count(best) == 1
    assert resumed | {"tokens_per_second": 0} == whole | {"tokens_per_second": 0}
    weights = [(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("whole", "resumed")]
    assert weights[0] == weights[1]


def test_a_finished_run_is_read_back_and_never_overwritten(tmp_path):
    run = trained("classify")
    before = result(run.out)

    def again(train=run.train, **changes):
        settings = run.settings | changes
        return bert_jax.finetune("classify", encoder(), train, run.out, test=run.test, settings=settings)

    assert again() == again(shutil.copy(run.train, tmp_path / "moved.jsonl")) == run.metrics
    with pytest.raises(UserError, match="seed is 0 there, not 1"):
        again(seed=1)
    with pytest.raises(UserError, match="its data or model differs"):
        again(write(tmp_path / "other.jsonl", rows("classify", 399, seed=0)))
    assert result(run.out) == before


@pytest.mark.parametrize(
    ("train", "test", "settings", "message"),
    [
        (["red"] * 4, ["red"], {}, "takes 2 to 10,000 different labels, not 1"),
        (["red", "blue"], ["red"], {}, "Can't hold out any"),
        (["red", "blue"] * 4, ["red", "bleu"], {}, r"test\.jsonl:2: Unknown label 'bleu'"),
        (["red", "blue"] * 4, ["red", "1"], {}, r"test\.jsonl:2: Unknown label '1'"),
        (["red", "blue"] * 4, None, {"data.heldout_fraction": 0}, "Nothing is left to score"),
        (["red", "blue"] * 4, None, {"data.max_length": 65}, "beyond the model's 64 positions"),
    ],
)
def test_mistakes_are_refused_before_the_folder_is_made(tmp_path, train, test, settings, message):
    def file(name, labels):
        content = [{"text": "it " * count, "label": label} for count, label in enumerate(labels, 1)]
        return write(tmp_path / name, content)

    files = {"train": file("train.jsonl", train), "test": test and file("test.jsonl", test)}
    with pytest.raises(UserError, match=message):
        bert_jax.finetune("classify", encoder(), out=tmp_path / "run", settings=settings, **files)
    assert not (tmp_path / "run").exists()


def test_each_folder_in_an_archive_is_a_source_of_its_own(tmp_path):
    tarfile.open(tmp_path / "RACE.tar.gz", "w:gz").close()
    identities = {source_identity(f"{tmp_path}/RACE.tar.gz/{part}") for part in ("train", "dev", "dev/high")}
    assert len(identities) == 3


def test_a_head_is_kept_only_for_the_same_labels():
    model = loaded("classify")
    start, head = model.bundle, np.asarray(model.params["classifier"]["kernel"])

    def first_head(start, labels):
        _, params = finetune.starting_point(start, replace(model.task, labels=labels), FinetuneConfig())
        return params["classifier"]["kernel"]

    shuffled = replace(start, labels=("red", "blue", "green"), params=with_classes(start.params, [2, 0, 1]))
    np.testing.assert_array_equal(first_head(shuffled, model.labels), head)
    assert not np.allclose(first_head(start, ("a", "b", "c")), head, atol=0.05)
    assert first_head(loaded("tag").bundle, ("a", "b")).shape == (32, 2)
    assert first_head(loaded("bilstm").bundle, ("a", "b")).shape == (32, 2)
