"""Is the order of two segments a better question than NSP's? (ALBERT, Table 5)

A random second segment can be told by its topic alone. Two segments that have changed places can't.
"""

from ml_collections import ConfigDict

from bert_jax.objectives.sentence_order import order_accuracy
from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import bert_ablation


def get_config(scale: str) -> ConfigDict:
    study = bert_ablation(scale, "squad", "squad2", "mnli", "sst2", "race")
    study.tasks = {name: task | {"as_paper": False} for name, task in study.tasks.items()}
    consecutive = {"data.format": "consecutive-pair", "nsp": False}
    study.arms = {
        "neither": consecutive,
        "nsp": {"data.format": "segment-pair", "nsp": True, "heldout.evaluators": [order_accuracy]},
        "order": consecutive | {"objective": "sentence-order"},
    }
    study.notes += (
        "The paper's model is ALBERT, whose layers share their weights; these don't. Assumed: the arm with "
        "neither loss keeps consecutive pairs. It has no pair head, so neither accuracy is scored for it.",
        "The arms see equal numbers of tokens, but not the same text: a consecutive pair is cut to fit.",
        "The paper's downstream averages, not computed here: neither 79.0, NSP 79.2, order 80.1.",
    )
    study.paper_source = "Lan et al. 2020, Table 5"
    study.paper = {
        "nsp": {"nsp_accuracy": 0.905, "sop_accuracy": 0.520},
        "order": {"nsp_accuracy": 0.789, "sop_accuracy": 0.865},
    }
    study.claims = [
        Claim("NSP does not teach the order", "nsp", "worse", "order", 0.345, ("sop_accuracy",)),
        Claim("Predicting the order helps downstream", "order", "better", "neither", 0.011),
        Claim("It helps more than NSP does", "order", "better", "nsp", 0.009),
    ]
    return study
