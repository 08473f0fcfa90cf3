"""Does the fast recipe keep its gain in a model twice as deep and twice as wide?"""

from ml_collections import ConfigDict
from screening import short_study


def get_config(scale: str) -> ConfigDict:
    study = short_study("qnli", "swaps")
    study.model, study.seeds = "fast-mini", 2
    study.pretrain.tokenizer.vocab_size = 2048  # as in the screens, so that only the size differs
    study.pretrain.train.steps = 200
    study.arms = {"fast-mini": {}, "plain": {"model.init": "neighbours", "objective": "mlm"}}
    return study
