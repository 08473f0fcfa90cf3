"""The architecture of a model. Families differ only in these switches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from bert_jax.errors import UserError


class Reference(str):
    """A setting's value that names a user's own piece, as `file.py:name` or `module:name`."""


Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
OWN_PIECES = ("attention", "mlp", "norm", "activation")  # those that run whenever the model does
MOST_POSITIONS = 1 << 20
FeatureLayers = Literal["embeddings", "second-last", "last", "concat4", "weighted4", "weighted"]


def require(holds: bool, key: str, rule: str, value: object) -> None:
    if not holds:
        raise UserError(f"{key} must be {rule}, not {value}.")


def _each(holds: Callable[[float], bool], rule: str, section: object, prefix: str, *names: str) -> None:
    for name in names:
        require((value := getattr(section, name)) is None or holds(value), prefix + name, rule, value)


def at_least(section: object, prefix: str, minimum: float, *names: str) -> None:
    _each(lambda x: x >= minimum, f"at least {minimum}", section, prefix, *names)


fractions = partial(_each, lambda x: 0 <= x < 1, "at least 0 and below 1")
positive = partial(_each, lambda x: x > 0, "above 0")


@dataclass(frozen=True)
class EncoderSpec:
    """The defaults are BERT-base."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_layers: int = 12
    num_heads: int = 12
    mlp_size: int = 3072
    embedding_size: int | None = None  # if not the hidden size, to which a dense layer then takes it
    max_positions: int = 512  # the longest example, in tokens
    positions: Literal["learned", "sinusoidal", "rotary", "none"] = "learned"
    position_offset: int = 0  # unused rows that open a learned table: RoBERTa has 2
    rope_theta: float = 10_000.0
    local_rope_theta: float = 10_000.0
    segment_vocab_size: int = 2  # 0: no segment embeddings; 1: the same one for both segments
    embedding_norm: bool = True
    norm_placement: Literal["post", "pre"] = "post"
    norm_eps: float = 1e-12
    norm_bias: bool = True
    attention_bias: bool = True
    mlp_bias: bool = True
    gated_mlp: bool = False
    activation: Literal["gelu", "gelu_tanh", "relu", "silu"] | Reference = "gelu"
    attention: Literal["standard"] | Reference = "standard"
    mlp: Literal["standard"] | Reference = "standard"
    norm: Literal["layer"] | Reference = "layer"
    windows: tuple[int, ...] = (0,)  # tokens seen to each side, repeated over the layers; 0 sees all
    causal: bool = False
    dropout: float = 0.1  # on the embeddings and on each block's outputs
    attention_dropout: float = 0.1  # on the attention probabilities
    init: Literal["normal", "neighbours", "matching"] | Reference = "normal"
    init_std: float = 0.02
    tie_embeddings: bool = True
    pooling: Literal["cls", "mean"] = "cls"
    # What precedes a classifier. "tanh" (BERT, RoBERTa), "relu" (DistilBERT) and "gelu" (ELECTRA) are one
    # dense layer, for whole examples only. "transform" (ModernBERT) is the MLM head's, for all.
    head: Literal["tanh", "relu", "gelu", "transform"] = "tanh"
    head_bias: bool = True  # of the dense layer in that transform
    head_dropout: float = 0.1

    def __post_init__(self) -> None:
        at_least(self, "model.", 1, "vocab_size", "hidden_size", "num_layers", "num_heads", "mlp_size")
        at_least(self, "model.", 1, "max_positions", "embedding_size")
        if self.max_positions > MOST_POSITIONS:
            raise UserError(
                f"model.max_positions can be {MOST_POSITIONS:,} at most, not {self.max_positions:,}."
            )
        fractions(self, "model.", "dropout", "attention_dropout", "head_dropout")
        positive(self, "model.", "rope_theta", "local_rope_theta", "norm_eps", "init_std")
        at_least(self, "model.", 0, "position_offset", "segment_vocab_size")
        require(min(self.windows, default=-1) >= 0, "model.windows", "one or more sizes from 0", self.windows)
        # Rotary positions turn pairs of features.
        unit = 2 if self.positions == "rotary" else 1
        if self.hidden_size % (unit * self.num_heads):
            step = unit * self.num_heads
            raise UserError(
                f"model.hidden_size {self.hidden_size} can't be shared by {self.num_heads} heads. "
                f"The nearest valid size is {max(1, round(self.hidden_size / step)) * step}."
            )

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def own_pieces(self) -> dict[str, str]:
        """The references that the model can't run without."""
        pieces = {name: getattr(self, name) for name in OWN_PIECES}
        return {name: value for name, value in pieces.items() if ":" in value}

    def window(self, layer: int) -> int:
        return self.windows[layer % len(self.windows)]

    @property
    def block_weights(self) -> int:
        """The weights that each token is multiplied by: the measure of a model's cost."""
        mlp = (3 if self.gated_mlp else 2) * self.mlp_size
        return self.num_layers * self.hidden_size * (4 * self.hidden_size + mlp)

    @property
    def weights(self) -> int:
        return self.block_weights + self.vocab_size * self.embedding_width * (2 - self.tie_embeddings)

    def token_flops(self, length: float, target_share: float = 0) -> float:
        """Of the forward and backward matmuls in an example of this length. Only targets pass the decoder."""
        windows = map(self.window, range(self.num_layers))
        keys = sum(min(length, 2 * window + 1) if window else length for window in windows)
        decoder = self.embedding_width * (self.hidden_size + self.vocab_size)
        return 6 * (self.block_weights + target_share * decoder) + 12 * self.hidden_size * keys


@dataclass(frozen=True)
class DenseSpec:
    size: int
    bias: bool = True
    activation: Literal["identity", "tanh", "relu", "gelu", "silu"] = "tanh"


@dataclass(frozen=True)
class EmbeddingSpec:
    """How a text's last states become one vector, in the order of these fields."""

    pooling: tuple[Pooling, ...] = ("mean",)  # several are concatenated
    include_prompt: bool = True  # in the pooling
    dense: tuple[DenseSpec, ...] = ()
    normalize: bool = False
    truncate: int | None = None  # keeps the first so many features

    def size(self, hidden_size: int) -> int:
        whole = self.dense[-1].size if self.dense else hidden_size * len(self.pooling)
        return min(whole, self.truncate or whole)


@dataclass(frozen=True)
class HeadSpec:
    """The heads on an encoder."""

    mlm: bool = False
    nsp: bool = False
    rtd: bool = False  # ELECTRA's replaced-token detection
    pooler: bool = False  # keeps a pretrained pooler that no other head here uses, for later fine-tuning
    classifier: Literal["none", "example", "token"] = "none"
    num_outputs: int = 0  # of the classifier, or the size of the embedding
    # For frozen features: which layers the classifier reads, and whether through a two-layer BiLSTM.
    # With anything but "", there is no pooler or transform, and whole examples are mean-pooled.
    features: Literal["", FeatureLayers] = ""
    lstm_size: int = 0
    embedding: EmbeddingSpec | None = None

    @property
    def reads_examples(self) -> bool:
        return self.nsp or self.classifier == "example"
