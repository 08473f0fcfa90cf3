import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import bert_jax
from bert_jax.cli import app
from bert_jax.errors import UserError
from tests.tasks import planted
from tests.tasks.planted import SETTINGS, encoder, trained, write

LAUNCH = Path(__file__).resolve().parents[2] / "launch.py"


@pytest.fixture
def command(capsys):
    def run(*words, model=None):
        model = model or trained("classify").out
        capsys.readouterr()
        app([*map(str, words), "--model", str(model), "--precision", "float32"], standalone_mode=False)
        return capsys.readouterr().out

    return run


def labels(output):
    return [json.loads(line)["label"] for line in output.splitlines()]


def test_each_line_gets_one_answer_in_order(command, tmp_path):
    (tmp_path / "in.txt").write_text("it is red\n\nthe blue of it\n\n\nand green\n")
    found = labels(command("predict", tmp_path / "in.txt"))
    assert (len(found), found[0], found[2], found[5]) == (6, "red", "blue", "green")


def test_a_table_keeps_its_columns(command, tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text('id;Text;label\n007;"it is\nred";NA\n008;;\n009;the blue, of it;x\n')
    assert command("predict", source, "--out", out) == ""
    header, *rows = csv.reader(io.StringIO(out.read_text()))
    assert header == ["id", "Text", "label", "predicted_label", "score"]
    assert [rows[0][:4], rows[1][:3], rows[2][:4]] == [
        ["007", "it is\nred", "NA", "red"],
        ["008", "", ""],
        ["009", "the blue, of it", "x", "blue"],
    ]
    with pytest.raises(UserError, match="is the input file"):
        command("predict", source, "--out", source)


def test_a_bad_row_leaves_an_earlier_output_alone(command, tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.csv"
    source.write_text('{"text": "red"}\n{"text": \n')
    out.write_text("earlier")
    with pytest.raises(UserError, match=r"in\.jsonl:2"):
        command("predict", source, "--out", out, "--overwrite")
    assert out.read_text() == "earlier"


def test_piped_rows_before_a_bad_one_are_answered(command, monkeypatch, capsys):
    piped = io.BytesIO(b'{"text": "it is red"}\n{"text": "the blue"}\n{"text": \n{"text": "green"}\n')
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(piped)))
    with pytest.raises(UserError, match="stdin:3"):
        command("predict", "-")
    assert labels(capsys.readouterr().out) == ["red", "blue"]


def test_a_piped_table_is_not_taken_for_plain_lines(command, monkeypatch):
    piped = io.BytesIO(b"id,message\n1,red\n")
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(piped)))
    with pytest.raises(UserError, match="stdin:1 has no columns for --text"):
        command("predict", "-", "--text", "message")


def test_a_pipe_is_answered_line_by_line_until_its_reader_leaves():
    words = [sys.executable, LAUNCH, "predict", "-", "--model", trained("classify").out]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, text=True, bufsize=1, **pipes) as process:
        for colour in ("red", "blue"):
            process.stdin.write(f"it is the {colour}\n")
            assert labels(process.stdout.readline()) == [colour]
        process.stdout.close()
        process.stdin.write("green\n")  # and standard input stays open
        assert (process.wait(timeout=120), process.stderr.read()) == (1, "")


def test_evaluate_prints_for_programs_and_for_people(command):
    run = trained("classify")
    found = json.loads(command("evaluate", "classify", "--data", run.test, "--json"))
    assert (found["examples"], found["accuracy"]) == (40, run.metrics["accuracy"])
    lines = [line.split() for line in command("evaluate", "classify", "--data", run.test).splitlines()]
    assert ["accuracy", f"{found['accuracy']:.4f}"] in lines
    assert [line[0] for line in lines if line][-3:] == ["blue", "green", "red"]


def test_fill_mask_prints_tokens_with_scores(command):
    found = json.loads(command("fill-mask", "it is [MASK]", "--json", "--top-k", 3, model=encoder()))
    assert [list(guess) for guess in found] == [["token", "score"]] * 3
    first = command("fill-mask", "it is [MASK]", model=encoder()).splitlines()[0]
    assert first == f"{found[0]['score']:.3f}  {found[0]['token']}"


def test_a_model_reads_the_columns_that_it_was_trained_on(command, tmp_path):
    mails = [
        {"text": "it is", "label": "x", "title": x["text"], "hue": x["label"]}
        for x in planted.rows("classify", 400, 0)
    ]
    data, run = write(tmp_path / "mails.jsonl", mails), tmp_path / "run"
    bert_jax.finetune("classify", encoder(), data, run, settings=SETTINGS, text="title", label="hue")
    assert labels(command("predict", data, model=run)) == [mail["hue"] for mail in mails]
    assert json.loads(command("evaluate", "classify", "--data", data, "--json", model=run))["accuracy"] == 1
    assert len(set(labels(command("predict", data, "--text", "text", model=run)))) == 1
