"""How far does the record's recipe get in 500 steps?"""

import record
from ml_collections import ConfigDict


def get_config(scale: str) -> ConfigDict:
    study = record.get_config(scale)
    study.arms = {"speedrun": record.RECIPE | {"train.steps": 500}}
    study.seeds = study.finetune_seeds = 1
    return study
