"""Scores as plain functions on arrays and lists. Every score is a fraction, not a percentage."""

from bert_jax.metrics.classification import class_details, classification_metrics, multilabel_metrics
from bert_jax.metrics.regression import correlations, regression_metrics
from bert_jax.metrics.retrieval import (
    RETRIEVAL_DEPTH,
    RETRIEVAL_METRICS,
    average_precision,
    query_scores,
    ranking,
    retrieval_metrics,
)
from bert_jax.metrics.squad import best_no_answer_threshold, squad_metrics
from bert_jax.metrics.tagging import entity_details, entity_spans, is_entity_scheme, tagging_metrics
