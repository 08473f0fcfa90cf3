"""One side's rate on the sentences of an STS Benchmark file, after a call that warms it up. Prints JSON."""

import json
import sys
import time

from benchmarks.sentence_data import sts

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def main(side: str, path: str) -> None:
    first, second, _ = sts(path)
    if side == "ours":
        import bert_jax

        bert_jax.tune_process()
        embed = bert_jax.load(MODEL).embed
    else:
        from sentence_transformers import SentenceTransformer

        embed = SentenceTransformer(MODEL).encode
    vectors, rates = embed(first + second), []
    for _ in range(3):
        began = time.perf_counter()
        embed(first + second)
        rates.append(len(vectors) / (time.perf_counter() - began))
    cosine = (vectors[: len(first)] * vectors[len(first) :]).sum(1).mean()
    print(json.dumps({"rates": rates, "cosine": float(cosine)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
