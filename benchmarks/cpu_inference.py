"""The CPU table's rows that use a finished model."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks import rows
from benchmarks.command import Row
from benchmarks.files import comma_separated, read_lines, tab_separated
from benchmarks.inputs import BASE, TINY, Inputs
from benchmarks.sides import Figures, Side, call
from benchmarks.worker import positive_score


class _Task(NamedTuple):
    model: str
    length: int  # at which it cuts a text
    peer: str
    output: str
    tolerance: float  # in bfloat16


_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_TASKS = {
    "predict": _Task(_SENTIMENT, 512, "pipeline", "scores", 0.05),
    "embed": _Task("sentence-transformers/all-MiniLM-L6-v2", 256, "sentence-transformers", "vectors", 0.01),
    "rerank": _Task("cross-encoder/ms-marco-MiniLM-L6-v2", 512, "sentence-transformers", "logits", 0.2),
}
_QUERY = "What was the cause of the change?"
_PIPELINE = """
import json, sys, transformers
print(json.dumps(transformers.pipeline("text-classification", sys.argv[1])(open(sys.argv[2]).read())[0]))
"""


def _texts(inputs: Inputs, name: str) -> Iterable[str]:
    match name:
        case "Banking77":
            return [row["text"] for row in comma_separated(inputs.data / "banking77/test.csv")][::7]
        case "STS-B":
            return inputs.sts_sentences()[::5]
        case "SST-2":
            return [row[0] for row in tab_separated(inputs.data / "glue/SST-2/dev.tsv")[1:]]
        case "MRPC":
            return [row[3] for row in tab_separated(inputs.data / "glue/MRPC/dev.tsv")[1:]]
        case "SciFact":
            return [row["text"] for row in read_lines(inputs.data / "scifact/corpus.jsonl.gz")]
    return [text for text in inputs.paragraphs(name) if len(text) > 800][::10]


def _row(inputs: Inputs, title: str, task: str, texts: str, count: int, batch: int) -> Row:
    """`batch` is the tuned peers'. At 1, every side gets one text a call."""
    name, length, peer, output, tolerance = _TASKS[task]
    model, graphs, singly = inputs.published(name), inputs.scratch / f"onnx-{task}", batch == 1
    inputs.make(graphs, call("ours", "ONNX export", "onnx_peer.export", task=task, model=model, out=graphs))
    path = inputs.distinct(texts, _texts(inputs, texts), count := inputs.size(count, 4))
    given = {"texts": path, "seconds": 4, "singly": singly, "query": _QUERY * (task == "rerank")}
    work, tuning = given | {"task": task, "model": model}, inputs.cpu_tuning
    onnx = given | {"length": length, "batch": batch}
    sides = [
        call("ours", "bert_jax", "our_inference.infer", **work),
        call("shipped", peer, "inference_peers.infer", tuning=[], batch=None, **work),
        call("tuned", f"ONNX Runtime, batch {batch}", "onnx_peer.infer", graph=graphs / "float.onnx", **onnx),
        call("reference", "ONNX Runtime, int8", "onnx_peer.infer", graph=graphs / "int8.onnx", **onnx),
    ]
    if not singly:
        label = " + ".join([peer, *tuning, f"sorted, batch {batch}"])
        sides.insert(2, call("tuned", label, "inference_peers.infer", tuning=tuning, batch=batch, **work))
    note, unit = f"{name.partition('/')[2]}, {count} distinct texts", "ms" if singly else "texts/s"
    return Row(f"{title}, {texts}", unit, sides, note, output, tolerance if "bf16" in tuning else 1e-3)


def predict(inputs: Inputs) -> list[Row]:
    return [
        _row(inputs, "Predicting, short", "predict", "Banking77", 128, 16),
        _row(inputs, "Predicting, long", "predict", "books", 8, 2),
    ]


def embed(inputs: Inputs) -> list[Row]:
    return [
        _row(inputs, "Embedding, short", "embed", "STS-B", 500, 32),
        _row(inputs, "Embedding, long", "embed", "SciFact", 24, 4),
    ]


def rerank(inputs: Inputs) -> list[Row]:
    return [
        _row(inputs, "Reranking, short", "rerank", "MRPC", 128, 16),
        _row(inputs, "Reranking, long", "rerank", "Wikipedia", 24, 4),
    ]


def _scoring_row(inputs: Inputs, title: str, name: str, count: int) -> Row:
    path = inputs.distinct("STS-B", _texts(inputs, "STS-B"), count := inputs.size(count, 4))
    work = {"model": inputs.published(name), "texts": path, "seconds": 4}
    tuning = [*inputs.cpu_tuning, "masked only"]
    label = " + ".join(["the same", *tuning])
    sides = [
        call("ours", "bert_jax", "our_inference.score", **work),
        call("shipped", "transformers, sorted, batch 32", "scoring_peer.score", tuning=[], batch=32, **work),
        call("tuned", label, "scoring_peer.score", tuning=tuning, batch=64, **work),
    ]
    tolerance = 0.1 if "bf16" in tuning else 1e-3
    return Row(
        f"Scoring with {title}, STS-B", "texts/s", sides, f"{count} distinct texts", "nats a token", tolerance
    )


def score(inputs: Inputs) -> list[Row]:
    return [_scoring_row(inputs, "BERT-Tiny", TINY, 400), _scoring_row(inputs, "BERT-base", BASE, 40)]


def one_text(inputs: Inputs) -> list[Row]:
    return [
        _row(inputs, "Embedding one text", "embed", "STS-B", 500, 1),
        _row(inputs, "Predicting one text", "predict", "SST-2", 100, 1),
    ]


def one_process(inputs: Inputs) -> list[Row]:
    def read(output: str, folder: Path) -> Figures:
        return {"quality": positive_score(json.loads(output))}

    model, path = inputs.published(_SENTIMENT), inputs.scratch / "one.txt"
    path.write_text(next(iter(_texts(inputs, "SST-2"))))
    repeats = inputs.size(3, 1)
    sides = rows.cold_and_cached("predict", "--model", model, path, read=read, repeats=repeats)
    command = [sys.executable, "-c", _PIPELINE, model, path]
    sides.append(Side("shipped", "pipeline", command, read=read, repeats=repeats))
    return [Row("Whole process for one prediction", "s", sides, "The predicting rows' model", "score", 1e-2)]


def new_lengths(inputs: Inputs) -> list[Row]:
    calls, texts = inputs.size(240, 6), inputs.distinct("lengths", _texts(inputs, "SciFact"), 200)
    work = {"model": inputs.published(TINY), "texts": texts, "calls": calls}
    side = call("ours", "bert_jax", "our_inference.recompilations", **work)
    return [Row(f"Compilations in {calls} calls", "", [side], "1 to 64 texts of 8 to 2,048 characters each")]
