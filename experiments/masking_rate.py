"""Is 15% the best share of tokens to mask?"""

from ml_collections import ConfigDict

from bert_jax.studies.scales import roberta_ablation


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "mnli", "sst2", "squad")
    study.pretrain.data.format, study.pretrain.nsp = "doc-sentences", False
    study.grid = {"masking.rate": [0.15, 0.3, 0.4, 0.8]}
    study.notes += (
        "Wettig et al. 2023 find 40% better than 15% for large models. No model here is that large, "
        "so the study tests no claim of theirs.",
    )
    return study
