"""Runs a user's module, and those of theirs that it imports, from the very bytes that were read of them.

A plain import could give what Python loaded before an edit, or cached bytecode that has missed a quick one.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bert_jax.code.modules import Module, Modules
from bert_jax.storage import digest


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, module: Module) -> None:
        super().__init__(module.name, str(module.path))
        self._source = module.source

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


class _Finder:
    """Serves the user's modules, also to the imports inside their functions."""

    def __init__(self) -> None:
        self.known: dict[str, Module] = {}

    def serves(self, modules: Iterable[Module]) -> bool:
        return all(_content(self.known.get(each.name)) == _content(each) for each in modules)

    def serve(self, modules: dict[str, Module], imported: Iterable[str]) -> None:
        """Whatever it served under the `imported` names goes, since that may be another folder's."""
        tops = {name.partition(".")[0] for name in imported}
        for name in [*modules, *(name for name in self.known if name.partition(".")[0] in tops)]:
            self.known.pop(name, None)
            sys.modules.pop(name, None)
        self.known |= modules
        if modules and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if (module := self.known.get(name)) is None:
            return None
        loader = _Loader(module) if module.is_python else None
        folders = list(map(str, module.folders)) or None
        return importlib.util.spec_from_file_location(
            name, module.path or module.folders[0], loader=loader, submodule_search_locations=folders
        )


_finder = _Finder()
_loaded: dict[tuple[Any, ...], types.ModuleType] = {}


def run(modules: Modules, module: Module, afresh: bool = False) -> types.ModuleType:
    """Unless `afresh`, code that has run does not run again while it is unchanged."""
    own = own_imports(modules, module)
    key = tuple(map(_content, (module, *own.values())))
    if key in _loaded and _finder.serves(own.values()) and not afresh:
        return _loaded[key]
    _finder.serve(own, [module.name, *(name for each in (module, *own.values()) for name in _imported(each))])
    _loaded[key] = loaded = importlib.import_module(module.name) if module.name else _run_script(module)
    if afresh:  # its caller may change any of them
        _loaded.clear()
    return loaded


def _content(module: Module | None) -> tuple[Path | None, bytes] | None:
    return (module.path, module.source) if module else None


def own_imports(modules: Modules, start: Module) -> dict[str, Module]:
    """The user's modules that this one may import, at any remove and from inside any function."""
    found, names = dict[str, Module](), [start.name] if start.name else _imported(start)
    for name in names:
        for module, _ in () if modules.library(name) else modules.along(name):
            if not module.is_ours and module.name not in found:
                found[module.name] = module
                names += _imported(module)
    return found


def _imported(module: Module) -> list[str]:
    return [module.absolute(name) for statement in module.statements for name in statement.loads]


def _run_script(script: Module) -> types.ModuleType:
    assert script.path is not None
    module = types.ModuleType(f"user_{digest(str(script.path.resolve()))}")
    module.__file__, module.__package__ = str(script.path), script.package or None
    sys.modules[module.__name__] = module
    exec(_Loader(script).get_code(module.__name__), vars(module))
    return module
