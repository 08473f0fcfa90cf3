"""Every setting, with its default. docs/configuration.md explains them."""

import importlib.util
from dataclasses import dataclass, field
from typing import Literal

from bert_jax.config.spec import EncoderSpec, FeatureLayers, Reference, at_least, fractions, positive, require
from bert_jax.errors import UserError

PrecisionChoice = Literal["auto", "float32", "bfloat16"]
InputFormat = Literal["segment-pair", "sentence-pair", "consecutive-pair", "full-sentences", "doc-sentences"]
ObjectiveName = Literal["mlm", "overlap", "next-token", "sentence-order", "electra", "distillation"]
Layout = Literal["auto", "sentences", "paragraphs", "wrapped", "lines", "files"]
Numbers = tuple[tuple[str, float], ...]  # by name; each is set on its own, as in options.temperature=2
SHORTEST_LENGTH = 8
LONGEST_ANSWER = 30  # tokens
TEMPERATURE = 0.05
MINER = "sentence-transformers/all-MiniLM-L6-v2"
NEGATIVES = 4
RERANK_DEPTH = 100


@dataclass(frozen=True)
class TokenizerConfig:
    kind: str = "wordpiece"  # or "sentencepiece", "bpe", or a model whose tokenizer to take
    vocab_size: int = 30522
    lowercase: bool = True

    def __post_init__(self) -> None:
        at_least(self, "tokenizer.", 16, "vocab_size")


@dataclass(frozen=True)
class CorpusDataConfig:
    format: InputFormat = "segment-pair"
    max_length: int = 128
    max_tokens: int | None = None  # train on a fixed sample of this size
    heldout_fraction: float = 0.02
    short_length: int | None = None  # of the examples in a first phase, which has compilations of its own
    short_share: float = 0.9  # of the steps, in that phase
    weights: tuple[float, ...] | None = None  # each corpus's share of the tokens
    layout: Layout = "auto"  # of plain text files

    def __post_init__(self) -> None:
        at_least(self, "data.", SHORTEST_LENGTH, "max_length", "max_tokens", "short_length")
        require(0 < self.short_share < 1, "data.short_share", "in (0, 1)", self.short_share)
        shorter = f"below data.max_length={self.max_length}"
        require((self.short_length or 0) < self.max_length, "data.short_length", shorter, self.short_length)
        require(min(self.weights or [1]) > 0, "data.weights", "above 0", self.weights)
        require(0 < self.heldout_fraction < 1, "data.heldout_fraction", "in (0, 1)", self.heldout_fraction)

    @property
    def has_pairs(self) -> bool:
        return self.format.endswith("-pair")


@dataclass(frozen=True)
class MaskingConfig:
    rate: float = 0.15
    schedule: Literal["constant", "linear", "cosine"] | Reference = "constant"  # from rate to final_rate
    final_rate: float = 0.0
    unit: Literal["token", "word", "span"] = "token"
    span_words: float = 3.0  # the mean of a geometric distribution
    mask: float = 0.8
    keep: float = 0.1
    random: float = 0.1
    mode: Literal["dynamic", "static"] = "dynamic"
    copies: int = 10  # of static masks
    function: Reference | None = None  # chooses the targets

    def __post_init__(self) -> None:
        require(0 < self.rate <= 1, "masking.rate", "above 0 and at most 1 (0.15 is 15%)", self.rate)
        fractions(self, "masking.", "final_rate")
        if self.final_rate and self.schedule == "constant":
            raise UserError("masking.final_rate needs a masking.schedule that leads to it, such as linear.")
        at_least(self, "masking.", 0, "mask", "keep", "random")
        at_least(self, "masking.", 1, "copies", "span_words")
        total = round(self.mask + self.keep + self.random, 6)
        require(total == 1, "masking.mask + masking.keep + masking.random", "1", total)


