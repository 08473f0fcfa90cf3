import io
import logging
import sys

from bert_jax import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_and_each_note_once(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with progress.showing():
        progress.report("[b] arm", 30, 100, "loss 4.2")
        for _ in range(2):
            logging.getLogger("bert_jax.test").warning("look here")
    shown = terminal.getvalue()
    assert "[b] arm" in shown and "30/100" in shown and "loss 4.2" in shown
    assert shown.count("Note: look here") == 1
    assert sys.stderr is terminal and not logging.getLogger("bert_jax").handlers


def test_a_study_shows_its_progress_and_not_each_runs_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    log = logging.getLogger("bert_jax.test")
    with progress.showing():
        log.info("a single run", extra=progress.ROUTINE)
        progress.report_study(3, 8, "about 40 s left")
        log.info("one run of many", extra=progress.ROUTINE)
        log.warning("look here")
    lines = ["a single run", "3 of 8 runs have ended, about 40 s left.", "Note: look here"]
    assert capsys.readouterr().err.splitlines() == lines


def test_a_program_that_sets_the_level_keeps_its_own_logging(caplog, capsys):
    with caplog.at_level(logging.INFO, "bert_jax"), progress.showing():
        progress.report("run", 1, 2, "loss 1")
    assert caplog.messages == ["run: step 1/2  loss 1"] and not capsys.readouterr().err
