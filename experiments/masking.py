"""Are fresh masks better than fixed ones? (RoBERTa, Table 1)

The arms see the same pairs in the same order. The paper's 40 epochs show each of 10 static masks 4 times.
"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import UNTUNED, roberta_ablation


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "squad2", "mnli", "sst2")
    study.pretrain.data.format, study.pretrain.nsp = "segment-pair", True
    # In a short run, 40 epochs leave so little text that every arm memorises it.
    copies = {"demo": 1, "small": 2, "paper": 10}[scale]
    static = f"static-{copies}"
    study.arms = {
        static: {"masking.mode": "static", "masking.copies": copies},
        "static-1": {"masking.mode": "static", "masking.copies": 1},
        "dynamic": {"masking.mode": "dynamic"},
    }
    if scale != "paper":
        study.corpus_epochs = 4 * copies
        study.notes += (
            f"The corpus is a sample, sized so that each mask of {static} recurs 4 times, as in the paper.",
        )
    if scale == "demo":
        study.pretrain.train.steps = 2000
    if scale == "paper":
        study.notes += (UNTUNED,)
    study.paper_source = "Liu et al. 2019, Table 1: BERT-base, 1M steps, dev sets, median of 5 seeds"
    study.paper = {
        "static-10": {"squad2/f1": 0.783, "mnli/accuracy": 0.843, "sst2/accuracy": 0.925},
        "dynamic": {"squad2/f1": 0.787, "mnli/accuracy": 0.840, "sst2/accuracy": 0.929},
    }
    study.claims = [
        Claim("Dynamic masking is as good as static, or better", "dynamic", "no-worse", static, 0.004)
    ]
    return study
