"""The files that both sides of the embedding and reranking rows read."""

import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any


def triplets(data: Path, scratch: Path) -> Path:
    """Each NLI premise that has both, with an entailment and a contradiction."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in ("mnli", "snli"):
        for row in read_lines(data / "nli_dev" / name / "dev.jsonl.gz"):
            found[row["premise"]].setdefault(row["label"], row["hypothesis"])
    rows = [
        {"anchor": premise, "positive": by_label["entailment"], "negative": by_label["contradiction"]}
        for premise, by_label in found.items()
        if by_label.keys() >= {"entailment", "contradiction"}
    ]
    return _write(scratch / "triplets.jsonl", rows)


def labelled_pairs(data: Path, scratch: Path) -> tuple[Path, Path]:
    """QNLI: does this sentence answer this question? The training and the held-out file."""

    def convert(name: str) -> Path:
        rows = [
            {"query": row["text_a"], "passage": row["text_b"], "label": int(row["label"] == "entailment")}
            for row in json.loads(_read(data / "pair_subsets/QNLI" / name)).values()
        ]
        return _write(scratch / f"{name.partition('.')[0]}.jsonl", rows)

    return convert("train.json.gz"), convert("dev.json")


def sts(path: str | Path) -> tuple[list[str], list[str], list[float]]:
    rows = [line.split("\t") for line in _read(Path(path)).rstrip("\n").split("\n")]
    return [row[5] for row in rows], [row[6] for row in rows], [float(row[4]) for row in rows]


def read_lines(path: str | Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _read(Path(path)).split("\n") if line]


def _read(path: Path) -> str:
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def _write(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
