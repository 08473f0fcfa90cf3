"""The identity that the first release gave a run with a user's own code, so that --reuse finds it."""

import ast
from dataclasses import replace
from pathlib import Path

from bert_jax.runs.spec import RunSpec
from bert_jax.storage import digest

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def first_identity(run: RunSpec) -> str:
    """In place of each reference's name, it had a hash of what that uses in its own file."""
    hashes = {key: _hash(own.reference) for key, own in run.own.items() if ".py:" in own.reference}
    return replace(run, inputs=run.inputs | hashes).identity


def _hash(reference: str) -> str:
    file, _, name = reference.rpartition(":")
    statements = [part for whole in ast.parse(Path(file).read_bytes()).body for part in _split_imports(whole)]
    names, used = {name}, list[ast.stmt]()
    while (reached := [each for each in statements if _may_affect(each, names)]) != used:
        used = reached
        names |= {mention for statement in used for mention in _mentions(statement)}
    return digest([name, *map(ast.unparse, used)])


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
