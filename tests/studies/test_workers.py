"""What a launcher leaves to its workers."""

import os
import sys

import pytest

from bert_jax.models.bundle import save_bundle
from bert_jax.studies.workers import start_workers
from tests.commands import ROOT, launch
from tests.hub.toys import make_bundle
from tests.toy_study import write_toy_study

SCRIPT = """
import sys
from bert_jax.cli import app
from bert_jax.studies import launcher

def run_locally(runs, environments, *others):
    from jax._src import xla_bridge
    sys.exit(f"opened devices: {xla_bridge.backends_are_initialized()}, workers: {len(environments)}")

launcher.run_locally = run_locally
app(sys.argv[1:])
"""


def test_workers_share_no_folder_of_autotuning():
    with start_workers([{}]) as pool:
        assert pool.submit(os.getenv, "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES").result() == "none"


@pytest.mark.system
@pytest.mark.parametrize("continued", [False, True])
def test_the_launcher_opens_no_device_where_there_are_several_gpus(tmp_path, continued):
    home = write_toy_study(tmp_path)
    if continued:
        save_bundle(make_bundle("bert-tiny"), home / "start")
        settings = 'study.model, study.pretrain = "start", {"train.steps": 2, "data.max_length": 16}'
        study = (home / "rates.py").read_text().replace("    return", f"    {settings}\n    return")
        (home / "rates.py").write_text(study)
    given = {"program": [sys.executable, "-c", SCRIPT], "CUDA_VISIBLE_DEVICES": "0,1"}
    ended = launch(home, "run", "rates.py", "--workers=2", **given, PYTHONPATH=ROOT)
    assert ended.stderr.endswith("opened devices: False, workers: 2\n"), ended.stderr
    refused = launch(home, "run", "rates.py", "--set=finetune.data.max_length=9999", **given, PYTHONPATH=ROOT)
    assert "is beyond the model's" in refused.stderr
