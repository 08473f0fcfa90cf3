"""The objective that a run's settings name."""

from typing import Any

from bert_jax.config.pieces import broken, resolve
from bert_jax.config.sections import PretrainConfig
from bert_jax.objectives.base import Objective
from bert_jax.objectives.masked_lm import MaskedLM
from bert_jax.objectives.next_token import NextToken
from bert_jax.objectives.overlap import Overlap

OBJECTIVES = {"mlm": MaskedLM, "overlap": Overlap, "next-token": NextToken}


def objective_of(config: PretrainConfig, *others: Any) -> Objective:
    kind = resolve(config.objective, OBJECTIVES)
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise broken(kind, "is not an objective. Derive it from Objective or MaskedLM.")
    return kind(config, *others)
