"""The command line in processes of its own, as users run it."""

import os
import signal

import pytest

from bert_jax.studies.loading import bundled_studies
from tests.commands import launch, start, wait_for
from tests.toy_study import table_rows, weights, write_toy_study


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_toy_study(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def finished(home):
    done = launch(home, "run", "rates.py", "--workers", 1)
    assert done.returncode == 0, done.stderr
    return done


def test_a_study_runs_from_text_to_table(home, finished):
    assert "30 documents, 180 sentences" in finished.stderr
    assert "demo" not in finished.stdout and "word frequencies" in finished.stdout
    assert "Made 12 run(s)" in finished.stderr and "60 steps" not in finished.stderr
    rows = table_rows(home, "runs/rates-demo")
    assert rows["fast", "mlm_loss"]["delta"] < -0.3 and rows["fast", "unigram_loss"]["delta"] == 0
    assert rows["no-pretraining", "animal/accuracy"]["n"] == 2
    assert launch(home, "status", "runs/rates-demo").stdout.count("finished") == 12
    assert launch(home, "cancel", "runs/rates-demo").stdout == "Cancelled 0 job(s).\n"


def test_a_finished_study_is_reprinted_without_jax(home, finished):
    again = launch(home, "run", "rates.py", PYTHONPROFILEIMPORTTIME=1)
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert again.stdout == finished.stdout
    assert "numpy" in imported and "jax" not in imported


def test_another_study_takes_the_runs_that_it_shares(home, finished):
    (home / "sequel.py").write_text((home / "rates.py").read_text())
    sequel = launch(home, "run", "sequel.py")
    assert "the study rates has finished are copied" in sequel.stderr and "Made" not in sequel.stderr
    assert weights(home / "runs/sequel-demo") == weights(home / "runs/rates-demo") != {}


@pytest.mark.system
def test_a_continued_model_is_set_against_its_start(home, finished):
    (start,) = home.glob("runs/rates-demo/pretrain/fast-seed0-*")
    (home / "more.py").write_text(
        "from bert_jax.studies.definition import Claim\nfrom bert_jax.studies.loading import study_config\n"
        "def get_config(scale):\n"
        "    study = study_config('rates.py', scale)\n"
        f"    study.model = {str(start)!r}\n"
        "    study.pretrain = {'train.steps': 5, 'train.batch_size': 8, 'data.max_length': 32}\n"
        "    study.claims = [Claim('It helps', 'fast', 'better', 'no-pretraining', 0.01)]\n"
        "    return study"
    )
    done = launch(home, "run", "more.py", "--seeds", "auto", "--max-seeds", 2, "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert "starting-model, the control," in done.stdout and "better than starting-model" in done.stdout
    control = table_rows(home, "runs/more-demo")["starting-model", "mlm_loss"]
    assert control["n"] == 2 and control["delta"] is not None


@pytest.mark.system
def test_a_killed_study_ends_with_the_same_bits(home, finished):
    arguments = ["run", "rates.py", "--out", "killed", "--arms", "fast", "--seeds", "1"]
    own_cache = {"BERT_JAX_CACHE": home / "cache"}  # which knows no other study to copy from
    process = start(home, *arguments, **own_cache)
    wait_for(lambda: list(home.glob("killed/pretrain/fast*/checkpoints/[123]0")), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert "stopped" in launch(home, "status", "killed").stdout

    resumed = launch(home, *arguments, **own_cache)
    assert "resuming after step" in resumed.stderr, resumed.stderr
    models = weights(home / "killed")
    assert len(models) == 4 and models.items() <= weights(home / "runs/rates-demo").items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nps"], "Did you mean 'nsp'"),
        (["run", "rates.py", "--set", "train.learning_rate=1"], "arms of this study set train.learning_rate"),
        (["run", "rates.py", "--set", "finetune.train.epoch=1"], "Did you mean 'train.epochs'"),
        (["run", "rates.py", "--set", "finetune.data.max_length=600"], "nearest valid length is 512"),
        (["run", "rates.py", "--corpus", "nothing.txt"], "No file or folder matches 'nothing.txt'"),
        (["run", "rates.py", "--tasks", "animals"], "Did you mean 'animal'"),
        (["run", "rates.py", "--slurm", "rates.py"], "is not TOML"),
        (["run", "rates.py", "--out", "."], "is not a study's folder"),
        (["table", "."], "neither a study's folder nor a run's"),
    ],
)
def test_a_mistake_gets_one_line_and_trains_nothing(home, arguments, message):
    before = set(home.rglob("*"))
    failed = launch(home, *arguments)
    assert failed.returncode == 1 and message in failed.stderr.splitlines()[-1]
    assert "Traceback" not in failed.stderr and not failed.stdout
    assert set(home.rglob("*")) == before


def test_list_names_the_bundled_studies(home):
    listed = [line.split()[0] for line in launch(home, "list").stdout.splitlines()]
    assert listed == list(bundled_studies()) and {"nsp", "masking", "ladder-time"} < set(listed)