@dataclass(frozen=True)
class TrainConfig:
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    optimizer: Literal["adamw", "muon"] | Reference = "adamw"
    schedule: Literal["linear", "cosine", "wsd", "wsd-sqrt", "constant"] | Reference = "linear"
    warmup: float = 0.1  # as a share of the steps
    decay: float = 0.3  # the same, for the last phase of "wsd" and "wsd-sqrt"
    weight_decay: float = 0.01
    rate_scales: Numbers = ()  # factors for the weights whose names match each pattern
    decay_scales: Numbers = ()
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-6
    clip_norm: float = 1.0  # 0 switches clipping off
    accumulation: int | None = None  # micro-batches in a step; by default as many as suit the hardware
    packing: bool = True
    parallel: Literal["jit", "pmap"] = "jit"
    shard: bool = False  # splits the weights and the optimiser's state over the devices
    remat: bool = False  # recomputes each layer's activations for the backward pass
    checkpoint_every: int = 1000
    log_every: int = 10
    snapshot_every: int | None = None  # steps between the models that are kept along the way
    trackers: tuple[Literal["wandb", "mlflow"], ...] = ()  # besides TensorBoard
    profile: int | None = None  # steps to trace with JAX's profiler

    def __post_init__(self) -> None:
        at_least(self, "train.", 1, "steps", "batch_size", "accumulation", "checkpoint_every", "log_every")
        at_least(self, "train.", 1, "snapshot_every", "profile")
        for name in self.trackers:
            if importlib.util.find_spec(name) is None:
                raise UserError(f"train.trackers={name} needs a package: pip install 'bert-jax[{name}]'.")
        at_least(self, "train.", 0, "weight_decay", "clip_norm")
        for pattern, scale in self.rate_scales + self.decay_scales:
            require(scale >= 0, f"The scale of {pattern}", "at least 0", scale)
        fractions(self, "train.", "warmup", "beta1", "beta2")
        require(0 <= self.decay <= 1, "train.decay", "between 0 and 1", self.decay)
        require(not self.shard or self.parallel == "jit", "train.parallel", "jit for train.shard", "pmap")
        positive(self, "train.", "epochs", "learning_rate", "eps")


@dataclass(frozen=True)
class HeldoutConfig:
    max_length: int | None = None  # by default data.max_length
    max_tokens: int = 131_072
    every: int | None = None  # steps; by default only at the end
    evaluators: tuple[Reference, ...] = ()  # besides the objective's own

    def __post_init__(self) -> None:
        at_least(self, "heldout.", SHORTEST_LENGTH, "max_length", "max_tokens")
        at_least(self, "heldout.", 1, "every")


@dataclass(frozen=True)
class PretrainConfig:
    seed: int = 0
    precision: PrecisionChoice = "auto"
    code: tuple[str, ...] = ()  # the files with the own pieces of a model that is loaded
    objective: ObjectiveName | Reference = "mlm"
    options: Numbers = ()  # the objective's own
    teacher: str | None = None  # a model, for an objective that needs one
    nsp: bool = True
    model: EncoderSpec = field(default_factory=EncoderSpec)
    tokenizer: TokenizerConfig = TokenizerConfig()
    data: CorpusDataConfig = CorpusDataConfig()
    masking: MaskingConfig = MaskingConfig()
    train: TrainConfig = TrainConfig(epochs=3.0, learning_rate=1e-4)
    heldout: HeldoutConfig = HeldoutConfig()

    def __post_init__(self) -> None:
        at_least(self, "", 0, "seed")
        if self.nsp and not self.data.has_pairs:
            raise UserError(
                f"The NSP loss needs pairs, and data.format={self.data.format} has none. "
                "Set nsp=false, or data.format=segment-pair."
            )
        if self.nsp and self.objective in ("mlm", "overlap") and self.data.format == "consecutive-pair":
            raise UserError("NSP needs random pairs too. Set nsp=false, or data.format=segment-pair.")
        if self.objective == "next-token" and (not self.model.causal or self.nsp):
            raise UserError("objective=next-token needs model.causal=true and nsp=false.")
        if self.train.learning_rate is None or (self.train.steps or self.train.epochs) is None:
            raise UserError("Pretraining needs train.learning_rate, and train.steps or train.epochs.")
        check_length("data.max_length", self.data.max_length, self.model)
        check_length("heldout.max_length", self.heldout.max_length, self.model)

    @property
    def scored_length(self) -> int:
        return self.heldout.max_length or self.data.max_length


