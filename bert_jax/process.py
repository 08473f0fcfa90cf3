"""Process-wide settings for speed. The command line makes them; a program has to ask."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from bert_jax.cache import cache_dir
from bert_jax.errors import UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_CACHE_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '(\w+)'"


def tune_process() -> None:
    """Keeps compiled programs on disk, and freed memory in the process. Call it before using JAX."""
    with contextlib.suppress(UserError):  # with nowhere to keep them, programs are compiled each time
        _keep_compiled()
    keep_freed_memory()
    # Importing and tracing make many lasting objects, which the collector would visit again and again.
    gc.set_threshold(50_000)


def tune_worker() -> None:
    """For one of several processes that share a cache. Each would write XLA's autotuning folder."""
    _set_default("jax_persistent_cache_enable_xla_caches", "none")
    tune_process()


def _set_default(option: str, value: Any) -> None:
    if option.upper() not in os.environ:
        os.environ[option.upper()] = str(value)
        if "jax" in sys.modules:
            sys.modules["jax"].config.update(option, value)


def _keep_compiled() -> None:
    _set_default("jax_compilation_cache_dir", str(cache_dir("compiled")))
    _set_default("jax_persistent_cache_min_compile_time_secs", 0.1)
    _mend_compiled(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))


def _mend_compiled(folder: Path) -> None:
    """JAX writes entries in place. It would warn of half of one on every run, and never replace it."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if (trouble := re.match(_CACHE_TROUBLE, str(message))) is None:
            show(message, *details, **named)
        elif trouble[1] == "reading":
            # The warning names the function but not the entry. It comes before the compilation is stored.
            for entry in folder.glob(f"{trouble[2]}-*-cache"):
                with contextlib.suppress(OSError):
                    entry.unlink()

    warnings.filterwarnings("always", _CACHE_TROUBLE)
    warnings.showwarning = mend_or_show


def keep_freed_memory() -> None:
    """By default glibc returns each step's buffers to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        # Other threads' arenas map anything over 64 MB afresh, whatever the settings above.
        # An accelerator's buffers are not here, and the threads that feed it would queue for one arena.
        if _computes_on_the_cpu():
            mallopt(_M_ARENA_MAX, 1)


def _computes_on_the_cpu() -> bool:
    """As far as can be told before JAX starts."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms.startswith("cpu")
    return not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
