import ctypes
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from bert_jax import process
from bert_jax.studies.workers import start_workers

SCRIPT = """
import errno, os, pathlib
from unittest import mock
from bert_jax.process import tune_process
tune_process()
import jax, numpy

def compile_afresh():
    jax.clear_caches()
    assert numpy.asarray(jax.jit(lambda x: x + 1)(1)) == 2
    return list(pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache"))

with mock.patch("jax._src.lru_cache.LRUCache.put", side_effect=OSError(errno.ENOSPC, "No space left")):
    assert not compile_afresh()
(entry,) = compile_afresh()
whole = entry.stat().st_size
for size in (whole // 2, 0):
    os.truncate(entry, size)
    assert compile_afresh() == [entry] and entry.stat().st_size > 0.9 * whole
"""


def test_a_half_written_compilation_is_replaced_without_a_word(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    ended = subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | settings, capture_output=True)
    assert not ended.returncode and not ended.stderr, ended.stderr.decode()


@pytest.mark.parametrize(("platforms", "is_limited"), [("", False), ("tpu,cpu", False), ("cpu", True)])
def test_only_a_process_that_computes_on_the_cpu_has_one_arena(monkeypatch, platforms, is_limited):
    options = {}
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setitem(sys.modules, "libtpu", SimpleNamespace(__spec__=ModuleSpec("libtpu", None)))
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(process.ctypes, "CDLL", lambda name: SimpleNamespace(mallopt=options.__setitem__))
    process.keep_freed_memory()
    assert options and (process._M_ARENA_MAX in options) == is_limited


def _arenas_with_new_threads(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(bytearray, [1 << 20] * 16))
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = ctypes.c_void_p(libc.fopen(bytes(path), b"w"))
    libc.malloc_info(0, file)
    libc.fclose(file)
    return path.read_text().count("<heap nr=")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no arenas")
def test_a_cpu_worker_has_one_arena(tmp_path):
    """A thread that computes in another one faults each step's buffers in afresh."""
    with start_workers([{"JAX_PLATFORMS": "cpu"}]) as pool:
        assert pool.submit(_arenas_with_new_threads, tmp_path / "malloc.xml").result() == 1
