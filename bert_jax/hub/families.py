"""The config.json of each family in transformers, to and from `EncoderSpec`."""

import dataclasses
from typing import Any

from bert_jax.config.spec import EncoderSpec
from bert_jax.errors import UserError

Config = dict[str, Any]

# Each model_type, and how the names of its classes begin.
FAMILIES = {
    "bert": "Bert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "distilbert": "DistilBert",
    "modernbert": "ModernBert",
    "electra": "Electra",
}
ROBERTAS = ("roberta", "xlm-roberta")

# Our switch: their field, and its default in transformers.
_COMMON_FIELDS: dict[str, tuple[str, Any]] = {
    "vocab_size": ("vocab_size", 30522),
    "hidden_size": ("hidden_size", 768),
    "num_heads": ("num_attention_heads", 12),
    "max_positions": ("max_position_embeddings", 512),
    "init_std": ("initializer_range", 0.02),
    "tie_embeddings": ("tie_word_embeddings", True),
}
_BERT_FIELDS = _COMMON_FIELDS | {
    "num_layers": ("num_hidden_layers", 12),
    "mlp_size": ("intermediate_size", 3072),
    "segment_vocab_size": ("type_vocab_size", 2),
    "norm_eps": ("layer_norm_eps", 1e-12),
    "activation": ("hidden_act", "gelu"),
    "dropout": ("hidden_dropout_prob", 0.1),
    "attention_dropout": ("attention_probs_dropout_prob", 0.1),
    "head_dropout": ("classifier_dropout", None),
}
_FIELDS: dict[str, dict[str, tuple[str, Any]]] = {
    "bert": _BERT_FIELDS,
    "roberta": _BERT_FIELDS | {"vocab_size": ("vocab_size", 50265)},
    "xlm-roberta": _BERT_FIELDS,
    "electra": {
        **_BERT_FIELDS,
        "embedding_size": ("embedding_size", 128),
        "hidden_size": ("hidden_size", 256),
        "num_heads": ("num_attention_heads", 4),
        "mlp_size": ("intermediate_size", 1024),
    },
    "distilbert": {
        **_COMMON_FIELDS,
        "hidden_size": ("dim", 768),
        "num_layers": ("n_layers", 6),
        "num_heads": ("n_heads", 12),
        "mlp_size": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
        "head_dropout": ("seq_classif_dropout", 0.2),
    },
    "modernbert": {
        **_COMMON_FIELDS,
        "vocab_size": ("vocab_size", 50368),
        "num_layers": ("num_hidden_layers", 22),
        "mlp_size": ("intermediate_size", 1152),
        "max_positions": ("max_position_embeddings", 8192),
        "rope_theta": ("global_rope_theta", 160_000.0),
        "local_rope_theta": ("local_rope_theta", 10_000.0),
        "norm_eps": ("norm_eps", 1e-5),
        "norm_bias": ("norm_bias", False),
        "attention_bias": ("attention_bias", False),
        "mlp_bias": ("mlp_bias", False),
        "activation": ("hidden_activation", "gelu"),
        "dropout": ("mlp_dropout", 0.0),
        "attention_dropout": ("attention_dropout", 0.0),
        "pooling": ("classifier_pooling", "cls"),
        "head_bias": ("classifier_bias", False),
        "head_dropout": ("classifier_dropout", 0.0),
    },
}
# What a family has no field for, where that is not as in BERT.
_FIXED: dict[str, dict[str, Any]] = {
    "electra": {"head": "gelu"},
    "distilbert": {"segment_vocab_size": 0, "head": "relu"},
    "modernbert": {
        "positions": "rotary",
        "segment_vocab_size": 0,
        "norm_placement": "pre",
        "gated_mlp": True,
        "head": "transform",
    },
}
# Export writes the first of their names.
_ACTIVATIONS = {
    "gelu": ("gelu", "gelu_python"),
    "gelu_tanh": ("gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_python_tanh", "gelu_accurate"),
    "relu": ("relu",),
    "silu": ("silu", "swish"),
}
# Fields whose other values change the computation in a way that the encoder can't follow.
_ONLY_VALUE = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "is_causal": False,
    "quantization_config": {},
    "pruned_heads": {},
}
_ELECTRA_CHOICE = {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"}
_ROPE_THETAS = {"full_attention": "rope_theta", "sliding_attention": "local_rope_theta"}


def family_of(config: Config) -> str:
    """The config's model_type, which early checkpoints leave to be told from their other fields."""
    named = config.get("model_type") or next(iter(config.get("architectures") or []), None)
    if named:
        for family, prefix in FAMILIES.items():
            if named in (family, f"{prefix}Model") or str(named).startswith(f"{prefix}For"):
                return family
        raise UserError(f"The architecture {named!r} is not supported. Use one of: {', '.join(FAMILIES)}.")
    if config.keys() & {"dim", "n_layers"}:
        return "distilbert"
    if config.keys() & {"local_attention", "global_attn_every_n_layers", "layer_types"}:
        return "modernbert"
    if config.keys() & {"hidden_size", "num_hidden_layers", "vocab_size"}:
        return "roberta" if config.get("pad_token_id") == config.get("type_vocab_size") == 1 else "bert"
    raise UserError(f'It describes no model. Add "model_type", one of: {", ".join(FAMILIES)}.')


def read_spec(config: Config, task: str = "") -> EncoderSpec:
    """The architecture that transformers would build from `config`."""
    family = family_of(config)
    for field, only in _ELECTRA_CHOICE.items() if (family, task) == ("electra", "choice") else ():
        if config.get(field, only) != only:
            raise unsupported(field, config[field])
    for field, only in _ONLY_VALUE.items():
        ignored = family == "modernbert" and field == "position_embedding_type"
        if config.get(field) not in (None, only) and not ignored:
            raise unsupported(field, config[field])
    switches = {ours: _field(config, *theirs) for ours, theirs in _FIELDS[family].items()}
    switches["activation"] = _activation(switches["activation"])
    if switches["head_dropout"] is None or (family, task) == ("distilbert", "tag"):
        switches["head_dropout"] = switches["dropout"]
    if task == "qa" and family != "modernbert":
        switches["head_dropout"] = _field(config, "qa_dropout", 0.1) if family == "distilbert" else 0.0
    if switches.get("embedding_size") == switches["hidden_size"]:
        del switches["embedding_size"]
    if family in ROBERTAS:
        switches["position_offset"] = _field(config, "pad_token_id", 1) + 1
        switches["max_positions"] -= switches["position_offset"]
    if family == "modernbert":
        switches |= _read_rope_thetas(config)
        switches["windows"] = _read_windows(config, switches["num_layers"])
    if switches.get("pooling", "cls") not in ("cls", "mean"):
        raise unsupported("classifier_pooling", switches["pooling"])
    return EncoderSpec(**switches | _FIXED.get(family, {}))


def head_activation(config: Config) -> str:
    """The activation in the head that precedes the vocabulary, and in ModernBERT every classifier."""
    family = family_of(config)
    if family in (*ROBERTAS, "electra"):
        return "gelu"
    field = ("classifier_activation", "gelu") if family == "modernbert" else _FIELDS[family]["activation"]
    return _activation(_field(config, *field))


def write_config(spec: EncoderSpec, family: str, pad_id: int) -> Config:
    """The family's nearest config. `read_spec` of it shows which switches did not carry over."""
    spec = dataclasses.replace(spec, embedding_size=spec.embedding_width)
    config = {theirs: getattr(spec, ours) for ours, (theirs, _) in _FIELDS[family].items()}
    config |= {"model_type": family, "pad_token_id": pad_id}
    activation = config[_FIELDS[family]["activation"][0]] = _ACTIVATIONS[spec.activation][0]
    if family == "distilbert":
        config["qa_dropout"] = spec.head_dropout
    elif family == "modernbert":
        config |= {"classifier_activation": activation, "embedding_dropout": spec.dropout}
        config |= _write_layers(spec)
    else:
        config["type_vocab_size"] = max(spec.segment_vocab_size, 1)
        if family in ROBERTAS:
            config["max_position_embeddings"] += pad_id + 1
    return config


def _field(config: Config, name: str, default: Any) -> Any:
    value = config.get(name)
    if value is None:
        return default
    expected = (int, float) if default is None or isinstance(default, float) else type(default)
    if not isinstance(value, expected):
        raise UserError(f'"{name}" is {value!r}. Give a value like {0.1 if default is None else default!r}.')
    return value


def unsupported(what: str, *value: Any) -> UserError:
    """Of a feature, or of a field and its value."""
    what = f'"{what}": {repr(value[0])[:80]}' if value else what
    return UserError(f"{what} is not supported. Choose another model.")


def _activation(name: str) -> str:
    for ours, theirs in _ACTIVATIONS.items():
        if name in theirs:
            return ours
    raise UserError(f"The activation {name!r} is not supported. Choose a model with GELU, ReLU or SiLU.")


def _read_rope_thetas(config: Config) -> dict[str, float]:
    thetas = {}
    for layer_type, switch in _ROPE_THETAS.items():
        rope = (config.get("rope_parameters") or {}).get(layer_type) or {}
        rope = rope | (config.get("rope_scaling") or {})
        if {rope.get("rope_type", "default"), rope.get("type", "default")} != {"default"}:
            raise unsupported("rope_scaling" if config.get("rope_scaling") else "rope_parameters", rope)
        if "rope_theta" in rope:
            thetas[switch] = rope["rope_theta"]
    # In transformers 4, a null here meant the global layers' value.
    if config.get("local_rope_theta", 0) is None and "local_rope_theta" not in thetas:
        thetas["local_rope_theta"] = _field(config, *_FIELDS["modernbert"]["rope_theta"])
    return thetas


def _read_windows(config: Config, num_layers: int) -> tuple[int, ...]:
    every = max(_field(config, "global_attn_every_n_layers", 3), 1)
    types = config.get("layer_types") or ["full_attention", *["sliding_attention"] * (every - 1)]
    if not set(types) <= _ROPE_THETAS.keys() or (config.get("layer_types") and len(types) != num_layers):
        raise unsupported("layer_types", types)
    window = _field(config, "local_attention", 128) // 2
    if window < 1 and "sliding_attention" in types:
        raise unsupported("local_attention", config["local_attention"])
    windows = [window if kind == "sliding_attention" else 0 for kind in types]
    period = next(n for n in range(1, len(windows) + 1) if windows[n:] == windows[: len(windows) - n])
    return tuple(windows[:period])


def _write_layers(spec: EncoderSpec) -> Config:
    windows = [spec.window(layer) for layer in range(spec.num_layers)]
    local = [window > 0 for window in windows]
    config: Config = {
        "local_attention": 2 * max(windows) or 128,
        "layer_types": ["sliding_attention" if is_local else "full_attention" for is_local in local],
        "rope_parameters": {
            layer_type: {"rope_type": "default", "rope_theta": float(getattr(spec, switch))}
            for layer_type, switch in _ROPE_THETAS.items()
        },
    }
    # transformers 4 reads only this, which can't make the first layer local.
    for every in range(spec.num_layers, 0, -1):
        if local == [layer % every > 0 for layer in range(spec.num_layers)]:
            config["global_attn_every_n_layers"] = every
    return config
