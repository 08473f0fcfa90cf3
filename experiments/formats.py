"""Which input format is best? (RoBERTa, Table 2)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import UNTUNED, roberta_ablation

METRICS = ("squad/f1", "squad2/f1", "mnli/accuracy", "sst2/accuracy", "race/accuracy")
TABLE_2 = {
    "segment-pair+nsp": (0.904, 0.787, 0.840, 0.929, 0.642),
    "sentence-pair+nsp": (0.887, 0.762, 0.829, 0.921, 0.630),
    "full-sentences": (0.904, 0.791, 0.847, 0.925, 0.648),
    "doc-sentences": (0.906, 0.797, 0.847, 0.927, 0.656),
}


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "squad", "squad2", "mnli", "sst2", "race")
    study.arms = {arm: {"data.format": arm.removesuffix("+nsp"), "nsp": "nsp" in arm} for arm in TABLE_2}
    if scale == "paper":
        study.notes += (UNTUNED,)
    study.paper_source = "Liu et al. 2019, Table 2: BERT-base, 1M steps, dev sets, median of 5 seeds"
    study.paper = {arm: dict(zip(METRICS, row, strict=True)) for arm, row in TABLE_2.items()}
    study.claims = [
        Claim("Single sentences hurt", "sentence-pair+nsp", "worse", "segment-pair+nsp", 0.015),
        Claim("Dropping NSP costs nothing", "full-sentences", "no-worse", "segment-pair+nsp", 0.004),
        Claim(
            "Staying in one document is slightly better", "doc-sentences", "better", "full-sentences", 0.004
        ),
    ]
    return study
