"""Reads labelled files and inputs for prediction, splits them and checks them. See docs/data-files.md."""

from bert_jax.data.labelled.choices import read_choices
from bert_jax.data.labelled.glue import GLUE, GlueTask, glue_task, read_glue
from bert_jax.data.labelled.inputs import read_inputs
from bert_jax.data.labelled.labels import label_ids
from bert_jax.data.labelled.matches import read_matches
from bert_jax.data.labelled.predictions import PredictionWriter
from bert_jax.data.labelled.questions import read_questions
from bert_jax.data.labelled.records import (
    ChoiceRecord,
    Columns,
    Query,
    QuestionRecord,
    TaggedRecord,
    TextRecord,
)
from bert_jax.data.labelled.splits import Record, audit, split_records
from bert_jax.data.labelled.tagged import read_tagged
from bert_jax.data.labelled.texts import read_texts
from bert_jax.data.labelled.words import split_words
