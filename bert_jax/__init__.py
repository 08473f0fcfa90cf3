"""Encoder-only transformers in JAX and Flax. See docs/python-api.md.

Importing this package imports nothing heavy and changes no global state.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bert_jax import snapshot as snapshot  # now, before any other module can be loaded or edited
from bert_jax.errors import UserError

if TYPE_CHECKING:
    from bert_jax.api import clean, dry_run, evaluate, export, finetune, glue_submission, pretrain, probe, run
    from bert_jax.inference import Model, load
    from bert_jax.process import tune_process
    from bert_jax.results.api import table

__version__ = snapshot.VERSION
__all__ = [
    "Model",
    "UserError",
    "clean",
    "dry_run",
    "evaluate",
    "export",
    "finetune",
    "glue_submission",
    "load",
    "pretrain",
    "probe",
    "run",
    "table",
    "tune_process",
]

_MODULES = {"Model": "inference", "load": "inference", "table": "results.api", "tune_process": "process"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bert_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bert_jax.{_MODULES.get(name, 'api')}"), name)
