"""Published checkpoints and recipes score here what they score in PyTorch."""

import gzip
import statistics

import pytest

from tests.commands import launch_json

pytestmark = pytest.mark.acceptance

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ANSWERS = "distilbert/distilbert-base-cased-distilled-squad"


@pytest.mark.parametrize(
    ("task", "model", "data", "expected", "tolerance"),
    [
        ("glue/sst2", SENTIMENT, "glue/SST-2/dev.tsv", {"accuracy": 0.9106}, 0.001),
        ("tag", "dslim/bert-base-NER", "conll2003/eng.testa", {"f1": 0.9515}, 0.001),
        ("tag", "dslim/bert-base-NER", "conll2003/eng.testb", {"f1": 0.9129}, 0.001),
        ("qa", ANSWERS, "xquad/xquad.en.json", {"exact_match": 0.700, "f1": 0.815}, 0.005),
        ("qa", ANSWERS, "squad/dev-v1.1.json.gz", {"exact_match": 0.796, "f1": 0.870}, 0.005),
    ],
)
def test_checkpoint(shared_data, task, model, data, expected, tolerance):
    found = launch_json(
        "evaluate", task, "--model", model, "--data", shared_data / data, "--precision", "float32"
    )
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_bfloat16_scores_as_float32_does(shared_data):
    data = shared_data / "glue/SST-2/dev.tsv"
    found = launch_json(
        "evaluate", "glue/sst2", "--model", SENTIMENT, "--data", data, "--precision", "bfloat16"
    )
    assert found["accuracy"] == pytest.approx(0.9106, abs=0.003)


def test_paris():
    best = launch_json(
        "fill-mask",
        "--model",
        "google-bert/bert-base-uncased",
        "The capital of France is [MASK].",
        "--precision",
        "float32",
    )[0]
    assert best == {"token": "paris", "score": pytest.approx(0.417, abs=0.001)}


def test_banking77_in_three_epochs(shared_data, tmp_path):
    data = ["--train", shared_data / "banking77/train.csv", "--dev", shared_data / "banking77/test.csv"]
    recipe = ["--set", "train.epochs=3", "--set", "train.learning_rate=1e-3"]
    found = launch_json(
        "finetune",
        "classify",
        "--model",
        "google/bert_uncased_L-2_H-128_A-2",
        *data,
        *recipe,
        "--out",
        tmp_path,
    )
    assert found["accuracy"] >= 0.835


def test_mrpc_with_berts_recipe(shared_data, tmp_path):
    def accuracy(seed):
        command = [
            "finetune",
            "glue/mrpc",
            "--model",
            "google-bert/bert-base-uncased",
            "--train",
            shared_data / "glue",
        ]
        for setting in (f"seed={seed}", "train.epochs=3", "train.learning_rate=2e-5", "data.max_length=128"):
            command += ["--set", setting]
        return launch_json(*command, "--out", tmp_path / str(seed))["accuracy"]

    first = accuracy(0)
    assert first >= 0.84 or statistics.median([first, accuracy(1), accuracy(2)]) >= 0.84


def test_roberta_on_blimp(shared_data, tmp_path):
    """Every 50th pair of each paradigm. The figure is phueb/UnMasked's, which masks each piece on its own."""
    for path in sorted((shared_data / "blimp").glob("*.jsonl.gz")):
        (tmp_path / path.stem).write_bytes(b"\n".join(gzip.decompress(path.read_bytes()).splitlines()[::50]))
    model = "FacebookAI/roberta-base"
    found = launch_json(
        "evaluate", "pairs", "--model", model, "--data", tmp_path, "--each-piece", "--precision", "float32"
    )
    print(found)
    assert found["examples"] == 67 * 20
    assert found["accuracy"] == pytest.approx(0.855, abs=0.02)
