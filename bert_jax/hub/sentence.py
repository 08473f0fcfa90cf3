"""Reads the files that sentence-transformers adds to a model's folder."""

import dataclasses
from pathlib import Path
from typing import Any, get_args

import numpy as np
from safetensors import SafetensorError
from tokenizers import normalizers

from bert_jax import storage
from bert_jax.config.spec import DenseSpec, EmbeddingSpec, Pooling
from bert_jax.errors import UserError
from bert_jax.hub.checkpoint import Checkpoint
from bert_jax.hub.families import Config, unsupported
from bert_jax.hub.folder import CONFIG, MODULES, SENTENCE_CONFIG, TRANSFORMER_CONFIGS, WEIGHTS, read_object
from bert_jax.models.bundle import Bundle
from bert_jax.tokenization import Tokenizer, files

# In the order in which their results are joined.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
ACTIVATIONS = {
    "identity": "torch.nn.modules.linear.Identity",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "silu": "torch.nn.modules.activation.SiLU",
}
_MODULE_KINDS = "Transformer", "Pooling", "Dense", "Normalize"
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_OLD_ACTIVATION = "sbert_ce_default_activation_function"


class SentenceFiles:
    """What a folder says of embedding or reranking. All that we would not compute is refused."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.modules = folder, _read_modules(folder)
        # The library itself reads these only beside a list of modules.
        self.general = read_object(folder / SENTENCE_CONFIG) if self.modules else {}
        found = (read_object(folder / name) for name in TRANSFORMER_CONFIGS if self.modules)
        self.transformer: Config = next(filter(None, found), {})
        kind = self.general.get("model_type", "SentenceTransformer")
        if kind not in ("SentenceTransformer", "CrossEncoder"):
            raise unsupported(f"A {kind}")
        self.embeds = bool(self.modules) and kind == "SentenceTransformer"
        if not self.embeds and len(self.modules) > 1:
            raise unsupported(f"A cross-encoder with the module {self.modules[1][0]}")
        output = ("last_hidden_state", "token_embeddings") if self.embeds else ("logits", "scores")
        allowed = {
            "transformer_task": "feature-extraction" if self.embeds else "sequence-classification",
            "modality_config": {"text": {"method": "forward", "method_output_name": output[0]}},
            "module_output_name": output[1],
        }
        _check(self.transformer, allowed, "max_seq_length", "do_lower_case", "unpad_inputs")

    def tokenizer(self) -> Tokenizer:
        backend, specials, split_special = files.read_folder(self.folder)
        if self.transformer.get("do_lower_case"):
            rest = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
        return Tokenizer(backend, specials, split_special)

    def complete(self, bundle: Bundle, config: Config) -> Bundle:
        """The transformer in `bundle` as the bi-encoder or reranker that the folder describes, if it does."""
        marked = self.modules or config.get(_OLD_ACTIVATION) or "sentence_transformers" in config
        if not self.embeds and not (marked and bundle.task == "regress" and bundle.heads.num_outputs == 1):
            if self.modules and self.general.get("default_prompt_name"):
                raise unsupported("A default prompt on a classifier")
            return bundle
        limit = self.transformer.get("max_seq_length") or bundle.settings.get("max_length")
        length = min(_size(limit or bundle.spec.max_positions, "max_seq_length"), bundle.spec.max_positions)
        settings = {"max_length": length} | self._prompts()
        if not self.embeds:
            newer = (config.get("sentence_transformers") or {}).get("activation_fn")
            named = self.general.get("activation_fn") or newer or config.get(_OLD_ACTIVATION)
            settings["activation"] = _activation(named or ACTIVATIONS["sigmoid"], ("identity", "sigmoid"))
            return dataclasses.replace(bundle, task="rerank", settings=settings)
        settings["similarity"] = self.general.get("similarity_fn_name") or "cosine"
        if settings["similarity"] not in ("cosine", "dot"):
            raise unsupported(f"The similarity {settings['similarity']!r}")
        spec, layers = self._embedding(bundle.spec.hidden_size)
        heads = dataclasses.replace(
            bundle.heads, embedding=spec, num_outputs=spec.size(bundle.spec.hidden_size)
        )
        params = bundle.params | ({"projection": layers} if layers else {})
        return dataclasses.replace(bundle, heads=heads, params=params, task="embed", settings=settings)

    def _prompts(self) -> dict[str, Any]:
        prompts, default = self.general.get("prompts") or {}, self.general.get("default_prompt_name")
        if not isinstance(prompts, dict) or (default and default not in (*prompts, "query", "document")):
            raise UserError(f'{SENTENCE_CONFIG} needs "prompts" by name, with the default among them.')
        prompts = {name: str(text) for name, text in prompts.items() if text}
        found = {
            "prompts": prompts,
            "prompt": prompts.get(default),
            "query_prompt": prompts.get("query"),
            "document_prompt": prompts.get("document") or prompts.get("passage") or prompts.get("corpus"),
        }
        return {name: value for name, value in found.items() if value}

    def _embedding(self, hidden_size: int) -> tuple[EmbeddingSpec, dict[str, Any]]:
        if [kind for kind, _ in self.modules[1:2]] != ["Pooling"]:
            raise unsupported("A model whose transformer is not followed by pooling")
        spec, layers = read_pooling(read_object(self.modules[1][1] / CONFIG, required=True)), {}
        for kind, folder in self.modules[2:]:
            if spec.normalize or kind not in ("Dense", "Normalize"):
                raise unsupported(f"The module {kind} in {folder.name}, at that place,")
            if kind == "Normalize":
                _check(read_object(folder / CONFIG), _ON_THE_VECTOR)
                spec = dataclasses.replace(spec, normalize=True)
            else:
                layer, layers[f"dense_{len(spec.dense)}"] = _dense(folder, spec.size(hidden_size))
                spec = dataclasses.replace(spec, dense=(*spec.dense, layer))
        truncate = self.general.get("truncate_dim")
        return dataclasses.replace(spec, truncate=truncate and _size(truncate, "truncate_dim")), layers


def _read_modules(folder: Path) -> list[tuple[str, Path]]:
    """Each module's class and folder."""
    if not (folder / MODULES).is_file():
        return []
    listed, modules = storage.read_json(folder / MODULES), []
    if not isinstance(listed, list) or not listed or not all(isinstance(entry, dict) for entry in listed):
        raise UserError(f"{MODULES} must list the model's modules. Restore it.")
    for entry in listed:
        kind, path = str(entry.get("type")), str(entry.get("path", ""))
        name = kind.rpartition(".")[2]
        if not kind.startswith("sentence_transformers.") or name not in _MODULE_KINDS:
            raise unsupported(f"The module {kind}")
        if Path(path).is_absolute() or ".." in Path(path).parts:
            raise UserError(f"{MODULES} points outside the model's folder, at {path}. Restore it.")
        modules.append((name, folder / path))
    if modules[0] != ("Transformer", folder):
        raise unsupported("A model that does not open with a transformer in its top folder")
    return modules


