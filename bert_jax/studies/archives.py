"""A study's results in a few small text files, to keep in a repository. `table` and `report` read them."""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

from bert_jax.cache import cache_dir
from bert_jax.errors import UserError
from bert_jax.storage import atomic, checksum, write_json

FORMAT_VERSION = 1
RUNS = "runs.jsonl"
_RECORDS, _LOG = ("config", "result", "failure"), "metrics.jsonl"
_MOST_POINTS = 100


def is_archive(path: Path) -> bool:
    return (path / RUNS).is_file()


def pack_runs(folders: list[Path], root: Path, out: Path) -> None:
    """Writes a line for each run: its records and, for pretraining, a shortened log."""
    with (out / RUNS).open("w", encoding="utf-8") as file:
        for folder in dict.fromkeys(folders):
            line: dict[str, Any] = {"format_version": FORMAT_VERSION}
            line["folder"] = folder.relative_to(root).as_posix()
            for name in _RECORDS:
                if (path := folder / f"{name}.json").is_file():
                    line[name] = json.loads(path.read_bytes())
            if line.get("config", {}).get("kind") == "pretrain" and (folder / _LOG).is_file():
                line["log"] = _shortened(list(map(json.loads, (folder / _LOG).read_bytes().splitlines())))
            file.write(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n")


def _shortened(log: list[dict[str, float]]) -> list[dict[str, float]]:
    """All the held-out scores, and the means of the training losses over stretches of steps."""
    steps = [line for line in log if "train/tokens" in line]
    size, means = math.ceil(len(steps) / _MOST_POINTS) or 1, []
    for first in range(0, len(steps), size):
        stretch = steps[first : first + size]
        names = [name for name in stretch[0] if name in ("step", "train/tokens") or name.endswith("loss")]
        means.append({name: round(fmean(line[name] for line in stretch), 4) for name in names})
    return means + [line for line in log if "train/tokens" not in line]


def unpacked(archive: Path) -> Path:
    """A folder in the cache, with the archive's name and with its runs laid out as a study's are."""
    root = cache_dir("unpacked", checksum(archive / RUNS)) / archive.resolve().name
    if not root.is_dir():
        try:
            with atomic(root) as draft:
                draft.mkdir()
                for number, text in enumerate((archive / RUNS).read_bytes().splitlines(), 1):
                    _unpack_run(text, draft, f"{archive / RUNS}:{number}")
        except OSError:
            if not root.is_dir():  # or else another process was quicker
                raise
    return root


def _unpack_run(text: bytes, root: Path, where: str) -> None:
    try:
        line = json.loads(text)
        version, folder = int(line["format_version"]), Path(line["folder"])
        (root / folder).resolve().relative_to(root)  # no file may land elsewhere
    except (ValueError, TypeError, KeyError):
        raise UserError(f"{where} is not a run that `archive` wrote. Restore the file.") from None
    if version > FORMAT_VERSION:
        raise UserError(f"{where} has format version {version}, which is too new. Upgrade bert_jax.")
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name in line.keys() & _RECORDS:
        write_json(root / folder / f"{name}.json", line[name])
    (root / folder / _LOG).write_text("".join(json.dumps(each) + "\n" for each in line.get("log", ())))
