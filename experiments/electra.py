"""Does detecting replaced tokens beat predicting masked ones, at equal FLOPs? (ELECTRA, Table 5)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import roberta_ablation


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "mnli", "qnli", "mrpc", "sst2")
    study.pretrain.data.format, study.pretrain.nsp = "doc-sentences", False
    study.arms = {"mlm": {"objective": "mlm"}, "electra": {"objective": "electra"}}
    if scale == "demo":  # the other tasks need a decoder
        study.tasks = {name: study.tasks[name] for name in ("moved", "era")}
    study.equal = "flops"
    study.notes += (
        "The generator's FLOPs count, so ELECTRA takes fewer steps. Both arms have the same masking and "
        "learning rate, which were not chosen for ELECTRA. It saves no decoder, and so has no mlm_loss.",
        "Clark et al. 2020, Table 5, give 85.0 against BERT's 82.2 as an average over GLUE, which this table "
        "doesn't compute. The claim asks for that gain on each task.",
    )
    study.claims = [Claim("Detecting replaced tokens is better", "electra", "better", "mlm", 0.028)]
    return study
