"""Does the 80/10/10 split of masked, kept and random tokens matter? (BERT, Table 8)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import bert_ablation, scaled_tasks

METRICS = ("mnli/accuracy", "ner/f1", "ner-frozen/f1")
TABLE_8 = {
    "80/10/10": (0.842, 0.954, 0.949),
    "100/0/0": (0.843, 0.949, 0.940),
    "80/0/20": (0.841, 0.952, 0.946),
    "80/20/0": (0.844, 0.952, 0.947),
    "0/20/80": (0.837, 0.948, 0.946),
    "0/0/100": (0.836, 0.949, 0.946),
}
FROZEN = {"freeze": True, "features.layers": "concat4", "features.head": "bilstm", "train.epochs": 4}


def get_config(scale: str) -> ConfigDict:
    study = bert_ablation(scale)
    for name in TABLE_8:
        mask, keep, random = (int(percent) / 100 for percent in name.split("/"))
        study.arms[name] = {"masking.mask": mask, "masking.keep": keep, "masking.random": random}
    if scale != "demo":
        study.tasks = scaled_tasks(scale, "mnli", "ner")
        study.tasks["ner-frozen"] = study.tasks["ner"] | {"settings": FROZEN, "grid": {}}
        study.notes += ("Assumed: an uncased model, and sentences tagged without their documents.",)
    study.paper_source = "Devlin et al. 2019, Table 8: BERT-base, dev sets"
    study.paper = {arm: dict(zip(METRICS, row, strict=True)) for arm, row in TABLE_8.items()}
    study.claims = [
        Claim("Fine-tuning is robust to always masking", "100/0/0", "equal", "80/10/10", 0.005, METRICS[:2]),
        Claim("Frozen features suffer from it", "100/0/0", "worse", "80/10/10", 0.009, METRICS[2:]),
        Claim("Only random tokens are worse", "0/0/100", "worse", "80/10/10", 0.005),
    ]
    return study
