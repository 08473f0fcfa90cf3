"""Our side of the rows that use a finished model."""

from operator import itemgetter
from typing import Any

import numpy as np

import bert_jax
from benchmarks import worker
from benchmarks.files import read_json
from benchmarks.ours import Compilations
from benchmarks.worker import Figures


def infer(
    task: str, model: str, texts: str, seconds: float, singly: bool = False, query: str = ""
) -> Figures:
    bert_jax.tune_process()
    inputs, loaded = read_json(texts), bert_jax.load(model)

    def work(texts: list[str]) -> Any:
        if task == "predict":
            return list(map(worker.positive_score, loaded.predict(texts)))
        if task == "rerank":
            return [each["score"] for each in sorted(loaded.rerank(query, texts), key=itemgetter("index"))]
        return loaded.embed(texts)

    lengths = loaded.tokenize([(query, x) for x in inputs] if query else inputs)["attention_mask"].sum(1)
    flops = lengths.mean() * loaded.bundle.spec.token_flops(np.average(lengths, weights=lengths)) / 3
    figures = worker.text_figures(work, inputs, seconds, singly)
    return figures | {"note": f"{lengths.mean():.0f} tokens a text", "flops_per_unit": 0 if singly else flops}


def score(model: str, texts: str, seconds: float) -> Figures:
    bert_jax.tune_process()
    loaded = bert_jax.load(model)

    def work(texts: list[str]) -> list[float]:
        return [each["pll"] / each["tokens"] for each in loaded.score(texts)]

    return worker.text_figures(work, read_json(texts), seconds, singly=False)


def recompilations(model: str, texts: str, calls: int) -> Figures:
    """Embeds from 1 to 64 texts at a time, cut to any length."""
    compilations, paragraphs, loaded = Compilations(), read_json(texts), bert_jax.load(model)
    random, counts = np.random.default_rng(0), []
    for part in worker.stretches(range(calls)):
        before = compilations.count
        for _ in part:
            count, characters = int(2 ** random.uniform(0, 6)), int(2 ** random.uniform(3, 11))
            loaded.embed([text[:characters] for text in random.choice(paragraphs, count)])
        counts.append(compilations.count - before)
    return {"values": [sum(counts)], "note": f"in each third of the calls {', '.join(map(str, counts))}"}


def long_input(model: str, text: str, length: int) -> Figures:
    bert_jax.tune_process()
    loaded = bert_jax.load(model, precision="float32", max_length=length)
    return worker.second_call(lambda: loaded.encode([text]).last_hidden_state)
