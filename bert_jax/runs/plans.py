"""What plans share. A plan is a checked description of a run, made without training or importing JAX.

An identity hashes all that can change the result: settings, the inputs' contents, the parent's identity
and `RESULTS_VERSION`. Paths and names stay out.
"""

from collections.abc import Iterable
from pathlib import Path

from bert_jax.errors import UserError

# Raise it when a default changes, or when the test of known losses shows other results.
RESULTS_VERSION = 1


def refuse_inside(sources: Iterable[str], out: Path) -> None:
    for source in sources:
        if out.resolve().is_relative_to(Path(source).expanduser().resolve()) and Path(source).is_dir():
            raise UserError(
                f"{out} is inside {source}, so its files would be read as data. Choose another --out."
            )
