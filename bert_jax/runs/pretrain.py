"""A pretraining run."""

import logging
from dataclasses import asdict, replace

from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import PretrainConfig
from bert_jax.config.spec import HeadSpec
from bert_jax.data.corpus import Corpus
from bert_jax.data.prepare import prepare_corpus
from bert_jax.data.pretraining import PretrainingData, heldout_examples
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.hardware import resolve_precision
from bert_jax.models.model import Params, Transformer, init_params
from bert_jax.runs.common import adapt, provenance, save_model
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.tasks import pretraining
from bert_jax.training.loop import Job, Progress, train
from bert_jax.training.parallel import check_batch_size

logger = logging.getLogger(__name__)


def prepare(plan: PretrainPlan) -> tuple[Corpus, PretrainingData]:
    """Refuses all that can be refused before training."""
    check_batch_size(plan.config.train)
    corpus = prepare_corpus(plan.corpus)
    return corpus, PretrainingData(corpus, plan.config)


def run(plan: PretrainPlan, folder: RunFolder, title: str) -> Result:
    corpus, data = prepare(plan)
    config, is_new = plan.config, plan.model in PRESETS
    if is_new:
        config = replace(config, model=replace(config.model, vocab_size=corpus.tokenizer.vocab_size))
    heads = HeadSpec(mlm=True, nsp=config.nsp and not plan.untrained)
    start = None if is_new else load_model(plan.model)
    if start is not None and "pooler" in start.params:
        heads = replace(heads, pooler=not heads.nsp)
    model = Transformer(config.model, heads, resolve_precision(config.precision))
    params = init_params(model, config.seed) if start is None else adapt(start.params, model, config.seed)

    resolved = {
        "kind": "pretrain",
        "preset_or_model": plan.model,
        "corpus": plan.corpus.paths,
        **asdict(config),
    }
    resolved["train"]["steps"] = 0 if plan.untrained else data.steps
    with folder.claim(plan.identity, plan.config, resolved):
        if finished := folder.result():
            return finished
        metrics: dict[str, float] = {}
        progress = Progress()
        if not plan.untrained:
            params, progress, metrics = _train(model, params, config, corpus, data, folder, title)
        bundle = Bundle(config.model, heads, params, corpus.tokenizer, task="mlm")
        save_model(bundle, folder)
        sizes = {"corpus_tokens": corpus.train.num_tokens, "epoch_tokens": data.num_tokens}
        return folder.finish(
            {
                "kind": "pretrain",
                "identity": plan.identity,
                "metrics": metrics,
                "data": sizes
                | {"documents": corpus.train.num_documents, "epochs": progress.tokens / data.num_tokens},
                "provenance": provenance(model, bundle, plan.inputs, progress),
            }
        )


def _train(
    model: Transformer,
    params: Params,
    config: PretrainConfig,
    corpus: Corpus,
    data: PretrainingData,
    folder: RunFolder,
    title: str,
) -> tuple[Params, Progress, dict[str, float]]:
    logger.info(
        f"{title}: {data.steps:,} steps of {data.tokens_per_step:,} tokens, {data.epochs:.2f} epochs."
    )
    every = config.heldout.every or data.steps
    scores: dict[str, float] = {}

    def evaluate(step: int, params: Params) -> dict[str, float]:
        scores.update(heldout_metrics(model, params, corpus, config))
        return scores

    job = Job(
        objective=pretraining.objective(model),
        source=data.examples,
        longest=config.data.max_length,
        steps=data.steps,
        seed=config.seed,
        config=config.train,
        folder=folder.path,
        title=title,
        evaluate=evaluate,
        evaluate_at={*range(every, data.steps, every), data.steps},
    )
    params, progress = train(job, params)
    losses = {f"train_{name}": loss for name, loss in progress.final_losses.items()}
    # A run that resumes from its last step has not evaluated yet.
    metrics = (scores or evaluate(data.steps, params)) | losses
    return params, progress, metrics | {"tokens_per_second": progress.tokens_per_second}


def heldout_metrics(
    model: Transformer, params: Params, corpus: Corpus, config: PretrainConfig
) -> dict[str, float]:
    """On the same examples and masks, whatever format and masking the model was trained on."""
    sizes = config.heldout.max_length or config.data.max_length, config.heldout.max_tokens
    masked = heldout_examples(corpus.heldout, corpus.tokenizer, "doc-sentences", *sizes)
    metrics = pretraining.mlm_metrics(model, params, masked, corpus.token_counts) | {"examples": len(masked)}
    if model.heads.nsp and corpus.heldout.num_documents > 1:
        metrics["nsp_accuracy"] = pretraining.nsp_accuracy(
            model, params, heldout_examples(corpus.heldout, corpus.tokenizer, "segment-pair", *sizes)
        )
    return metrics
