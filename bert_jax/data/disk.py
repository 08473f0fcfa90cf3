"""Writing that survives a killed process or a full disk."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from bert_jax.errors import UserError


@contextlib.contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(
            f"The disk of {folder} is full ({error.strerror}). Free some space and repeat the command: "
            "it carries on from what is finished."
        ) from None
