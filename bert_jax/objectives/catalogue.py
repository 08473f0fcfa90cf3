"""The objective that a run's settings name."""

from dataclasses import replace
from typing import Any

from bert_jax.config.pieces import broken, resolve
from bert_jax.config.sections import PretrainConfig
from bert_jax.errors import UserError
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


def for_shapes_alone(config: PretrainConfig, purpose: str) -> PretrainConfig:
    """An objective that needs no tokenizer or teacher. `overlap` loses its head, which has two outputs."""
    if config.objective not in OBJECTIVES:
        raise UserError(f"Only the objectives {', '.join(OBJECTIVES)} can be {purpose}.")
    return replace(config, objective="mlm", options=()) if config.objective == "overlap" else config
