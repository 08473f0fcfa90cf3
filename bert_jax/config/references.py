"""A user's own function or class, named as `file.py:name` or `module:name` for any process to load."""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bert_jax.code import loading
from bert_jax.code.modules import Module, Modules
from bert_jax.code.reach import Digests, Reach
from bert_jax.errors import UserError, unknown
from bert_jax.snapshot import read_sources

_pinned: dict[str, Any] = {}


def is_reference(name: str) -> bool:
    place = name.rpartition(":")[0]
    return place.endswith(".py") or all(part.isidentifier() for part in place.split("."))


def reference_to(own: Any) -> str:
    """Of a function or class at the top level of its file. A reference stays as it is."""
    if isinstance(own, str):
        return own
    name = getattr(own, "__qualname__", "")
    if not name.isidentifier():
        raise UserError(f"{own!r} must be a function or class that is defined at the top level of its file.")
    if own.__module__.startswith("bert_jax.") or Modules().library(own.__module__):
        return f"{own.__module__}:{name}"
    return f"{Path(inspect.getfile(inspect.unwrap(own))).resolve()}:{name}"


def absolute_reference(reference: str) -> str:
    """For workers, which may start in another folder."""
    place, _, name = reference.rpartition(":")
    return f"{Path(place).resolve()}:{name}" if place.endswith(".py") else reference


def load_reference(reference: str) -> Any:
    if (key := absolute_reference(reference)) in _pinned:
        return _pinned[key]
    return _load(*_find(reference))


def reference_code(reference: str) -> Digests:
    """Hashes of the definition and of all that it uses, by file."""
    return _load_and_hash(reference)[1]


@contextlib.contextmanager
def pinned(references: Iterable[tuple[str, Digests]]) -> Iterator[None]:
    """In the block, each reference gives the code that has these hashes, whatever becomes of its files."""
    try:
        for reference, expected in references:
            _pinned[absolute_reference(reference)], found = _load_and_hash(reference, ours=read_sources())
            if found != expected:
                raise UserError(f"{reference} has changed since the run was planned. Repeat the command.")
        yield
    finally:
        _pinned.clear()


def run_file(path: Path) -> dict[str, Any]:
    """What a Python file defines. It can import the modules beside it."""
    return vars(_run(*_script(path), afresh=True))


def file_sources(path: Path) -> dict[Path, bytes]:
    """A Python file, and the user's own modules that it imports."""
    return _sources(*_script(path.resolve()))


def reference_sources(reference: str) -> dict[Path, bytes]:
    """The user's own files behind a reference."""
    return _sources(*_find(reference)[:2])


def _sources(modules: Modules, module: Module) -> dict[Path, bytes]:
    found = [*loading.own_imports(modules, module).values(), *[module] * (not module.name)]
    return {each.path.resolve(): each.source for each in found if each.path and each.is_python}


@contextlib.contextmanager
def blaming(*places: Any) -> Iterator[None]:
    """Turns an error in the block into one with the last line that it passed in these references or files."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not places:
            raise
        files = {str(place if isinstance(place, Path) else _find(place)[1].path) for place in places}
        lines = [
            f"{x.filename}:{x.lineno}"
            for x in traceback.extract_tb(error.__traceback__)
            if x.filename in files
        ]
        where = lines[-1] if lines else " or ".join(map(str, places))
        raise UserError(f"{where}: {type(error).__name__}: {error}") from None


def _find(reference: str, **sources: Any) -> tuple[Modules, Module, str]:
    place, _, name = reference.rpartition(":")
    if place.endswith(".py") and Path(place).is_file():
        return *_script(Path(place).resolve(), **sources), name
    modules = Modules([Path.cwd()], **sources)
    if not is_reference(reference) or (module := modules.find(place)) is None:
        raise UserError(
            f"{reference} names nothing. Write an existing file or module and a name, as in own.py:choose."
        )
    return modules, module, name


def _script(path: Path, **sources: Any) -> tuple[Modules, Module]:
    """A file inside a package can also import from that package."""
    folders = path.resolve().parents
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), folders[:-1]))
    package = ".".join(folder.name for folder in reversed(packages))
    roots = folders[0], folders[len(packages)]
    return Modules(roots, **sources), Module("", package, path, path.read_bytes())


def _run(modules: Modules, module: Module, afresh: bool = False) -> Any:
    with blaming(module.path or Path(module.name)):
        return loading.run(modules, module, afresh)


def _load(modules: Modules, module: Module, name: str) -> Any:
    defined = _run(modules, module)
    if not hasattr(defined, name):
        names = [key for key in vars(defined) if not key.startswith("__")]
        raise unknown(f"name in {module.name or module.path}", name, names)
    return getattr(defined, name)


def _load_and_hash(reference: str, **sources: Any) -> tuple[Any, Digests]:
    load_reference(reference)  # which may add to sys.path, and so to the modules that can be found
    modules, module, name = _find(reference, **sources)
    value, reach = _load(modules, module, name), Reach(modules, [(module, name)])
    if module in reach.reached and not module.is_ours:
        _refuse_later_changes(modules, module, name, reach.reached[module])
    return value, reach.digests()


def _refuse_later_changes(modules: Modules, module: Module, name: str, used: set[int]) -> None:
    """Each process runs the file afresh, so what a function such as get_config changes would be lost."""
    own = loading.own_imports(modules, module)
    values = {
        bound
        for statement in (module.statements[index] for index in used)
        if statement.kind in ("assignment", "effect")
        or (statement.kind == "import" and module.absolute(statement.aliases[0][1]).partition(".")[0] in own)
        for bound in statement.binds
    }
    for index, statement in enumerate(module.statements):
        for changed, line in statement.changes:
            if index not in used and changed in values:
                raise UserError(
                    f"{module.path}:{line}: {name} would never see this change to {changed}. "
                    "Set it at the top level of the file."
                )
