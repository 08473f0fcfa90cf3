"""A study's folder keeps the files that defined it, and says how to run them again."""

import shlex
from pathlib import Path

from bert_jax.cache import cache_dir
from bert_jax.config.references import reference_sources
from bert_jax.errors import printable
from bert_jax.snapshot import VERSION
from bert_jax.storage import atomic, checksum
from bert_jax.studies.planning import Cell, Planner

DEFINITION, HISTORY = "definition", "history"
GUIDE = "HOW_TO_RERUN.txt"


def defining_files(planner: Planner, cells: list[Cell], command: str) -> dict[str, bytes]:
    """By their paths from the working directory, which is where a study's relative paths start."""
    study, runs = planner.whole, [run for cell in cells for run in cell.runs]
    sources: dict[Path, bytes] = {}
    for reference in dict.fromkeys(own.reference for run in runs for own in run.own.values()):
        sources |= reference_sources(reference)
    sources |= study.files
    homes = [Path.cwd(), *([study.file.parent] if study.file else [])]
    names: dict[Path, str] = {}
    for path in sources:
        near = [path.relative_to(home) for home in homes if path.is_relative_to(home)]
        name = Path(path.name) if study.bundled and path in study.files else (near or [Path(path.name)])[0]
        while name.as_posix() in names.values():
            name = "elsewhere" / name
        names[path] = name.as_posix()

    def kept(word: str) -> str:
        return names.get(Path(word).resolve(), word) if word.endswith(".py") else word

    paths = (path for run in runs for path in run.data_paths)
    demo = "the demo's text, which bert_jax brings"
    data = dict.fromkeys(demo if Path(x).is_relative_to(cache_dir() / "demo") else x for x in paths)
    lines = [
        f"These files defined the study {study.name}, under bert_jax {VERSION}.",
        "To run it again, copy them into a folder of your own, and there run:",
        "",
        f"    {shlex.join(map(kept, shlex.split(command)))}",
        "",
        "It reads this data, from that folder where a path is relative. Each run's result.json has its hash.",
        "",
        *(f"    {path}" for path in data),
    ]
    guide = "".join(printable(line) + "\n" for line in lines)
    return {names[path]: content for path, content in sources.items()} | {GUIDE: guide.encode()}


def keep(files: dict[str, bytes], out: Path, adds: bool) -> None:
    """A version that is replaced goes to history/, under its checksum.

    If the command `adds` to the runs of earlier ones, a co-author needs those commands too.
    """
    for name, content in files.items():
        path = out / DEFINITION / name
        if path.is_file():
            if (old := path.read_bytes()) == content:
                continue
            if name != GUIDE:
                (out / HISTORY / f"{checksum(path)}-{path.name}").write_bytes(old)
            elif adds:
                content = old if content in old else b"\n".join([old, content])
        with atomic(path) as draft:
            draft.write_bytes(content)
