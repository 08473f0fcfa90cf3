"""Does next-sentence prediction help? (RoBERTa, Table 2)

"No NSP" is two experiments: dropping the loss, and then dropping the pairs as well.
"""

from ml_collections import ConfigDict

from bert_jax.studies.loading import study_config


def get_config(scale: str) -> ConfigDict:
    study = study_config("formats", scale)
    study.arms = {
        "segment-pair+nsp": {"data.format": "segment-pair", "nsp": True},
        "segment-pair": {"data.format": "segment-pair", "nsp": False},
        "full-sentences": {"data.format": "full-sentences", "nsp": False},
    }
    study.paper = {arm: figures for arm, figures in study.paper.items() if arm in study.arms}
    study.claims = [claim for claim in study.claims if claim.arm in study.arms]
    return study
