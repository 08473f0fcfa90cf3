"""A Python file as its top-level statements: what each defines and uses, and a hash of its syntax."""

import ast
import copy
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bert_jax.cache import recall, remember
from bert_jax.snapshot import SOURCES
from bert_jax.storage import digest

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_IMPORTS = ast.Import, ast.ImportFrom


class Statement(NamedTuple):
    """Names are dotted. Those of relative imports start with dots."""

    kind: str  # "definition", "assignment", "import", or "effect" for one that could change anything
    digest: str  # blind to comments, docstrings and layout
    binds: list[str]
    uses: list[str]  # annotations aside
    decorators: list[str]
    aliases: list[tuple[str, str]]  # each name that an import in it binds, and what that stands for
    loads: list[str]  # what those imports run
    changes: list[tuple[str, int]]  # each outer name that it changes in place, and the line


@functools.cache
def statements(source: bytes) -> list[Statement]:
    """Empty for what is not Python, which fails when it is run."""
    key = hashlib.sha256(SOURCES[Path(__file__)] + source).hexdigest()
    if (found := recall("statements", key)) is None:
        try:
            found = list(_top_level(ast.parse(source).body))
        except (SyntaxError, ValueError):
            return []
        remember("statements", key, found)
    return [Statement(*fields) for fields in found]


def _top_level(body: list[ast.stmt]) -> Iterator[Statement]:
    for node in body:
        condition = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        if isinstance(node, ast.If) and condition.endswith("TYPE_CHECKING"):
            # They never run, but tell where the names come from that a module's __getattr__ gives.
            yield from (each._replace(loads=[]) for each in _top_level(node.body) if each.kind == "import")
            yield from _top_level(node.orelse)
        elif isinstance(node, _IMPORTS):
            for name in node.names:
                single = copy.copy(node)
                single.names = [name]
                yield _describe(single)
        elif condition != "__name__ == '__main__'" and not _is_docstring(node):
            yield _describe(node)


def _describe(node: ast.stmt) -> Statement:
    uses: set[str] = set()
    shape, parts = _shape(node, uses), list(ast.walk(node))
    aliases, loads = [], []
    for part in parts:
        for name in part.names if isinstance(part, _IMPORTS) else ():
            if isinstance(part, ast.ImportFrom):
                origin = "." * part.level + (f"{part.module}." if part.module else "")
                loads.append(origin + name.name)
                aliases.append((name.asname or name.name, loads[-1]))
            else:
                loads.append(name.name)
                top = name.name.partition(".")[0]
                aliases.append((name.asname, name.name) if name.asname else (top, top))
    changes = [(name, x.lineno) for x in parts if isinstance(x, ast.Global) for name in x.names]
    changes += [
        (name.id, part.lineno)
        for part in parts
        if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store)
        for name in ast.walk(part.value)
        if isinstance(name, ast.Name)
    ]
    decorators: set[str] = set()
    if isinstance(node, _DEFINITIONS):
        kind, binds = "definition", [node.name]
        _shape([getattr(each, "func", each) for each in node.decorator_list], decorators)
    else:
        binds = [x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        binds += [alias for alias, _ in aliases]
        assigns = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and not changes
        kind = "import" if isinstance(node, _IMPORTS) else "assignment" if assigns else "effect"
    return Statement(kind, digest(shape), binds, sorted(uses), sorted(decorators), aliases, loads, changes)


def _shape(node: Any, uses: set[str]) -> Any:
    """The syntax as JSON, without the empty fields that differ between Pythons. Fills `uses`."""
    if isinstance(node, list):
        return [_shape(each, uses) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if name := _dotted(node):
        uses.add(name)
        return name
    return {"": type(node).__name__} | {
        field: _shape(value, set() if field in ("annotation", "returns") else uses)
        for field, value in ast.iter_fields(node)
        if value is not None and value != []
    }


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
