"""Scores a finished model on data."""

from bert_jax.config.sections import HeldoutConfig
from bert_jax.data.labelled import Columns
from bert_jax.data.prepare import CorpusRequest, prepare_corpus
from bert_jax.data.pretraining import heldout_examples
from bert_jax.errors import UserError
from bert_jax.inference import Model
from bert_jax.models.forward import forward
from bert_jax.tasks import pretraining
from bert_jax.tasks.base import Scores
from bert_jax.tasks.catalogue import NamedTask, task_of
from bert_jax.tasks.checks import InputCounts

_MLM_LENGTH = 128


def evaluate(task_name: str, model: Model, source: str, columns: Columns) -> Scores:
    if task_name.lower() == "mlm":
        return Scores(_evaluate_mlm(model, source, columns), {})
    named = NamedTask.find(task_name)
    bundle = named.aligned(model.bundle)
    task = task_of(bundle, model.settings)
    records = named.read(source, "dev", columns)
    task.check_labels(records)
    features, counts = task.encode(records), InputCounts()
    counts.add(features, task.tokenizer)
    counts.report(task.max_length)
    scores = task.score(records, features, forward(model.module, bundle.params, features.examples))
    return Scores({"examples": len(records)} | scores.metrics, scores.details)


def _evaluate_mlm(model: Model, source: str, columns: Columns) -> dict[str, float]:
    """On a prepared corpus's held-out part, or on raw text as a whole; either way on a bounded sample."""
    if not model.bundle.heads.mlm:
        raise UserError("This model has no masked-language-model head. Choose a pretrained model that has.")
    request = CorpusRequest(
        (source,), model.tokenizer, heldout_fraction=None, encoding=columns.encoding, text_column=columns.text
    )
    corpus = prepare_corpus(request)
    part = corpus.heldout if corpus.heldout.num_tokens else corpus.train
    length = model.settings.get("max_length", min(_MLM_LENGTH, model.max_length))
    masked = heldout_examples(part, corpus.tokenizer, "doc-sentences", length, HeldoutConfig().max_tokens)
    return {"examples": len(masked)} | pretraining.mlm_metrics(
        model.module, model.params, masked, corpus.token_counts
    )
