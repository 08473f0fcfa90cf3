"""What does each step from BERT to ModernBERT to the fast recipe give, at equal tokens?

Each arm is the one before it with one change. Depth, width and tokenizer stay the same.
"""

from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.presets import preset
from bert_jax.studies.scales import base_study

SIZES = {"demo": "tiny", "small": "mini", "paper": "base"}


def get_config(scale: str) -> ConfigDict:
    study, fast = base_study(scale), preset(f"fast-{SIZES[scale]}")
    study.model, study.equal = f"bert-{SIZES[scale]}", "tokens"
    study.pretrain.tokenizer.vocab_size = fast["tokenizer.vocab_size"]

    def as_fast(*keys: str) -> dict[str, Any]:
        return {key: fast[key] for key in keys}

    changes = {
        "bert": {},
        "+no-nsp": as_fast("nsp", "data.format", "model.segment_vocab_size"),
        "+no-dropout": as_fast("model.dropout", "model.attention_dropout", "model.head_dropout"),
        "+pre-norm": as_fast("model.norm_placement", "model.norm_eps"),
        "+rotary": as_fast("model.positions"),
        "+no-biases": {f"model.{part}_bias": False for part in ("norm", "attention", "mlp", "head")},
        "+gated-mlp": as_fast("model.gated_mlp", "model.mlp_size"),
        "+mean-pooling": as_fast("model.pooling", "model.head"),
        "+30%-masking": as_fast("masking.rate"),
        "+wsd": as_fast("train.schedule", "train.beta2"),
        "+windows=modernbert": {"model.windows": preset("modernbert-base")["model.windows"]},
        "+neighbour-start": as_fast("model.windows", "model.attention_bias", "model.init_std")
        | {"model.init": "neighbours"},
        "+muon": as_fast("train.optimizer", "train.learning_rate", "train.decay"),
        "+matching=fast": as_fast("model.num_heads", "model.rope_theta", "model.init", "objective"),
    }
    so_far: dict[str, Any] = {}
    for name, change in changes.items():
        study.arms[name] = so_far = so_far | change
    study.notes += (
        "Every AdamW arm keeps BERT's learning rate. The gated MLP has 3/4 of the plain one's weights. "
        "The modernbert arm has that model's blocks and recipe, but not its size, tokenizer or optimiser, "
        "and its rate decays linearly, not as 1 − √.",
    )
    return study
