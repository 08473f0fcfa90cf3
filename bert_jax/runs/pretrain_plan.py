"""Plans a pretraining run, and works out what its steps cost."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from bert_jax.code.stages import stage_code
from bert_jax.config.overrides import Overrides, flatten, identity_settings, override, references
from bert_jax.config.presets import PRESETS
from bert_jax.config.schedules import masking_rate
from bert_jax.config.sections import Layout, PretrainConfig, TokenizerConfig
from bert_jax.data.labelled import Columns
from bert_jax.data.mixture import grouping
from bert_jax.data.prepare import CorpusRequest, corpus_identity, divide
from bert_jax.errors import UserError, unknown
from bert_jax.hub.folder import named_pieces, read_config
from bert_jax.hub.locate import locate, locate_tokenizer, model_digest
from bert_jax.runs.spec import Code, RunSpec, own_pieces, require_as_planned
from bert_jax.storage import digest
from bert_jax.tokenization import KINDS, Tokenizer

if TYPE_CHECKING:
    from bert_jax.models.bundle import Bundle

_CONTINUED_RECIPE = {"nsp": False, "data.format": "doc-sentences", "train.learning_rate": 5e-5}
# As references, so that editing one of these retrains only its own runs.
_BUNDLED_OBJECTIVES = {
    "sentence-order": "bert_jax.objectives.sentence_order:SentenceOrder",
    "electra": "bert_jax.objectives.electra:Electra",
    "distillation": "bert_jax.objectives.distillation:Distillation",
}
_TOKENIZER_KEYS = ("tokenizer.kind", "tokenizer.vocab_size", "tokenizer.lowercase")
# What a control keeps: the settings behind its weights, and those of its held-out loss.
_OF_WEIGHTS = ("model.", "seed", "precision", "tokenizer.", "data.heldout_fraction", "data.layout")
_OF_SCORES = ("heldout.max_", "data.max_length")


class Branch(NamedTuple):
    """Where a run takes over from another."""

    trunk: Path
    step: int


@dataclass(frozen=True, kw_only=True)
class PretrainSpec(RunSpec):
    stage = "pretrain"

    config: PretrainConfig
    corpus: CorpusRequest
    trunk_step: int | None = None  # other runs branch from this one there
    branch: Branch | None = None

    @property
    def identity(self) -> str:
        settings, inputs = identity_settings(self.config), self.inputs
        if not self.trains and self.model in PRESETS:
            settings = {key: value for key, value in settings.items() if key.startswith(("model.", "seed"))}
            # The text matters only if the tokenizer comes from it.
            if isinstance(self.corpus.tokenizer, Tokenizer):
                inputs = inputs | {"corpus": self.corpus.tokenizer.digest}
                inputs.pop("prepared", None)
        # Stored runs are found by this hash, so its form, with the 1, stays.
        return digest(["pretrain", 1, settings, inputs, not self.trains])

    @property
    def tokenizer_identity(self) -> str:
        """Equal for runs that are sure to have one tokenizer. A new one follows from its corpus."""
        named, prepared = self.corpus.tokenizer, list(divide(self.corpus)[0].values())
        if isinstance(named, Tokenizer):
            return named.digest
        return prepared[0].tokenizer.digest if prepared else self.inputs["corpus"]

    def as_control(self) -> Self:
        """The same model before any training."""
        kept = {
            x: value for x, value in flatten(self.config).items() if x.startswith(_OF_WEIGHTS + _OF_SCORES)
        }
        causal = self.config.objective == "next-token" and self.model not in PRESETS
        plain = {"nsp": False, "data.format": "doc-sentences", "objective": "next-token" if causal else "mlm"}
        config = override(PretrainConfig(code=self.config.code), kept, plain)
        own = own_pieces(references(config))
        inputs = {x: value for x, value in self.inputs.items() if x in ("corpus", "prepared", "model", *own)}
        return replace(self, config=config, inputs=inputs, own=own, trains=False)

    @property
    def code(self) -> Code:
        return replace(super().code, corpus=digest(stage_code("corpus")))

    def fixed(self, precision: str, corpus_code: str | None) -> Self:
        return replace(super().fixed(precision, None), corpus=replace(self.corpus, code=corpus_code))


def prepared_content(request: CorpusRequest) -> str | None:
    """A corpus in the user's own folder counts by its tokens, whichever code made them."""
    contents = [corpus.content for corpus in divide(request)[0].values()]
    return digest(contents) if any(contents) else None


def corpus_request(
    paths: Sequence[str | Path],
    tokenizer: TokenizerConfig,
    heldout_fraction: float,
    columns: Columns,
    layout: Layout,
) -> CorpusRequest:
    kind: str | Tokenizer = tokenizer.kind.lower()
    if kind not in KINDS:
        if "/" not in tokenizer.kind and "-" not in tokenizer.kind and not Path(tokenizer.kind).exists():
            raise unknown("tokenizer", tokenizer.kind, [*KINDS, "a model's name or folder"])
        kind = Tokenizer.load(locate_tokenizer(tokenizer.kind))
    sizes = tokenizer.vocab_size, tokenizer.lowercase, heldout_fraction
    return CorpusRequest(tuple(map(str, paths)), kind, *sizes, columns.encoding, columns.text, layout=layout)


