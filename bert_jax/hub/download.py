"""Models on the Hugging Face hub, and in its cache."""

import logging
import re
from pathlib import Path

from bert_jax import cache, storage
from bert_jax.errors import UserError
from bert_jax.hub.folder import (
    CONFIG,
    INDEX,
    MODULES,
    SIDE_FILES,
    VOCABULARIES,
    WEIGHTS,
    has_model,
    has_vocabulary,
    no_safetensors,
    read_config,
    sentence_files,
    weight_files,
)

logger = logging.getLogger(__name__)

_COMMIT = re.compile(r"[0-9a-f]{40}")


def _split(name: str) -> tuple[str, str]:
    """The repository and the revision, from OWNER/NAME[@REVISION]."""
    repository, _, revision = name.partition("@")
    return repository, revision or "main"


def download(name: str, with_weights: bool) -> Path:
    from huggingface_hub import errors

    try:
        return _fetch_files(name, with_weights)
    except errors.GatedRepoError:
        raise UserError(f"{name} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise UserError(
            "{} has no revision {}. Name a commit, tag or branch.".format(*_split(name))
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"{name!r} is neither a folder nor a model on the Hugging Face hub. "
            "Check the spelling; for a private model, run `hf auth login`."
        ) from None
    except (OSError, errors.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise UserError(
            f"{name!r} is not a folder or a cached model, and downloading it failed ({cause}). "
            "Check the name and the network, or copy the model here and give its folder."
        ) from None


def _fetch_files(name: str, with_weights: bool) -> Path:
    """Small files first: the config can spare a large download, and a vocabulary then implies its options."""
    import huggingface_hub

    repository, revision = _split(name)

    def fetch(files: list[str]) -> Path:
        return Path(huggingface_hub.snapshot_download(repository, revision=revision, allow_patterns=files))

    found = huggingface_hub.model_info(repository, revision=revision, timeout=30)
    listed = [file.rfilename for file in found.siblings or []]
    if with_weights and CONFIG not in listed:
        raise UserError(f"{name} has no {CONFIG}. Choose a model in the format of transformers.")
    logger.info("Downloading %s", name)
    folder = fetch([CONFIG, *SIDE_FILES])
    if with_weights:
        read_config(folder)
        if WEIGHTS not in listed and INDEX not in listed:
            raise no_safetensors(name, listed)
    vocabulary = next((names for names in VOCABULARIES if set(names) <= set(listed)), None)
    if vocabulary is None:
        raise UserError(f"{name} has no tokenizer. Download it, add a tokenizer's files and give the folder.")
    folder = fetch(vocabulary)
    if not with_weights:
        return folder
    if extras := sentence_files(listed):
        fetch(extras)
    if MODULES not in listed:
        cache.remember("without-modules", str(folder), True)  # older clients keep no listing
    return fetch([WEIGHTS] if WEIGHTS in listed else [path.name for path in weight_files(fetch([INDEX]))])


def cached(name: str, with_weights: bool) -> Path | None:
    """The snapshot in the Hugging Face cache, if it has all that is needed."""
    from huggingface_hub import constants

    # The cache's layout is documented, and importing the hub's client takes half a second.
    repository, revision = _split(name)
    home = Path(constants.HF_HUB_CACHE).expanduser() / "--".join(["models", *repository.split("/")])
    if (reference := home / "refs" / revision).is_file():
        folder = home / "snapshots" / reference.read_text().strip()
    elif not (_COMMIT.fullmatch(revision) and (folder := home / "snapshots" / revision).is_dir()):
        return None
    if not has_vocabulary(folder) or (with_weights and not (has_model(folder) and _has_modules(folder))):
        return None
    if not (folder / "tokenizer_config.json").is_file():
        from huggingface_hub import snapshot_download

        try:  # fails if the cached listing shows that it exists: a cased model would be lowercased without it
            snapshot_download(repository, revision=revision, allow_patterns=SIDE_FILES, local_files_only=True)
        except FileNotFoundError:
            return None
    return folder


def _has_modules(snapshot: Path) -> bool:
    """transformers caches a bi-encoder without its pooling, and so it would pass for a plain encoder."""
    listing = snapshot.parents[1] / "trees" / f"{snapshot.name}.json"
    if listing.is_file():
        listed = storage.read_json(listing).get("files", ())
        return all((snapshot / name).is_file() for name in sentence_files(listed))
    absent = snapshot.parents[1] / ".no_exist" / snapshot.name / MODULES  # as the hub's client notes it
    if (snapshot / MODULES).is_file() or absent.exists() or cache.recall("without-modules", str(snapshot)):
        return True
    return not any(str(name).endswith("Model") for name in read_config(snapshot).get("architectures") or ())
