"""Can a model pretrained on two CPU cores beat Google's BERT-Tiny?"""

from typing import Any

from clean_text import CLEAN_WIKIPEDIA
from ideas import cheap_muon
from ml_collections import ConfigDict

from bert_jax.studies.definition import new_study
from bert_jax.studies.public_data import DATA_DIR

RECIPE = {
    "model.num_layers": 4,
    "tokenizer.vocab_size": 8192,
    "tokenizer.lowercase": False,
    "data.weights": (3, 1),
    "data.short_length": 64,
    "data.short_share": 0.8,
    "train.optimizer": cheap_muon,
    "train.rate_scales": {"*/embeddings/tokens": 3},
    "train.steps": 9000,
}


def _finetuned(task: str, train: str, dev: str, metric: str, settings: dict[str, int]) -> dict[str, Any]:
    """There is one learning rate and no early stopping, so nothing is chosen on `dev`."""
    files = {"train": f"{DATA_DIR}/{train}", "dev": f"{DATA_DIR}/{dev}"}
    shared = {"data.max_length": 128, "train.learning_rate": 5e-4, "train.batch_size": 32}
    return {"task": task, **files, "metrics": [metric], "settings": shared | settings}


def _pairs(folder: str, count: int) -> dict[str, Any]:
    return {"task": "pairs", "test": f"{DATA_DIR}/{folder}", "settings": {"data.paradigm_pairs": count}}


def get_config(scale: str) -> ConfigDict:
    study = new_study()
    study.model, study.control = "fast-tiny", False
    study.corpus = CLEAN_WIKIPEDIA, f"{DATA_DIR}/gutenberg_books"
    study.arms = {"bert-tiny": {"checkpoint": "google/bert_uncased_L-2_H-128_A-2"}, "speedrun": RECIPE}
    study.seeds, study.finetune_seeds = 2, 3
    twice, subsets = {"train.epochs": 2}, "pair_subsets"
    squad = {"train.epochs": 1, "data.max_length": 256}
    study.tasks = {
        "sst2": _finetuned("glue/sst2", "glue/SST-2", "glue/SST-2", "accuracy", {"train.steps": 1500}),
        "stsb": _finetuned("glue/stsb", "glue/STS-B", "glue/STS-B", "spearman", {"train.epochs": 4}),
        "qnli": _finetuned(
            "glue/qnli", f"{subsets}/QNLI/train.json.gz", "glue/QNLI/dev.tsv.gz", "accuracy", twice
        ),
        "mnli": _finetuned(
            "glue/mnli", f"{subsets}/MNLI/train.json.gz", "nli_dev/mnli/dev.jsonl.gz", "accuracy", twice
        ),
        "ner": _finetuned("tag", "conll2003/eng.train.gz", "conll2003/eng.testb", "f1", twice),
        "squad": _finetuned("qa", "squad/train-v1.1-subset.json.gz", "xquad/xquad.en.json", "f1", squad),
        "zorro": _pairs("zorro", 200),
        "blimp": _pairs("blimp", 100),
    }
    return study
