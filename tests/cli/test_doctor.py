import json
from types import SimpleNamespace

import jax
import pytest
from typer.testing import CliRunner

from bert_jax.backend import hardware
from bert_jax.backend.attention import Attention
from bert_jax.cli import app
from bert_jax.runs import doctor
from bert_jax.training import checkpoints

SMALL = ["tokenizer.vocab_size=64", "model.num_layers=1", "data.max_length=16", "train.steps=2"]


def examine(folder, *arguments):
    settings = [f"--set={each}" for each in SMALL]
    return CliRunner().invoke(
        app, ["doctor", "--model=bert-tiny", f"--folder={folder}", *settings, *arguments]
    )


def test_a_sound_machine_passes_and_nothing_is_left(tmp_path):
    done = examine(tmp_path, "--json")
    assert done.exit_code == 0, done.output
    report = json.loads(done.stdout)
    passed = {check["name"] for check in report["checks"] if check["passed"]}
    assert passed >= {"xla attention in float32", "xla attention in bfloat16", "checkpoint"}
    assert report["versions"]["jax"] == jax.__version__ and report["memory"]["host_peak"] > 2**27
    assert report["speed"]["tokens_per_second"] > 0 and not list(tmp_path.iterdir())


def test_wrong_gradients_a_refusal_and_a_bad_disk_are_all_reported(tmp_path, monkeypatch):
    attend, save = Attention.__call__, checkpoints._save_arrays

    def faulty(self, query, *others):
        """The right loss, with a fifth of the queries' gradient missing."""
        if self.backend.precision == "bfloat16":
            raise RuntimeError("no such kernel")
        return attend(self, 0.8 * query + jax.lax.stop_gradient(0.2 * query), *others)

    def on_the_devices(*given, sound=doctor._on_the_devices):
        with monkeypatch.context() as patch:
            patch.setattr(Attention, "__call__", faulty)
            return sound(*given)

    monkeypatch.setattr(doctor, "_on_the_devices", on_the_devices)
    monkeypatch.setattr(checkpoints, "_save_arrays", lambda path, x: save(path, {k: 0 * x[k] for k in x}))
    done = examine(tmp_path)
    assert done.exit_code == 1 and "tokens/s" in done.stdout
    for line in ("float32: loss off by", "bfloat16: RuntimeError: no such kernel"):
        assert f"FAILED    xla attention in {line}" in done.stdout
    assert "FAILED    checkpoint" in done.stdout


@pytest.mark.parametrize(("kind", "rate"), [("TPU v4", 275), ("TPU v5 lite", 197), ("TPU v5p", 459)])
def test_tpus_have_a_nominal_rate(monkeypatch, kind, rate):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(device_kind=kind)])
    assert hardware.peak_flops("bfloat16") == rate * 1e12 * jax.device_count()