def _check(config: Config, only_values: Config, *handled: str) -> None:
    """Refuses any field that is set, unless it is handled or has the one value that we compute."""
    for field, value in config.items():
        if value and field not in handled and value != only_values.get(field):
            raise unsupported(f'"{field}": {str(value)[:80]}')


def _size(value: Any, field: str) -> int:
    if not isinstance(value, int) or value < 1:
        raise UserError(f'"{field}" is {value!r}. Give a whole number above 0.')
    return value


def _activation(name: Any, allowed: tuple[str, ...]) -> Any:
    for ours in allowed:
        if name in (ACTIVATIONS[ours], "torch.nn." + ACTIVATIONS[ours].rpartition(".")[2]):
            return ours
    raise unsupported(f"The activation {name}")


def read_pooling(config: Config) -> EmbeddingSpec:
    sizes = "embedding_dimension", "word_embedding_dimension"
    _check(config, {}, "pooling_mode", "include_prompt", *sizes, *POOLING_FLAGS.values())
    flagged = [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    modes: tuple[Any, ...] = tuple(named) if isinstance(named, list) else (named,)
    for mode in modes:
        if mode not in get_args(Pooling):
            raise unsupported(f"The pooling {mode!r}")
    return EmbeddingSpec(modes, bool(config.get("include_prompt", True)))


def _dense(folder: Path, inputs: int) -> tuple[DenseSpec, dict[str, np.ndarray]]:
    config = read_object(folder / CONFIG, required=True)
    _check(config, _ON_THE_VECTOR, "in_features", "out_features", "bias", "activation_function")
    named = config.get("activation_function", ACTIVATIONS["tanh"])
    activation = _activation(named, get_args(DenseSpec.__annotations__["activation"]))
    layer = DenseSpec(_size(config.get("out_features"), "out_features"), config.get("bias", True), activation)
    try:
        checkpoint = Checkpoint(folder)
    except SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is truncated or damaged ({error}). Copy it again.") from None
    weights = {"kernel": checkpoint.read("linear.weight", (layer.size, inputs)).T}
    return layer, weights | ({"bias": checkpoint.read("linear.bias", (layer.size,))} if layer.bias else {})
