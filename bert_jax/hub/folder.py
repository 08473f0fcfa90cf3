"""The files of a model's folder."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bert_jax import storage
from bert_jax.config.spec import OWN_PIECES
from bert_jax.errors import UserError
from bert_jax.hub.families import Config, read_spec
from bert_jax.tokenization import TOKENIZER_FILES

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
OWN_SETTINGS = ("columns", "reading")  # an export keeps them in its config, each as bert_jax_<name>
VOCABULARIES = (["tokenizer.json"], ["vocab.txt"], ["vocab.json", "merges.txt"], ["sentencepiece.bpe.model"])
SIDE_FILES = [name for name in TOKENIZER_FILES if not any(name in names for names in VOCABULARIES)]
# Those of sentence-transformers.
MODULES, SENTENCE_CONFIG = "modules.json", "config_sentence_transformers.json"
TRANSFORMER_CONFIGS = [
    f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "xlm-roberta")
]
_MODULE_FILE = re.compile(r"\d+_\w+/(config\.json|model\.safetensors)")
_OTHER_WEIGHTS = (".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx")


def is_ours(config: Config) -> bool:
    return "format_version" in config and "encoder" in config


def read_object(path: Path, required: bool = False) -> Config:
    if not required and not path.is_file():
        return {}
    if not path.is_file() or not isinstance(content := storage.read_json(path), dict):
        raise UserError(f"{path} must hold a JSON object. Restore or recreate the file.")
    return content


def read_config(folder: Path) -> Config:
    """The config.json of one of our models, or of a published one that the encoder can run."""
    if not (path := folder / CONFIG).is_file():
        raise UserError(f"{folder} has no {CONFIG}. Give a model's folder, or a finished run's.")
    config = read_object(path)
    if "format_version" in config and not is_ours(config):
        raise UserError(f"{folder} holds no model. Give a model's folder, or a finished run's.")
    if not is_ours(config):
        with blaming(path):
            read_spec(config)
    return config


def named_pieces(model: object, config: Config, code: Iterable[str | Path]) -> dict[str, str]:
    """A saved model's own pieces, in the files or modules that the user has named. No other code runs."""
    named, found = {Path(place).name: Path(place) for place in code}, {}
    for setting in OWN_PIECES if is_ours(config) else ():
        place, _, name = str(config["encoder"].get(setting)).rpartition(":")
        if place and place not in named:
            raise UserError(
                f"{model} was trained with its own model.{setting}, {place}:{name}, and loading runs no code "
                f"that you have not named. Add --code {place}, with its path (in Python or a study: code)."
            )
        if place:
            found[setting] = f"{named[place].resolve() if place.endswith('.py') else place}:{name}"
    return found


@contextlib.contextmanager
def blaming(source: Path) -> Iterator[None]:
    """Names the file or folder in any UserError from the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def weight_files(folder: Path) -> list[Path]:
    """model.safetensors, or the shards that its index lists."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if not (folder / INDEX).is_file():
        raise no_safetensors(str(folder), [path.name for path in folder.iterdir()])
    shards = read_object(folder / INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(
        re.fullmatch(r"[\w.-]+\.safetensors", str(shard)) for shard in shards.values()
    ):
        raise UserError(f'{folder / INDEX} needs a "weight_map" to safetensors files beside it. Restore it.')
    return [folder / shard for shard in sorted(set(shards.values()))]


def no_safetensors(source: str, files: list[str]) -> UserError:
    if not (others := sorted(file for file in files if file.endswith(_OTHER_WEIGHTS))):
        return UserError(f"{source} has no {WEIGHTS}. Add the model's weights, or choose another model.")
    file = "pytorch_model.bin" if "pytorch_model.bin" in others else others[0]
    return UserError(
        f"{source} has {file} but no {WEIGHTS}. Only safetensors are read, since a pickle can run code. "
        "If you trust the model, load it in transformers and write it out with save_pretrained."
    )


def sentence_files(names: Iterable[str]) -> list[str]:
    """Those of a model's files that say how it embeds or reranks."""
    top = (MODULES, SENTENCE_CONFIG, *TRANSFORMER_CONFIGS)
    return sorted(name for name in names if name in top or _MODULE_FILE.fullmatch(name))


def has_vocabulary(folder: Path) -> bool:
    return any(all((folder / name).is_file() for name in names) for names in VOCABULARIES)


def has_model(folder: Path) -> bool:
    listed = (folder / WEIGHTS).is_file() or (folder / INDEX).is_file()
    return listed and all(path.is_file() for path in [folder / CONFIG, *weight_files(folder)])
