"""Finds the folder that a MODEL argument stands for, downloading it if need be. No JAX."""

import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from bert_jax import cache, storage
from bert_jax.config.presets import PRESETS
from bert_jax.errors import UserError
from bert_jax.hub.download import cached, download
from bert_jax.hub.folder import (
    CONFIG,
    INDEX,
    WEIGHTS,
    has_vocabulary,
    is_ours,
    read_config,
    read_object,
    sentence_files,
    weight_files,
)
from bert_jax.tokenization import TOKENIZER_FILES

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w.-]*)?")
_PUBLISHED = {
    "bert-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "bert-base": "google-bert/bert-base-uncased",
    "bert-large": "google-bert/bert-large-uncased",
    "roberta-base": "FacebookAI/roberta-base",
    "roberta-large": "FacebookAI/roberta-large",
    "modernbert-base": "answerdotai/ModernBERT-base",
    "modernbert-large": "answerdotai/ModernBERT-large",
}


def locate(name: str) -> Path:
    """The folder with config.json, for a hub name, a model's folder or a run's folder."""
    folder = _find(name, with_weights=True)
    read_config(folder)
    for path in weight_files(folder):
        try:
            safe_open(path, "numpy")
        except (SafetensorError, OSError) as error:
            raise UserError(
                f"{path} is truncated, damaged or missing ({error}). "
                + (f"Delete {path.resolve()} and try again." if path.is_symlink() else "Copy it again.")
            ) from None
    return folder


def locate_tokenizer(name: str) -> Path:
    """The folder with the tokenizer's files. Weights are neither needed nor fetched."""
    return _find(name, with_weights=False)


def _find(name: str, with_weights: bool) -> Path:
    return _local(name, with_weights) or cached(name, with_weights) or download(name, with_weights)


def model_digest(folder: Path) -> str:
    """A hash of the config, the weights and the tokenizer, wherever the folder is."""
    paths = [folder / CONFIG, *weight_files(folder), *(folder / name for name in TOKENIZER_FILES)]
    names = [path.relative_to(folder).as_posix() for path in (*folder.glob("*"), *folder.glob("*/*"))]
    names = [path.name for path in paths if path.is_file()] + sentence_files(names)
    return storage.digest({name: cache.file_digest(folder / name) for name in names})


def _local(name: str, with_weights: bool) -> Path | None:
    """The model's folder on this machine, or None if the name is to be looked up on the hub."""
    storage.refuse_url(name)
    path = Path(name).expanduser()
    if not name or path.is_file():
        raise UserError(f"{name!r} is not a folder. Give the model's folder, or a Hugging Face name.")
    if not path.is_dir():
        if name in PRESETS:
            example = _PUBLISHED.get(name, _PUBLISHED["bert-base"])
            raise UserError(
                f"{name!r} is a preset: an architecture without weights or a tokenizer. "
                f"Give a run's folder, or a full Hugging Face name such as {example}."
            )
        if not _HUB_NAME.fullmatch(name):
            raise UserError(f"There is no folder {name}. Check the path.")
        return None
    if (path / WEIGHTS).is_file() or (path / INDEX).is_file():
        return path
    if (path / "model" / CONFIG).is_file():
        return path / "model"
    if (path / "cleaned.json").is_file():
        raise UserError(f"`clean` removed the model of {path}. Delete that folder and repeat its command.")
    config = read_object(path / CONFIG)
    is_run = not is_ours(config) and config.keys() & {"format_version", "train"}
    if is_run and (with_weights or not has_vocabulary(path)):
        raise UserError(f"The run in {path} is not finished: it has no model/. Repeat its command to resume.")
    return path
