import logging
import sys
import unicodedata

from bert_jax import progress
from bert_jax.cli.printing import print_scores
from bert_jax.errors import UserError, printable
from tests.commands import launch
from tests.results import fakes
from tests.test_progress import Terminal


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[2Jb\r\x9b\u202e\udcff") == r"a\x1b[2Jb\r\x9b\u202e\udcff"
    shown = printable("".join(map(chr, range(0x10000))))
    assert {each for each in shown if unicodedata.category(each) in ("Cc", "Cs")} == {"\n"}


def test_text_of_any_script_stays_as_it_is():
    text = "می\u200cخواهم 日本語\u3000कुल 👩\u200d🔬 1\u00a0000 C:\\x\nnext"
    assert printable(text) == text


def test_messages_notes_bars_and_scores_stay_text(capsys, monkeypatch):
    name, shown = "\x1b]0;owned\x07", r"\x1b]0;owned\x07"
    assert str(UserError(f"No label {name}.")) == f"No label {shown}."
    print_scores({"metrics": {name: 1}, "details": {name: [{"label": name}]}, "notes": [name]}, False)
    assert capsys.readouterr().out.count(shown) == 4
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress.showing():
        logging.getLogger("bert_jax.test").warning("Note %s", name)
        progress.report(f"Arm {name}", 1, 2, "[/loss]")
    assert all(text in terminal.getvalue() for text in (f"Note {shown}", f"Arm {shown}", "[/loss]"))


def test_the_system_errors_file_name_stays_text(tmp_path):
    (tmp_path / "a\x1b[2J").touch()
    ended = launch(tmp_path, "report", fakes.finetuning(tmp_path / "run", 0.5), "--out", "a\x1b[2J/b.html")
    assert ended.returncode == 1 and r"a\x1b[2J" in ended.stderr and "\x1b" not in ended.stderr
