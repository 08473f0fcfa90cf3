"""Do NSP and reading in both directions matter? (BERT, Table 5)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import bert_ablation

METRICS = ("mnli/accuracy", "qnli/accuracy", "mrpc/accuracy", "sst2/accuracy", "squad/f1")
TABLE_5 = {
    "bert": (0.844, 0.884, 0.867, 0.927, 0.885),
    "no-nsp": (0.839, 0.849, 0.865, 0.926, 0.879),
    "left-to-right": (0.821, 0.843, 0.775, 0.921, 0.778),
}


def get_config(scale: str) -> ConfigDict:
    study = bert_ablation(scale, "mnli", "qnli", "mrpc", "sst2", "squad")
    study.arms = {
        "bert": {"nsp": True},
        "no-nsp": {"nsp": False},
        "left-to-right": {"nsp": False, "objective": "next-token", "model.causal": True},
    }
    study.notes += (
        "Assumed: the arms without NSP keep the pairs. The left-to-right model stays causal when fine-tuned, "
        "and is mean-pooled, as its [CLS] sees nothing. The paper's row with a BiLSTM is not run.",
    )
    study.paper_source = "Devlin et al. 2019, Table 5: BERT-base, dev sets"
    study.paper = {arm: dict(zip(METRICS, row, strict=True)) for arm, row in TABLE_5.items()}
    study.claims = [
        Claim(
            "Dropping NSP hurts",
            "no-nsp",
            "worse",
            "bert",
            0.015,
            ("mnli/accuracy", "qnli/accuracy", "squad/f1"),
        ),
        Claim("Reading one way hurts", "left-to-right", "worse", "no-nsp", 0.044),
    ]
    return study