@dataclass(frozen=True)
class LabelledDataConfig:
    max_length: int | None = None  # by default the model's limit, up to 512 (384 for questions)
    overlap: int | None = None  # tokens shared by neighbouring windows; by default a third of a window
    context: Literal["sentence", "document"] = "sentence"  # what a tagger sees around a word
    max_answer_length: int = LONGEST_ANSWER
    heldout_fraction: float = 0.1
    paradigm_pairs: int | None = None  # minimal pairs to score from each paradigm; by default all
    # What precedes a text; by default the model's own. The first is for scored pairs and for rerankers.
    prompt: str | None = None
    query_prompt: str | None = None
    document_prompt: str | None = None
    # For a reranker on a BEIR folder.
    miner: str = MINER  # the bi-encoder that retrieves candidates
    rerank_depth: int = RERANK_DEPTH  # candidates for each query
    negatives: int = NEGATIVES  # of those, to train on for each relevant document

    def __post_init__(self) -> None:
        at_least(self, "data.", SHORTEST_LENGTH, "max_length")
        at_least(self, "data.", 0, "overlap")
        at_least(self, "data.", 1, "max_answer_length", "rerank_depth", "negatives", "paradigm_pairs")
        fractions(self, "data.", "heldout_fraction")


@dataclass(frozen=True)
class ModelChanges:
    """What fine-tuning may change in a model; None leaves it."""

    dropout: float | None = None
    attention_dropout: float | None = None
    head_dropout: float | None = None
    pooling: Literal["cls", "mean"] | None = None
    temperature: float = TEMPERATURE  # divides a bi-encoder's cosines in its loss

    def __post_init__(self) -> None:
        positive(self, "model.", "temperature")
        fractions(self, "model.", "dropout", "attention_dropout", "head_dropout")


@dataclass(frozen=True)
class FeaturesConfig:
    layers: FeatureLayers = "last"
    head: Literal["linear", "bilstm"] = "linear"
    lstm_size: int | None = None  # of both directions together; by default the encoder's width

    def __post_init__(self) -> None:
        at_least(self, "features.", 2, "lstm_size")


@dataclass(frozen=True)
class DevConfig:
    every: int | None = None  # steps between the dev scores in the log

    def __post_init__(self) -> None:
        at_least(self, "heldout.", 1, "every")


@dataclass(frozen=True)
class FinetuneConfig:
    seed: int = 0
    precision: PrecisionChoice = "auto"
    code: tuple[str, ...] = ()
    freeze: bool = False
    features: FeaturesConfig = FeaturesConfig()
    model: ModelChanges = ModelChanges()
    data: LabelledDataConfig = LabelledDataConfig()
    train: TrainConfig = TrainConfig()
    heldout: DevConfig = DevConfig()

    def __post_init__(self) -> None:
        at_least(self, "", 0, "seed")
        if not self.freeze and self.features != FeaturesConfig():
            raise UserError("The features.* settings apply to a frozen encoder. Add --freeze.")


def check_length(key: str, length: int | None, spec: EncoderSpec) -> None:
    if length is not None and length > spec.max_positions:
        raise UserError(
            f"{key}={length} is beyond the model's {spec.max_positions} positions. "
            f"The nearest valid length is {spec.max_positions}."
        )


def check_batch_size(config: TrainConfig, devices: int) -> None:
    shares = devices * (config.accumulation or 1)
    if config.batch_size % shares:
        among = f"{devices} device{'s' * (devices > 1)}"
        among += f" × {config.accumulation} micro-batches" if config.accumulation else ""
        raise UserError(
            f"train.batch_size={config.batch_size} can't be shared by {among}. "
            f"The nearest valid size is {max(1, round(config.batch_size / shares)) * shares}."
        )
