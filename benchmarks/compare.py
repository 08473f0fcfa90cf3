"""Times bert_jax beside its peers, each in processes of its own. Run it on an idle machine."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks import sentence_data

ROOT = Path(__file__).parents[1]
OURS = [sys.executable, "launch.py"]
PEER = [sys.executable, "-m", "benchmarks.trainer_peer"]
SENTENCE_PEER = [sys.executable, "-m", "benchmarks.sentence_peer"]
TINY = "google/bert_uncased_L-2_H-128_A-2"


def measure(*command: Any, cache: Path | None = None, parse: bool = True) -> dict[str, Any]:
    """The JSON on the command's last line, with its output, wall time and peak memory."""
    environment = os.environ | ({"BERT_JAX_CACHE": str(cache)} if cache else {})
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as file:
        process = psutil.Popen(list(map(str, command)), cwd=ROOT, env=environment, stdout=file)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(x.memory_info().rss for x in (process, *process.children(recursive=True)))
                )
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        file.seek(0)
        output = file.read()
    if process.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    figures = json.loads(output.splitlines()[-1]) if parse else {}
    return figures | {"output": output, "seconds": seconds, "peak_gb": peak / 1e9}


def pretrain(data: Path, scratch: Path) -> list[str]:
    run, exported = scratch / "run", scratch / "exported"
    options = ["--set", "train.steps=20", "--set", "heldout.max_tokens=4096", "--json"]
    ours = measure(
        *OURS, "pretrain", "--corpus", data / "wikipedia_en", "--model", "bert-mini", "--out", run, *options
    )
    measure(*OURS, "export", run, "--out", exported, parse=False)
    peer = measure(*PEER, "pretrain", run, exported, scratch / "peer")
    rates = ours["tokens_per_second"], peer["tokens_per_second"]
    return [
        f"real tokens/s: ours {rates[0]:,.0f}, Trainer {rates[1]:,.0f}, ratio {rates[0] / rates[1]:.2f}",
        f"last loss: ours {ours['train_mlm_loss'] + ours['train_nsp_loss']:.2f}, Trainer {peer['loss']:.2f}",
    ]


def finetune(data: Path, scratch: Path) -> list[str]:
    train, test = data / "banking77/train.csv", data / "banking77/test.csv"
    command = [*OURS, "finetune", "classify", "--model", TINY, "--train", train, "--dev", test, "--json"]
    command += ["--set", "train.epochs=3", "--set", "train.learning_rate=1e-3"]
    peer = measure(*PEER, "finetune", TINY, train, test, scratch / "peer")
    lines = [
        f"Trainer: {peer['seconds']:.1f} s in all, {peer['train_seconds']:.1f} s training, "
        f"accuracy {peer['accuracy']:.3f}"
    ]
    for state in ("cold", "cached"):
        ours = measure(*command, "--out", scratch / state, cache=scratch / "cache")
        lines.append(_against(peer, ours, scratch / state, "accuracy"))
    return lines


def _against(peer: dict[str, Any], ours: dict[str, Any], run: Path, metric: str) -> str:
    training = json.loads((run / "result.json").read_text())["provenance"]["train_seconds"]
    return (
        f"ours, compilation {run.name}: {ours['seconds']:.1f} s in all "
        f"(ratio {peer['seconds'] / ours['seconds']:.2f}), "
        f"{training:.1f} s training (ratio {peer['train_seconds'] / training:.2f}), "
        f"{metric} {ours[metric]:.3f}"
    )


def _train_beside_peer(
    task: str, metric: str, files: tuple[Path, Path], scratch: Path, **recipe: Any
) -> list[str]:
    """Each side's whole process loads the model, trains, scores and saves."""
    peer = measure(*SENTENCE_PEER, task, TINY, *files, scratch / "peer", json.dumps(recipe))
    lines = [
        f"sentence-transformers: {peer['seconds']:.1f} s in all, {peer['train_seconds']:.1f} s training, "
        f"{metric} {peer['score']:.3f}"
    ]
    command = [*OURS, "finetune", task, "--model", TINY, "--train", files[0], "--dev", files[1], "--json"]
    command += [word for name, value in recipe.items() for word in ("--set", f"train.{name}={value}")]
    for state in ("cold", "cached"):
        ours = measure(*command, "--out", scratch / state, cache=scratch / "cache")
        lines.append(_against(peer, ours, scratch / state, metric))
    return lines


def train_embed(data: Path, scratch: Path) -> list[str]:
    files = sentence_data.triplets(data, scratch), data / "stsbenchmark/sts-test.csv"
    before = measure(*OURS, "evaluate", "similarity", "--model", TINY, "--data", files[1], "--json")
    lines = _train_beside_peer(
        "embed", "spearman", files, scratch, epochs=2, batch_size=32, learning_rate=3e-4
    )
    return [f"before training: spearman {before['spearman']:.3f}", *lines]


def train_rerank(data: Path, scratch: Path) -> list[str]:
    files = sentence_data.labelled_pairs(data, scratch)
    metric, untrained = "average_precision", ["--set", "train.steps=1", "--set", "train.learning_rate=1e-30"]
    command = [*OURS, "finetune", "rerank", "--model", TINY, "--train", files[0], "--dev", files[1], "--json"]
    before = measure(*command, *untrained, "--out", scratch / "before")
    lines = _train_beside_peer("rerank", metric, files, scratch, epochs=1, batch_size=32, learning_rate=3e-4)
    return [f"before training: {metric} {before[metric]:.3f}", *lines]


def embed(data: Path, scratch: Path) -> list[str]:
    rates, lines = {}, []
    for side in ("ours", "sentence-transformers"):
        found = measure(
            sys.executable, "-m", "benchmarks.embedding_rate", side, data / "stsbenchmark/sts-test.csv"
        )
        rates[side] = statistics.median(found["rates"])
        lines.append(
            f"{side}: {rates[side]:.0f} texts/s ({min(found['rates']):.0f} to {max(found['rates']):.0f}), "
            f"peak {found['peak_gb']:.2f} GB, mean cosine {found['cosine']:.5f}"
        )
    return [*lines, f"ratio {rates['ours'] / rates['sentence-transformers']:.2f}"]


def long_input(data: Path, scratch: Path) -> list[str]:
    book = next((data / "gutenberg_books").glob("84_*"))
    sides = {
        side: measure(sys.executable, "-m", "benchmarks.long_input", side, book)
        for side in ("ours", "transformers")
    }
    return [
        f"{side}: {found['tokens']:,} tokens in {found['first']:.1f} s, then {found['second']:.1f} s; "
        f"peak {found['peak_gb']:.2f} GB; mean magnitude {found['magnitude']:.5f}"
        for side, found in sides.items()
    ]


def demo(data: Path, scratch: Path) -> list[str]:
    lines = []
    for study in ("nsp", "masking"):
        command = [*OURS, "run", study, "--out", scratch / study]
        first, again = (measure(*command, cache=scratch / f"{study}-cache", parse=False) for _ in range(2))
        lines += [
            f"{study}: {first['seconds']:.0f} s from an empty cache, peak {first['peak_gb']:.2f} GB; "
            f"{again['seconds']:.1f} s again",
            *first["output"].splitlines(),
        ]
    return lines


ROWS = {
    "pretrain": pretrain,
    "finetune": finetune,
    "train-embed": train_embed,
    "train-rerank": train_rerank,
    "embed": embed,
    "long-input": long_input,
    "demo": demo,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--data-dir", type=Path, required=True, help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    for name in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            print(name, *ROWS[name](arguments.data_dir.resolve(), Path(scratch)), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