def plan_pretraining(
    corpus: Sequence[str | Path],
    model: str,
    layers: Sequence[Overrides],
    columns: Columns,
    absent: Sequence[str] = (),
) -> PretrainSpec:
    """`layers` of overrides apply in turn, on top of the preset or model. Nothing `absent` is downloaded."""
    given = {key for layer in layers for key in flatten(layer)}
    if "model.vocab_size" in given:
        raise UserError("model.vocab_size follows the tokenizer. Set tokenizer.vocab_size.")
    inputs, code = {}, override(PretrainConfig(), *({"code": x["code"]} for x in layers if "code" in x)).code
    if model in PRESETS:
        base: dict[str, Any] = PRESETS[model]
    else:
        # Hub names without an owner, like bert-base-uncased, are longer than any preset's.
        is_short = "/" not in model and model.count("-") < 2 and not model.startswith("distil")
        if is_short and not Path(model).exists():
            raise unknown("preset", model, PRESETS)
        if fixed := sorted(key for key in given if key.startswith("tokenizer.")):
            raise UserError(f"{fixed[0]} can't change: {model} comes with its tokenizer.")
        inputs["model"] = model_digest(locate(model))
        base = _continued(model, inputs["model"], code)
    config = _configured(base, layers)
    config = override(config, {"objective": _BUNDLED_OBJECTIVES.get(config.objective, config.objective)})
    if config.masking.function and config.objective == "next-token":
        raise UserError("objective=next-token masks nothing. Set masking.function=None.")
    pieces = references(config)
    if config.teacher in absent:
        inputs["teacher"] = str(config.teacher)
    elif config.teacher:
        inputs["teacher"] = model_digest(folder := locate(config.teacher))
        found = named_pieces(config.teacher, read_config(folder), config.code)
        pieces |= {f"teacher.{name}": reference for name, reference in found.items()}
    own = own_pieces(pieces)
    request = corpus_request(
        corpus, config.tokenizer, config.data.heldout_fraction, columns, config.data.layout
    )
    if weights := config.data.weights:
        if len(weights) != len(corpus):
            raise UserError(
                f"data.weights needs one weight for each --corpus: {len(corpus)}, not {len(weights)}. "
                "Put a glob in quotes, so that it counts as one."
            )
        request = replace(request, apart=True)
        inputs["mixture"] = grouping(request)
    tokenizer = request.tokenizer
    prepared, raw = divide(request)
    if path := next(iter(prepared), None):
        # A model's tokenizer may be named: it is compared with the corpus's own.
        settled = [
            *_TOKENIZER_KEYS[isinstance(tokenizer, Tokenizer) :],
            *["data.heldout_fraction", "data.layout"] * (not raw),
        ]
        if fixed := [key for key in settled if key in given]:
            raise UserError(f"{fixed[0]} can't change: {path} is already prepared. Name its raw text.")
        tokenizer = prepared[path].tokenizer
    if isinstance(tokenizer, Tokenizer):  # describes it, and keeps its path out of the identity
        config = override(
            config, {"tokenizer.kind": tokenizer.kind, "tokenizer.vocab_size": tokenizer.vocab_size}
        )
    if content := prepared_content(request):
        inputs["prepared"] = content
    inputs |= {"corpus": corpus_identity(request)} | {key: each.name for key, each in own.items()}
    run = PretrainSpec(config=config, model=model, corpus=request, inputs=inputs, data_paths=request.paths)
    return replace(run, package_code=stage_code("pretrain"), own=own)


def _configured(base: Overrides, layers: Sequence[Overrides]) -> PretrainConfig:
    mean_pooled = override(PretrainConfig(), base, {"model.pooling": "mean"}, *layers)
    if not mean_pooled.model.causal:
        return override(PretrainConfig(), base, *layers)
    if mean_pooled.model.pooling == "cls":
        raise UserError("With model.causal=true the first token sees no text. Set model.pooling=mean.")
    return mean_pooled


@functools.lru_cache(maxsize=1)
def starting_model(name: str, identity: str, code: tuple[str, ...]) -> "Bundle":
    """Loaded once for both the plan and the run."""
    from bert_jax.hub.load import load_model

    require_as_planned(name, model_digest(locate(name)) == identity)
    return load_model(name, code)


def _continued(model: str, identity: str, code: tuple[str, ...]) -> dict[str, Any]:
    start = starting_model(model, identity, code)
    return flatten(replace(start.spec, init="normal"), "model.") | {
        **_CONTINUED_RECIPE,
        "data.max_length": min(128, start.spec.max_positions),
        "objective": "next-token" if start.task == "next-token" else "mlm",
        "tokenizer.kind": str(locate(model)),
    }


def step_tokens(config: PretrainConfig) -> float:
    """The mean over the length phases."""
    return sum(share * config.train.batch_size * length for share, length in _phases(config))


def step_flops(config: PretrainConfig) -> float:
    from bert_jax.objectives.catalogue import objective_of

    spec = replace(config.model, vocab_size=config.tokenizer.vocab_size)
    objective = objective_of(replace(config, model=spec))
    rate = statistics.mean(masking_rate(config.masking, step, 100) for step in range(100))
    return sum(
        share * config.train.batch_size * length * objective.token_flops(length, rate)
        for share, length in _phases(config)
    )


def _phases(config: PretrainConfig) -> list[tuple[float, int]]:
    data = config.data
    if data.short_length is None:
        return [(1, data.max_length)]
    return [(data.short_share, data.short_length), (1 - data.short_share, data.max_length)]
