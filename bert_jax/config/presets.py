"""Named models: each is an architecture and the recipe that goes with it, as config overrides."""

from collections.abc import Iterable
from typing import Any

from bert_jax.errors import unknown


def _size(layers: int, width: int, mlp: int | None = None) -> dict[str, Any]:
    return {
        "model.num_layers": layers,
        "model.hidden_size": width,
        "model.num_heads": width // 64,
        "model.mlp_size": mlp or 4 * width,
    }


# The config's own defaults are BERT's architecture and recipe.
_BERT: dict[str, Any] = {}

_ROBERTA = {
    "model.norm_eps": 1e-5,
    "model.position_offset": 2,
    "model.segment_vocab_size": 1,
    "tokenizer.kind": "bpe",
    "tokenizer.vocab_size": 50265,
    "tokenizer.lowercase": False,
    "data.format": "full-sentences",
    "nsp": False,
    "train.beta2": 0.98,
    "train.clip_norm": 0.0,
}

_MODERNBERT = {
    "model.max_positions": 8192,
    "model.positions": "rotary",
    "model.rope_theta": 160_000.0,
    "model.segment_vocab_size": 0,
    "model.norm_placement": "pre",
    "model.norm_eps": 1e-5,
    "model.norm_bias": False,
    "model.attention_bias": False,
    "model.mlp_bias": False,
    "model.gated_mlp": True,
    "model.windows": (0, 64, 64),
    "model.dropout": 0.0,
    "model.attention_dropout": 0.0,
    "model.pooling": "mean",
    "model.head": "transform",
    "model.head_bias": False,
    "model.head_dropout": 0.0,
    "tokenizer.kind": "bpe",
    "tokenizer.vocab_size": 50368,
    "tokenizer.lowercase": False,
    "data.format": "doc-sentences",
    "nsp": False,
    "masking.rate": 0.3,
    "train.schedule": "wsd-sqrt",
    "train.beta2": 0.98,
}


def _plain_fast(layers: int, width: int, vocab_size: int, learning_rate: float) -> dict[str, Any]:
    """ModernBERT under Muon, with a start that leaves the word-frequency plateau at once."""
    return (
        _MODERNBERT
        | _size(layers, width, mlp=2 * width)
        | {
            "model.max_positions": 512,
            "model.rope_theta": 10_000.0,
            "model.windows": (0,),
            "model.attention_bias": True,
            "model.init": "neighbours",
            "model.init_std": max(0.02, round(0.45 / width**0.5, 2)),
            "tokenizer.kind": "wordpiece",
            "tokenizer.vocab_size": vocab_size,
            "tokenizer.lowercase": True,
            "train.optimizer": "muon",
            "train.schedule": "wsd",
            "train.decay": 0.7,
            "train.learning_rate": learning_rate,
        }
    )


def _fast(layers: int, width: int, vocab_size: int, learning_rate: float) -> dict[str, Any]:
    """The speedrun's recipe, which also learns to compare two texts from its first steps."""
    return _plain_fast(layers, width, vocab_size, learning_rate) | {
        "model.num_heads": max(4, width // 64),
        "model.rope_theta": 1e6,  # leaves half of each head to compare tokens at any distance
        "model.init": "matching",
        "objective": "overlap",
    }


PRESETS: dict[str, dict[str, Any]] = {
    "bert-tiny": _BERT | _size(2, 128) | {"train.learning_rate": 1e-3},
    "bert-mini": _BERT | _size(4, 256) | {"train.learning_rate": 5e-4},
    "bert-small": _BERT | _size(4, 512) | {"train.learning_rate": 3e-4},
    "bert-medium": _BERT | _size(8, 512) | {"train.learning_rate": 2e-4},
    "bert-base": _BERT | _size(12, 768),
    "bert-large": _BERT | _size(24, 1024),
    "roberta-tiny": _ROBERTA | _size(2, 128) | {"train.learning_rate": 1e-3},
    "roberta-base": _ROBERTA | _size(12, 768) | {"train.warmup": 0.048},
    "roberta-large": _ROBERTA | _size(24, 1024) | {"train.warmup": 0.06},
    "modernbert-tiny": _MODERNBERT | _size(3, 128, mlp=192) | {"train.learning_rate": 1e-3},
    "modernbert-base": _MODERNBERT | _size(22, 768, mlp=1152) | {"train.learning_rate": 2e-4},
    "modernbert-large": _MODERNBERT | _size(28, 1024, mlp=2624),
    "fast-demo": _plain_fast(2, 128, vocab_size=2048, learning_rate=5e-3),
    "fast-tiny": _fast(2, 128, vocab_size=2048, learning_rate=5e-3),
    "fast-mini": _fast(4, 256, vocab_size=8192, learning_rate=4e-3),
    "fast-small": _fast(6, 512, vocab_size=16384, learning_rate=2e-3),
    "fast-base": _fast(12, 768, vocab_size=32768, learning_rate=1e-3),
}

# A paper's rate belongs to its batch, which is a thousand times the default one.
_ROBERTA_NOTE = (
    "its default rate, 1e-4, is for small batches. The paper has {} for 500,000 steps of 8,192 × 512 tokens."
)
_MODERNBERT_NOTE = (
    "it has AdamW for StableAdamW, BERT's initial weights, no dropout, one batch size and no long-context "
    "phase. Its default rate, weight decay, and shares of warm-up and decay are for short, small runs."
)
_BERT_NOTE = (
    "by default its GELU is exact and a tenth of its steps warm up, and Adam corrects its bias. "
    "The paper has the tanh form, and a hundredth of 1,000,000 steps of 256 sequences."
)
_UNLIKE_PAPERS = {
    "bert-base": _BERT_NOTE,
    "bert-large": _BERT_NOTE,
    "roberta-base": _ROBERTA_NOTE.format("6e-4"),
    "roberta-large": _ROBERTA_NOTE.format("4e-4"),
    "modernbert-base": f"{_MODERNBERT_NOTE} The paper has 8e-4 for steps of 4,608 × 1,024 tokens.",
    "modernbert-large": _MODERNBERT_NOTE,
}


def preset_notes(names: Iterable[str], scale: str) -> list[str]:
    """For a table: where those that bear a published model's name depart from its recipe."""
    unlike = [name for name in dict.fromkeys(names) if name in _UNLIKE_PAPERS]
    if scale == "paper":  # it sets BERT's recipe, and has notes of its own
        unlike = [name for name in unlike if not name.startswith("bert-")]
    return [f"The preset {name} is unlike its paper: {_UNLIKE_PAPERS[name]}" for name in unlike]


def preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name]
