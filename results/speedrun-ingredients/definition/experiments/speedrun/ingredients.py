"""What is each part of the fast recipe worth? Each arm takes one out."""

from ml_collections import ConfigDict
from screening import short_study


def get_config(scale: str) -> ConfigDict:
    study = short_study("qnli", "swaps")
    study.arms = {
        "fast-tiny": {},
        "no-overlap-loss": {"objective": "mlm"},
        "no-matching-start": {"model.init": "neighbours"},
        "neither": {"preset": "fast-demo"},
        "no-start-at-all": {"model.init": "normal"},
        "adamw": {"train.optimizer": "adamw", "train.learning_rate": 3e-3},
    }
    return study
