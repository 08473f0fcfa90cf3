"""How short a run learns next-sentence prediction?"""

from ml_collections import ConfigDict
from screening import short_study


def get_config(scale: str) -> ConfigDict:
    study = short_study()
    study.pretrain.data.format, study.pretrain.nsp = "segment-pair", True
    # Whole words, and few of them masked, make what two segments share telling.
    study.pretrain.tokenizer.vocab_size, study.pretrain.masking.rate = 8192, 0.1
    study.pretrain.heldout.max_tokens = 262_144
    study.arms = {f"{steps}-steps": {"train.steps": steps} for steps in (1000, 2000)}
    return study
