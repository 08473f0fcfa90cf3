"""Finds the module that an import would give, without importing it."""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bert_jax.code.statements import Statement, statements
from bert_jax.snapshot import PACKAGE, SOURCES

# Libraries even where they are built from source: a process can't load them twice.
_FRAMEWORKS = ("jax", "jaxlib", "flax", "optax", "orbax", "numpy")
_SUFFIXES = ".py", *importlib.machinery.EXTENSION_SUFFIXES


@dataclass(frozen=True, eq=False)
class Module:
    name: str  # empty for a file that is run by its path
    package: str  # where its relative imports start
    path: Path | None  # None for a folder without __init__.py
    source: bytes = b""
    folders: tuple[Path, ...] = ()  # of its submodules

    @property
    def is_ours(self) -> bool:
        return self.name.partition(".")[0] == "bert_jax"

    @property
    def is_python(self) -> bool:
        return self.path is None or self.path.suffix not in (".so", ".pyd", ".pyc")

    @property
    def file(self) -> str:
        """Its path from the folder that imports start in."""
        parts = self.path.parts if self.path else ()
        return "/".join(parts[-1 - self.name.count(".") - bool(self.folders) :])

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return statements(self.source) if self.is_python else []

    @functools.cached_property
    def binders(self) -> dict[str, list[int]]:
        """For each top-level name, the statements that bind it."""
        found: dict[str, list[int]] = {}
        for index, statement in enumerate(self.statements):
            for name in statement.binds:
                found.setdefault(name, []).append(index)
        return found

    def absolute(self, name: str) -> str:
        """Of a name that this module imports. Empty if a relative one leads nowhere."""
        try:
            return importlib.util.resolve_name(name, self.package)
        except ImportError:
            return ""


class Modules:
    """Reads each module once, so that what is hashed and what is run are the same bytes."""

    def __init__(self, roots: Iterable[Path] = (), ours: dict[Path, bytes] = SOURCES) -> None:
        """`roots` are searched before the installed modules. `ours` is this package's source."""
        self._roots, self._ours = tuple(roots), ours
        self._found: dict[str, Module | None] = {}

    def find(self, name: str) -> Module | None:
        """None for what is missing, or is part of Python."""
        if name not in self._found:
            parent = name.rpartition(".")[0]
            if parent:
                package = self.find(parent)
                self._found[name] = self._search(name, package.folders if package else ())
            else:
                self._found[name] = self._top_level(name)
        return self._found[name]

    def along(self, name: str) -> Iterator[tuple[Module, list[str]]]:
        """Each module on the way to a dotted name, with the rest of the name."""
        parts = name.split(".")
        for count in range(1, len(parts) + 1):
            if (module := self.find(".".join(parts[:count]))) is None:
                return
            yield module, parts[count:]

    def library(self, name: str) -> str | None:
        """The version of the library that a dotted name is in, or None if it counts by its source."""
        module = self.find(name.partition(".")[0])
        if module is None or module.is_ours:
            return None
        place = module.folders[0] if module.folders else module.path
        return _published_version(module.name, place.parent) if place else None

    def _top_level(self, name: str) -> Module | None:
        if name == "bert_jax":
            return self._search(name, [PACKAGE.parent])
        if not name.isidentifier() or name in sys.stdlib_module_names:
            return None
        if (near := self._search(name, self._roots)) and near.path:
            return near
        # Not those that loading.py has served, which lay beside another file.
        finders = (each for each in sys.meta_path if not type(each).__module__.startswith("bert_jax."))
        spec = next(filter(None, (each.find_spec(name, None) for each in finders)), None)
        spec = spec or getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or type(spec.loader).__module__.startswith("bert_jax."):
            return near
        folders = tuple(map(Path, spec.submodule_search_locations or ()))
        path = Path(spec.origin) if spec.origin and spec.has_location else None
        source = self._read(path) if path else b""
        return near if source is None else Module(name, name if folders else "", path, source, folders)

    def _search(self, name: str, folders: Iterable[Path]) -> Module | None:
        parent, _, last = name.rpartition(".")
        places = [folder / last for folder in folders]
        for place in places:
            if (source := self._read(path := place / "__init__.py")) is not None:
                return Module(name, name, path, source, (place,))
            for suffix in _SUFFIXES:
                if (source := self._read(path := place.with_name(last + suffix))) is not None:
                    return Module(name, parent, path, source)
        plain = tuple(place for place in places if place.is_dir())
        return Module(name, name, None, folders=plain) if plain else None

    def _read(self, path: Path) -> bytes | None:
        if str(path).startswith(f"{PACKAGE}/"):
            return self._ours.get(path)
        return path.read_bytes() if path.is_file() else None


@functools.cache
def _published_version(name: str, folder: Path) -> str | None:
    """Of a module that was installed into `folder` from an index, and not from the user's own files."""
    owners = list(importlib.metadata.distributions(name=name, path=[str(folder)])) or [
        each
        for each in importlib.metadata.distributions(path=[str(folder)])
        if any(start in f"\n{each.read_text('RECORD')}" for start in (f"\n{name}/", f"\n{name}."))
    ]
    # pip notes the origin of all that came from elsewhere (PEP 610). So do conda's builds, of everything.
    versions = sorted(
        each.version
        for each in owners
        if (installer := each.read_text("INSTALLER"))
        and (installer.strip() == "conda" or not each.read_text("direct_url.json"))
    )
    return " ".join(versions) or ("unknown" if name in _FRAMEWORKS else None)
