"""A model with all that is needed to use it, and the folder that stores it."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from bert_jax.backend import Params
from bert_jax.config.spec import DenseSpec, EmbeddingSpec, EncoderSpec, HeadSpec
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError
from bert_jax.storage import read_versioned, write_json
from bert_jax.tensor_files import check_tensors, save_tensors
from bert_jax.tokenization import Tokenizer

FORMAT_VERSION = 2
_SEEN, _COUNTS = EXTRA_FILES = "seen.safetensors", "token_counts.safetensors"


@dataclass(frozen=True)
class Bundle:
    spec: EncoderSpec
    heads: HeadSpec
    params: Params  # float32, as `Transformer(spec, heads)` names them
    tokenizer: Tokenizer
    # "mlm", a downstream task's name, such as "classify" or "embed", or "" for a bare encoder.
    task: str = ""
    labels: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # the task's own, such as `max_length`
    seen: Seen = field(default_factory=Seen)
    token_counts: np.ndarray | None = None  # [vocab], in the text that it was last pretrained on


def save_params(params: Params, path: Path) -> None:
    save_tensors(flatten_dict(params, sep="/"), path)


def load_params(path: Path) -> Params:
    try:
        with safe_open(path, "numpy") as file:
            tensors, metadata = file.get_tensors(), file.metadata()
    except (SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{path} is damaged or missing ({error}). Copy it again, or train again.") from None
    check_tensors(path, metadata, tensors, tensors.__getitem__)
    return unflatten_dict(tensors, sep="/")


def save_bundle(bundle: Bundle, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_params(bundle.params, folder / "model.safetensors")
    bundle.tokenizer.save(folder, segment_ids=bundle.spec.segment_vocab_size > 1)
    if bundle.seen.trained.size or not bundle.seen.complete:
        save_params({name: np.atleast_1d(x) for name, x in vars(bundle.seen).items()}, folder / _SEEN)
    if bundle.token_counts is not None:
        save_params({"counts": bundle.token_counts}, folder / _COUNTS)
    pieces = {key: Path(x).name for key, x in vars(bundle.spec).items() if ":" in str(x)}  # no folders
    config = {
        "format_version": FORMAT_VERSION,
        "encoder": dataclasses.asdict(bundle.spec) | pieces,
        "heads": dataclasses.asdict(bundle.heads),
        "task": bundle.task,
        "labels": bundle.labels,
        "settings": bundle.settings,
    }
    write_json(folder / "config.json", config)


def load_bundle(folder: Path, pieces: dict[str, str]) -> Bundle:
    """`pieces` are the references that take the place of the stored ones."""
    config = read_versioned(folder / "config.json", FORMAT_VERSION)
    seen, settings = Seen(), config["settings"]
    if config["format_version"] == 1:
        seen = Seen(complete=config["task"] in ("", "mlm", "next-token"))
        settings |= {"reading": "spaced"} if config["task"] == "tag" else {}
    elif (folder / _SEEN).exists():
        found = load_params(folder / _SEEN)
        seen = Seen(found["trained"], found["chosen"], bool(found["complete"][0]))
    return Bundle(
        spec=EncoderSpec(**config["encoder"] | pieces | {"windows": tuple(config["encoder"]["windows"])}),
        heads=_heads(config["heads"]),
        params=load_params(folder / "model.safetensors"),
        tokenizer=Tokenizer.load(folder),
        task=config["task"],
        labels=tuple(config["labels"]),
        settings=settings,
        seen=seen,
        token_counts=load_params(folder / _COUNTS)["counts"] if (folder / _COUNTS).exists() else None,
    )


def _heads(fields: dict[str, Any]) -> HeadSpec:
    if embedding := fields.get("embedding"):
        dense = tuple(DenseSpec(**layer) for layer in embedding["dense"])
        fields["embedding"] = EmbeddingSpec(
            **embedding | {"pooling": tuple(embedding["pooling"]), "dense": dense}
        )
    return HeadSpec(**fields)
