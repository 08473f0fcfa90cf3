"""Runs that score a model as it is: minimal pairs, tasks made from held-out text, and probes."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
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
from bert_jax.runs.common import Scope, log_untrained, reported, save_result
from bert_jax.runs.finetune_plan import FinetuneSpec
from bert_jax.runs.folder import Result, RunFolder
from bert_jax.runs.scoring_plan import PAIRS, PROBE
from bert_jax.runs.selection import Splits, data_caveats, jackknife, separate
from bert_jax.tasks.base import Scores, Task
from bert_jax.tasks.catalogue import NamedTask, Split
from bert_jax.tasks.checks import InputCounts
from bert_jax.tokenization import Tokenizer
from bert_jax.training.run import Progress

_SPLITS: tuple[Split, ...] = ("train", "dev", "test")
_MOST_KEPT = 8
_prepared: dict[Any, "Prepared"] = {}


class Prepared(NamedTuple):
    """A task's data, read and tokenized for all models with one tokenizer."""

    score: Callable[[Bundle, Transformer], Scores]
    headline: str
    metric_names: Callable[[], list[str]]
    sizes: dict[str, int]
    note: str  # says what is scored

    def result(self, bundle: Bundle, model: Transformer) -> Result:
        scores = self.score(bundle, model)
        return {
            "headline": self.headline,
            "metrics": {"examples": scores.items} | scores.metrics,
            "details": scores.details,
            "jackknife": jackknife(scores),
            "notes": [self.note],
            "caveats": list(scores.caveats),
            "data": self.sizes | {"epochs": 0},
        }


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
    result = {"task": run.task} | task.result(bundle, model)
    save_result(folder, result, model, bundle, Progress(), made=False)
    log_untrained(folder, reported(result))


def default_length(spec: EncoderSpec) -> int:
    """Not the length that a model was trained at, which differs between the arms of a study."""
    return min(Task.default_length, spec.max_positions)


def prepare(run: FinetuneSpec, spec: EncoderSpec, tokenizer: Tokenizer, seen: Seen | None = None) -> Prepared:
    """Refuses all that can be refused. A process keeps what it made, for the study's other models."""
    check_length("data.max_length", run.config.data.max_length, spec)
    data = replace(run.config.data, max_length=run.config.data.max_length or default_length(spec))
    inputs, seen = [run.inputs.get(split) for split in _SPLITS], seen or Seen()
    key = run.task, *inputs, *run.sources.values(), data, tokenizer.digest, seen.digest
    if key not in _prepared:
        if len(_prepared) == _MOST_KEPT:
            del _prepared[next(iter(_prepared))]
        _prepared[key] = _prepare(run, tokenizer, data, seen)
    return _prepared[key]


def _prepare(run: FinetuneSpec, tokenizer: Tokenizer, data: LabelledDataConfig, seen: Seen) -> Prepared:
    name, length = run.task.lower(), data.max_length
    assert length is not None
    if name == PAIRS:
        records = pairs.first_of_each(read_pairs(run.sources["test"], run.columns), data.paradigm_pairs)
        return Prepared(
            lambda bundle, model: pairs.score_pairs(
                Scorer(bundle, model, length), records, bundle.token_counts
            ),
            "accuracy",
            lambda: [*pairs.METRICS],
            {"test": len(records)},
            "Scores are on the test data, with no training.",
        )
    if not run.corpora:
        return prepare_probe(name.removeprefix(PROBE), run.sources, run.columns, tokenizer, data, seen)
    documents = heldout_documents(run.corpora)
    if name.startswith(PROBE):
        note = "A linear head learnt from one half of the held-out text, and is scored on the other."
        task = _probing(
            NamedTask.find("tag"), {**generated.tagged_swaps(documents)}, tokenizer, data, [], note
        )
        return task._replace(headline="probability")
    contrasts = generated.CONTRASTS[name](documents)
    encoded = generated.encode_contrasts(contrasts, tokenizer)
    return Prepared(
        lambda bundle, model: generated.score_contrasts(Scorer(bundle, model, length), *encoded),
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
    data: LabelledDataConfig,
    seen: Seen,
) -> Prepared:
    """The splits and their caveats are those of fine-tuning, but nothing is chosen on dev."""
    named = NamedTask.find(name)
    probe.check_probed(named.kind)
    given: Splits = {
        x: named.read(sources[x], x, columns, context=data.context) for x in _SPLITS if x in sources
    }
    splits = separate(given, 0 if "test" in given else data.heldout_fraction, seen)
    caveats = data_caveats(splits, seen, heldout=len(given) == 1)
    scored = f"the {list(given)[-1]} data" if len(given) > 1 else "a split held out from the training data"
    note = f"A linear head on frozen features is scored on {scored}: nothing was chosen on it."
    return _probing(named, splits, tokenizer, data, caveats, note)


def _probing(
    named: NamedTask,
    splits: Splits,
    tokenizer: Tokenizer,
    data: LabelledDataConfig,
    caveats: list[str],
    note: str,
) -> Prepared:
    task = named.for_training(splits["train"], tokenizer, {"max_length": data.max_length})
    probe.check_probed(task)
    for records in splits.values():
        task.check_labels(records)
    reported = "test" if "test" in splits else "dev"
    headline, also_dev = named.headline(task, splits[reported]), len(splits) == 3

    @functools.cache
    def encoded(name: str) -> probe.Split:
        split, counts = probe.encode_split(task, splits[name], training=name == "train"), InputCounts()
        counts.add(split.features, tokenizer)
        counts.report(task.max_length, name.capitalize(), only_trouble=True)
        return split

    def score(bundle: Bundle, model: Transformer) -> Scores:
        fitted = probe.Probe.fit(task, model, bundle.params, encoded("train"))
        scores = fitted.score(encoded(reported))
        on_dev = {f"dev_{headline}": fitted.score(encoded("dev")).metrics[headline]} if also_dev else {}
        return scores._replace(metrics=scores.metrics | on_dev, caveats=(*caveats, *scores.caveats))

    def metric_names() -> list[str]:
        return probe.metric_names(task, splits[reported]) + [f"dev_{headline}"] * also_dev

    return Prepared(score, headline, metric_names, {x: len(records) for x, records in splits.items()}, note)
