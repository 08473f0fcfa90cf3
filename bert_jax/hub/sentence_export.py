"""Writes the files with which sentence-transformers loads a bi-encoder or a reranker."""

from pathlib import Path

from bert_jax import storage
from bert_jax.hub.families import Config
from bert_jax.hub.folder import CONFIG, MODULES, SENTENCE_CONFIG, TRANSFORMER_CONFIGS, WEIGHTS
from bert_jax.hub.sentence import ACTIVATIONS, POOLING_FLAGS, read_pooling
from bert_jax.models.bundle import Bundle
from bert_jax.tensor_files import save_tensors

SENTENCE_SETTINGS = ("prompts", "prompt", "query_prompt", "document_prompt", "similarity", "activation")


def write_sentence_files(bundle: Bundle, folder: Path) -> None:
    """For a bi-encoder or a reranker. A bi-encoder gets the older layout, which every release reads."""
    settings, spec = bundle.settings, bundle.heads.embedding
    prompts = settings.get("prompts", {}) | {
        name: settings[key] for name in ("query", "document") if (key := f"{name}_prompt") in settings
    }
    default = None
    if text := settings.get("prompt"):
        default = next((name for name in prompts if prompts[name] == text), "default")
        prompts[default] = text
    general = {"prompts": prompts, "default_prompt_name": default}
    modules: list[Config] = []

    def add(kind: str, config: Config, file: str = CONFIG) -> Path:
        index, path = len(modules), f"{len(modules)}_{kind}" if modules else ""
        kind = f"sentence_transformers.models.{kind}"
        modules.append({"idx": index, "name": str(index), "path": path, "type": kind})
        storage.write_json(folder / path / file, config)
        return folder / path

    if spec is None:
        general |= {"model_type": "CrossEncoder"} | activation_field(bundle)
        add("Transformer", {"transformer_task": "sequence-classification"}, TRANSFORMER_CONFIGS[0])
    else:
        general |= {"model_type": "SentenceTransformer", "truncate_dim": spec.truncate}
        general["similarity_fn_name"] = settings.get("similarity", "cosine")
        length = settings.get("max_length", bundle.spec.max_positions)
        add("Transformer", {"max_seq_length": length}, TRANSFORMER_CONFIGS[0])
        pooling: Config = {flag: mode in spec.pooling for mode, flag in POOLING_FLAGS.items()}
        if read_pooling(pooling).pooling != spec.pooling:
            pooling = {"pooling_mode": list(spec.pooling)}
        width = {"word_embedding_dimension": bundle.spec.hidden_size}
        add("Pooling", width | pooling | {"include_prompt": spec.include_prompt})
        for index, layer in enumerate(spec.dense):
            ours = bundle.params["projection"][f"dense_{index}"]
            sizes = {"in_features": len(ours["kernel"]), "out_features": layer.size, "bias": layer.bias}
            path = add("Dense", sizes | {"activation_function": ACTIVATIONS[layer.activation]})
            theirs = {f"linear.{name}".replace("kernel", "weight"): x.T for name, x in ours.items()}
            save_tensors(theirs, path / WEIGHTS)
        if spec.normalize:
            add("Normalize", {})
    storage.write_json(folder / MODULES, modules)
    storage.write_json(folder / SENTENCE_CONFIG, general)


def activation_field(bundle: Bundle) -> Config:
    return {"activation_fn": ACTIVATIONS[bundle.settings.get("activation", "sigmoid")]}
