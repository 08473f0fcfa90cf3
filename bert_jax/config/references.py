"""A user's own function or class, named as `file.py:name` so that any process can load it."""

import ast
import functools
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from bert_jax.errors import UserError, unknown
from bert_jax.storage import digest

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def is_reference(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def reference_to(own: Any) -> str:
    """Of a function or class at the top level of its file. A reference stays as it is."""
    if isinstance(own, str):
        return own
    name = getattr(own, "__qualname__", "")
    if not name.isidentifier():
        raise UserError(f"{own!r} must be a function or class that is defined at the top level of its file.")
    return f"{Path(inspect.getfile(inspect.unwrap(own))).resolve()}:{name}"


def load_reference(reference: str) -> Any:
    path, name = _parts(reference)
    defined = _run_once(path.resolve(), path.read_bytes())
    if name not in defined:
        raise unknown(f"name in {path}", name, [key for key in defined if not key.startswith("__")])
    return defined[name]


def reference_identity(reference: str) -> str:
    """A hash of the definition and of all in its file that it uses. Comments and other code stay out."""
    load_reference(reference)
    path, name = _parts(reference)
    statements = [part for whole in ast.parse(path.read_bytes()).body for part in _split_imports(whole)]
    names, used = {name}, list[ast.stmt]()
    while (reached := [each for each in statements if _may_affect(each, names)]) != used:
        used = reached
        names |= {mention for statement in used for mention in _mentions(statement)}
    _refuse_later_changes(path, name, used, [each for each in statements if each not in used])
    return digest([name, *map(ast.unparse, used)])


def run_file(path: Path) -> dict[str, Any]:
    """What a Python file defines. Not an import, whose cached bytecode can miss a quick edit."""
    module = types.ModuleType(f"user_{digest(str(path.resolve()))}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        raise located(error, path) from None
    return vars(module)


def located(error: Exception, path: Path) -> UserError:
    """An error in a user's code, with its line."""
    if isinstance(error, UserError):
        return error
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return UserError(f"{f'{path}:{lines[-1]}' if lines else path}: {type(error).__name__}: {error}")


@functools.cache
def _run_once(path: Path, source: bytes) -> dict[str, Any]:
    return run_file(path)


def _parts(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not is_reference(reference) or not Path(file).is_file():
        raise UserError(f"{reference} names nothing. Write an existing file and a name, as in own.py:choose.")
    return Path(file), name


def _split_imports(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [statement]


def _may_affect(statement: ast.stmt, names: set[str]) -> bool:
    """Whether a top-level statement may set or change any of these."""
    if isinstance(statement, _DEFINITIONS):
        return statement.name in names
    if isinstance(statement, ast.Assign):
        return any(_mentions(target) & names for target in statement.targets)
    # What is called for its effects could change anything.
    return bool(_mentions(statement) & names) or any(isinstance(x, ast.Call) for x in ast.walk(statement))


def _refuse_later_changes(path: Path, name: str, used: list[ast.stmt], others: list[ast.stmt]) -> None:
    """Each process runs the file afresh, so what a function such as get_config changes would be lost."""
    values = {x for each in used if isinstance(each, ast.Assign) for t in each.targets for x in _mentions(t)}
    for node in (node for statement in others for node in ast.walk(statement)):
        changed = set(node.names) if isinstance(node, ast.Global) else set()
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            changed = _mentions(node.value)
        if lost := sorted(changed & values):
            raise UserError(
                f"{path}:{getattr(node, 'lineno', 1)}: {name} would never see this change to {lost[0]}. "
                "Set it at the top level of the file."
            )


def _mentions(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
    return names
