"""Safetensors files with a checksum of their tensors. Files without one are read as they are."""

import json
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bert_jax.errors import UserError

_CHECKSUM = "bert_jax_crc32"  # its key in the metadata


def save_tensors(tensors: dict[str, np.ndarray], path: Path, **metadata: str) -> None:
    tensors = {name: np.ascontiguousarray(x) for name, x in tensors.items()}
    path.touch()
    mode = path.stat().st_mode
    save_file(tensors, path, metadata | {_CHECKSUM: _checksum(tensors, tensors.__getitem__)})
    path.chmod(mode)  # safetensors lets only the owner read its file
    # It also orders the metadata at random, and equal models must have equal files.
    with path.open("r+b") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        file.seek(8)
        file.write(json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode())


def check_tensors(
    path: Path, metadata: dict[str, str] | None, names: Iterable[str], read: Callable[[str], np.ndarray]
) -> None:
    if (expected := (metadata or {}).get(_CHECKSUM)) and expected != _checksum(names, read):
        raise UserError(
            f"{path} is damaged: its weights are not those that were saved. Copy or make it again."
        )


def _checksum(names: Iterable[str], read: Callable[[str], np.ndarray]) -> str:
    value = 0
    for name in sorted(names):
        value = zlib.crc32(read(name).reshape(-1).view(np.uint8).data, value)
    return f"{value:08x}"
