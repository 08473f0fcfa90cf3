"""The tensors of a published checkpoint, read one at a time."""

import re
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives NumPy its bfloat16)
import numpy as np
from safetensors import safe_open

from bert_jax.errors import UserError
from bert_jax.hub.folder import weight_files
from bert_jax.tensor_files import check_tensors

_BUFFERS = (".position_ids", ".token_type_ids", "inv_freq")


class Checkpoint:
    """Knows tensors by their present-day names, and keeps track of those not yet read."""

    def __init__(self, folder: Path) -> None:
        # A memory map would hold the whole file beside the copies.
        files = [safe_open(path, "numpy", backend="pread") for path in weight_files(folder)]
        for path, file in zip(weight_files(folder), files, strict=True):
            check_tensors(path, file.metadata(), file.keys(), file.get_tensor)
        self._stored = {_present_name(name): (file, name) for file in files for name in file.keys()}  # noqa: SIM118
        self.unused = {name for name in self._stored if not name.endswith(_BUFFERS)}

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def has_module(self, module: str) -> bool:
        return any(name.startswith(module.removesuffix(".") + ".") for name in self._stored)

    def alias(self, name: str, stored: str) -> None:
        """Lets `name` stand for `stored`, if that exists: of tied tensors, files often keep only one."""
        if stored in self._stored:
            self._stored[name] = self._stored[stored]
            self.unused -= {name, stored}

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self._stored:
            raise UserError(f"The weight {name} is missing. Check that config.json belongs to these weights.")
        file, stored = self._stored[name]
        return tuple(file.get_slice(stored).get_shape())

    def read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The tensor in float32, which must have this shape."""
        if self.shape(name) != shape:
            raise UserError(
                f"The weight {name} has shape {self.shape(name)}, but config.json implies {shape}. "
                "Check that they belong together."
            )
        file, stored = self._stored[name]
        if (dtype := file.get_slice(stored).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise UserError(f"The weight {name} is stored as {dtype}. Choose a model that is not quantized.")
        self.unused.discard(name)
        return file.get_tensor(stored).astype(np.float32, copy=False)


def _present_name(name: str) -> str:
    """TensorFlow's names for a norm's weights, and what torch.compile puts in front."""
    name = re.sub(r"\.gamma$", ".weight", name.replace("_orig_mod.", ""))
    return re.sub(r"\.beta$", ".bias", name)
