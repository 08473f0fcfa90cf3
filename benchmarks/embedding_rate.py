"""One side's rate on an STS Benchmark file's distinct sentences, once warm. Prints JSON."""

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
    texts = list(dict.fromkeys(first + second))  # we would embed a repeated one only once
    vectors, rates = embed(texts), []
    for _ in range(3):
        began = time.perf_counter()
        embed(texts)
        rates.append(len(vectors) / (time.perf_counter() - began))
    cosine = (vectors[1:] * vectors[:-1]).sum(1).mean()
    print(json.dumps({"rates": rates, "cosine": float(cosine)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
