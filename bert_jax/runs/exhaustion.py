"""One message for a full disk and one for full memory, whichever library met them."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from bert_jax.errors import UserError, lack_of_space, naming_a_full_disk

# Libraries in C++ and Rust pass on only words.
_NO_MEMORY = "RESOURCE_EXHAUSTED", "Out of memory", os.strerror(errno.ENOMEM)


def is_out_of_memory(error: Exception) -> bool:
    # Orbax calls a full disk RESOURCE_EXHAUSTED too.
    named = any(words in str(error) for words in _NO_MEMORY) and not lack_of_space(error)
    return named or isinstance(error, MemoryError)


@contextlib.contextmanager
def explaining_exhaustion(folder: Path) -> Iterator[None]:
    try:
        with naming_a_full_disk(folder):
            yield
    except UserError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(
                "Out of memory. Raise train.accumulation (the micro-batches in a step), or set "
                "train.remat=true or, on several devices, train.shard=true: these keep the result. "
                "Otherwise lower data.max_length."
            ) from error
        raise
