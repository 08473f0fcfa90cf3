"""One message for a full disk and one for full memory, whichever library met them."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from bert_jax.errors import UserError

# Libraries in C++ and Rust pass on only the system's words.
_NO_SPACE = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)
_NO_MEMORY = "RESOURCE_EXHAUSTED", "Out of memory", os.strerror(errno.ENOMEM)


@contextlib.contextmanager
def explaining_exhaustion(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        # The disk comes first, since Orbax calls a full one RESOURCE_EXHAUSTED too.
        if reason := next((words for words in _NO_SPACE if words in str(error)), None):
            raise UserError(
                f"{reason}: {getattr(error, 'filename', None) or folder}. Free some space, and the same "
                "command carries on from the last checkpoint."
            ) from error
        if isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY):
            raise UserError(
                "Out of memory. Raise train.accumulation (the micro-batches in a step), or set "
                "train.remat=true or, on several devices, train.shard=true: these keep the result. "
                "Otherwise lower data.max_length."
            ) from error
        raise
