"""How many runs take their steps together."""

import errno
import math
import os

from bert_jax.errors import lack_of_space

MOST_RUNS = 32  # each also has a lock, and weights on the host
# Libraries in C++ and Rust pass on only words.
_NO_MEMORY = "RESOURCE_EXHAUSTED", "Out of memory", os.strerror(errno.ENOMEM)


def even_size(runs: int, most: int) -> int:
    """The size of the next group. Groups of one size share a compilation, which is worth smaller groups."""
    size = math.ceil(runs / math.ceil(runs / most))
    return next((each for each in range(size, size // 2, -1) if runs % each == 0 and each > 1), size)


def is_out_of_memory(error: Exception) -> bool:
    # Orbax calls a full disk RESOURCE_EXHAUSTED too.
    named = any(words in str(error) for words in _NO_MEMORY) and not lack_of_space(error)
    return named or isinstance(error, MemoryError)
