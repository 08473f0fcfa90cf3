"""The bundled study files."""

import ast
from pathlib import Path

import bert_jax


def bundled_studies() -> dict[str, Path]:
    package = Path(bert_jax.__file__).parent
    installed = package / "experiments"
    folder = installed if installed.is_dir() else package.parent / "experiments"
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("[!_]*.py"))}


def summary(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
