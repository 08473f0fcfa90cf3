"""What users stored with the first release still opens, and gives the same figures. See make.py."""

import json
import shutil
from pathlib import Path

import pytest

import bert_jax
from tests.commands import launch
from tests.released.make import FILES, MASKED, RUNS, TEXTS

FIGURES = json.loads((FILES / "figures.json").read_text())
# The upgrade step in CHANGELOG.md for the `fast-*` presets. These runs set their own learning rate.
FIRST_FAST_RECIPE = {
    "objective": "mlm",
    "model.rope_theta": "10000",
    "model.init": "normal",
    "model.init_std": "0.02",
    "model.attention_bias": "false",
    "model.windows": "2,0",
    "train.decay": "0.3",
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))


def assert_has(found, expected, tolerance=1e-5):
    """Later releases may add fields."""
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=tolerance)


def assert_same_table(rows, name):
    found = {(row["arm"], row["metric"]): row for row in rows}
    for row in FIGURES["tables"][name]:
        # These two follow the correction for many tests, which now rests on the primary score.
        kept = {key: value for key, value in row.items() if key not in ("p_corrected", "detectable")}
        assert_has(found[row["arm"], row["metric"]], kept)


def repeat(name):
    function, arguments = RUNS[name]
    if arguments["model"] == "fast-tiny":
        arguments = arguments | {"settings": FIRST_FAST_RECIPE | arguments["settings"]}
    return getattr(bert_jax, function)(out=name, reuse=True, **arguments)


def metrics_of(name):
    metrics = json.loads((FILES / name / "result.json").read_text())["metrics"]
    return {key: value for key, value in metrics.items() if not key.endswith("_per_second")}


@pytest.mark.parametrize("name", RUNS)
def test_a_model_predicts_the_same(name):
    model = bert_jax.load(name, "float32")
    found = model.predict(TEXTS) if name == "tuned" else model.fill_mask(MASKED)
    for one, expected in zip(found, FIGURES["predictions"][name], strict=True):
        assert_has(one, expected)


@pytest.mark.parametrize("name", ["study", *RUNS])
def test_a_table_has_the_same_figures(name):
    assert_same_table(json.loads(bert_jax.table(name).format("json")), name)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_is_found(name):
    assert_has(repeat(name), metrics_of(name), tolerance=0)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_resumes_on_its_corpus_to_the_same_figures(name, caplog):
    Path(name, "result.json").unlink()
    shutil.rmtree(Path(name, "model"))
    with caplog.at_level("INFO", "bert_jax"):
        assert_has(repeat(name), metrics_of(name), tolerance=1e-4)
    assert "resuming after step 3" in caplog.text


def test_a_study_is_found_whole():
    before = set(Path("study").glob("*/*/result.json"))
    recipe = [f"--set={key}={value}" for key, value in FIRST_FAST_RECIPE.items()]
    done = launch(Path.cwd(), "run", "rates.py", "--out", "study", "--reuse", *recipe)
    assert done.returncode == 0, done.stderr
    assert set(Path("study").glob("*/*/result.json")) == before
    assert_same_table(json.loads(bert_jax.table("study").format("json")), "study")
