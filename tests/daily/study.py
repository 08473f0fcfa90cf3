"""The toy study of a researcher's daily work, and ways to look at its runs."""

from pathlib import Path

from tests.corpora import TINY_RUN

PRETRAIN = TINY_RUN | {
    "model.num_layers": 1,
    "train.optimizer": "adamw",
    "train.steps": 6,
    "train.decay": 0.5,
}
STUDY = f"""'''Does <more> masking help?'''
from bert_jax.studies.definition import new_study
from numbers_of_mine import RATES

def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.control = "stories.jsonl", 2, False
    study.pretrain = {PRETRAIN}
    study.arms = {{"low": {{"masking.rate": 0.2}}, "high": {{"masking.rate": 0.4}}}}
    study.tasks = {{
        "animal": {{"task": "classify", "train": "animals.csv", "grid": {{"train.learning_rate": RATES}}}},
        "probe": {{"task": "probe/classify", "train": "animals.csv"}},
    }}
    study.finetune.train.update(steps=4, batch_size=8, learning_rate=0.5)
    return study
"""
BRANCHED = {"branch_at": "decay", "settings": {"train.snapshot_every": 2}, "tasks": ["probe"]}


def weights(run, part="model"):
    return Path(run, part, "model.safetensors").read_bytes()


def pretraining(results):
    return results.runs().query("stage == 'pretrain'").set_index(["arm", "seed"])


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/result.json")}
