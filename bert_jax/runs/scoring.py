"""Runs that score a model as it is: minimal pairs, tasks made from held-out text, and probes."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from bert_jax.config.sections import LabelledDataConfig, check_length
from bert_jax.config.spec import EncoderSpec
from bert_jax.data.heldout_text import heldout_documents
from bert_jax.data.labelled import Columns
from bert_jax.data.labelled.pairs import read_pairs
from bert_jax.data.seen import Seen
from bert_jax.evaluators import generated, pairs, probe
from bert_jax.evaluators.likelihood import Scorer
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import Bundle
from bert_jax.models.model import Transformer
from bert_jax.runs.common import Scope, save_result
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.scoring_plan import PAIRS, PROBE
from bert_jax.runs.selection import data_caveats, jackknife, separate
from bert_jax.tasks.base import Records, Scores
from bert_jax.tasks.catalogue import NamedTask
from bert_jax.tasks.checks import InputCounts
from bert_jax.tokenization import Tokenizer
from bert_jax.training.run import Progress


class Prepared(NamedTuple):
    """A task's data, read and tokenized for all models with one tokenizer."""

    score: Callable[[Bundle, Transformer], Scores]
    headline: str
    metric_names: Callable[[], list[str]]
    sizes: dict[str, int]
    note: str  # says what is scored


def complete(run: FinetuneSpec, folder: RunFolder, scope: Scope) -> None:
    """Leaves the result in the folder, and no model."""
    bundle = load_model(run.model, run.config.code)
    run.require_unchanged()
    task = prepare(run, bundle.spec, bundle.tokenizer, bundle.seen)
    model = Transformer.on_devices(bundle.spec, bundle.heads, run.config.precision)
    resolved = {"task": run.task, "start": run.model, "sources": run.sources} | asdict(run.config)
    scope.enter_context(folder.claim(resolved | {"model": asdict(bundle.spec)}))
    if folder.result():
        return
    scores = task.score(bundle, model)
    result = {
        "task": run.task,
        "headline": task.headline,
        "metrics": {"examples": scores.items} | scores.metrics,
        "details": scores.details,
        "jackknife": jackknife(scores),
        "notes": [task.note],
        "caveats": list(scores.caveats),
        "data": task.sizes | {"epochs": 0},
    }
    save_result(folder, result, model, bundle, Progress(), made=False)


_prepared: dict[Any, Prepared] = {}
_MOST_KEPT = 8


def prepare(run: FinetuneSpec, spec: EncoderSpec, tokenizer: Tokenizer, seen: Seen | None = None) -> Prepared:
    """Refuses all that can be refused. A process keeps what it made, for the study's other models."""
    data, seen = run.config.data, seen or Seen()
    check_length("data.max_length", data.max_length, spec)
    inputs = tuple(sorted(x for x in run.inputs.items() if x[0] != "model"))
    key = (
        run.task,
        inputs,
        tuple(run.sources.values()),
        data,
        tokenizer.digest,
        spec.max_positions,
        seen.digest,
    )
    if key not in _prepared:
        if len(_prepared) == _MOST_KEPT:
            del _prepared[next(iter(_prepared))]
        _prepared[key] = _prepare(run, tokenizer, data.max_length or min(512, spec.max_positions), seen)
    return _prepared[key]


def _prepare(run: FinetuneSpec, tokenizer: Tokenizer, length: int, seen: Seen) -> Prepared:
    name, data = run.task.lower(), run.config.data

    def scorer(bundle: Bundle, model: Transformer) -> Scorer:
        # The control was trained at no length, so a model's own would give the arms different windows.
        return Scorer(bundle, model, length)

    if name == PAIRS:
        records = read_pairs(run.sources["test"], run.columns)
        return Prepared(
            lambda bundle, model: pairs.score_pairs(scorer(bundle, model), records, bundle.token_counts),
            "accuracy",
            lambda: [*pairs.METRICS],
            {"test": len(records)},
            "Scores are on the test data, with no training.",
        )
    if not run.corpora:
        return prepare_probe(
            name.removeprefix(PROBE), run.sources, run.columns, tokenizer, length, seen, data
        )
    documents = heldout_documents(run.corpora)
    if name.startswith(PROBE):
        splits: dict[str, Any] = generated.tagged_swaps(documents)
        note = "A linear head learnt from one half of the held-out text, and is scored on the other."
        return _probing(NamedTask.find("tag"), splits, tokenizer, length, [], note)._replace(
            headline="probability"
        )
    contrasts = generated.CONTRASTS[name](documents)
    encoded = generated.encode_contrasts(contrasts, tokenizer)
    return Prepared(
        lambda bundle, model: generated.score_contrasts(scorer(bundle, model), *encoded),
        "probability",
        lambda: [*pairs.METRICS],
        {"test": len(contrasts)},
        "Scores are on the corpus's held-out text, with no training.",
    )


def prepare_probe(
    name: str,
    sources: dict[str, str],
    columns: Columns,
    tokenizer: Tokenizer,
    length: int,
    seen: Seen,
    data: LabelledDataConfig = LabelledDataConfig(),  # noqa: B008 (it is frozen)
) -> Prepared:
    """The splits and their caveats are those of fine-tuning, but nothing is chosen on dev."""
    named = NamedTask.find(name)
    probe.check_probed(named.kind)
    given = {x: named.read(sources[x], x, columns) for x in ("train", "dev", "test") if x in sources}
    splits = separate(given, 0 if "test" in given else data.heldout_fraction, seen)
    caveats = data_caveats(splits, seen, heldout=len(given) == 1)
    scored = f"the {list(given)[-1]} data" if len(given) > 1 else "a split held out from the training data"
    note = f"Scores are on {scored}, of a linear head on frozen features: nothing was chosen on it."
    return _probing(named, splits, tokenizer, length, caveats, note)


def _probing(
    named: NamedTask,
    splits: dict[str, Records],
    tokenizer: Tokenizer,
    length: int,
    caveats: list[str],
    note: str,
) -> Prepared:
    task = named.for_training(splits["train"], tokenizer, {"max_length": length})
    probe.check_probed(task)
    for records in splits.values():
        task.check_labels(records)
    reported = "test" if "test" in splits else "dev"
    headline, also_dev = named.headline(task, splits[reported]), len(splits) == 3

    @functools.cache
    def encoded(name: str) -> probe.Split:
        split, counts = probe.encode_split(task, splits[name], training=name == "train"), InputCounts()
        counts.add(split.features, tokenizer)
        counts.report(length, name.capitalize(), only_trouble=True)
        return split

    def score(bundle: Bundle, model: Transformer) -> Scores:
        fitted = probe.Probe.fit(task, model, bundle.params, encoded("train"))
        scores = fitted.score(encoded(reported))
        on_dev = {f"dev_{headline}": fitted.score(encoded("dev")).metrics[headline]} if also_dev else {}
        return scores._replace(metrics=scores.metrics | on_dev, caveats=(*caveats, *scores.caveats))

    def metric_names() -> list[str]:
        return probe.metric_names(task, splits[reported]) + [f"dev_{headline}"] * also_dev

    return Prepared(score, headline, metric_names, {x: len(records) for x, records in splits.items()}, note)
