"""A toy retrieval problem: a query's colour tells the name in its document. Each model is trained once."""

import functools
import random

import bert_jax
from bert_jax.cache import cache_dir
from tests.tasks.planted import COLOURS, NAMES, SETTINGS, encoder, hide, write


@functools.cache
def beir():
    rng, folder = random.Random(0), cache_dir("topics", "beir")
    documents = [{"_id": f"{name}{i}", "text": hide(rng, name)} for name in NAMES for i in range(3)]
    queries = [{"_id": f"q{i}", "text": hide(rng, COLOURS[i % 2])} for i in range(120)]
    write(folder / "corpus.jsonl", documents)
    write(folder / "queries.jsonl", queries)
    (folder / "qrels").mkdir()
    for split, numbers in (("train", range(80)), ("test", range(80, 120))):
        lines = [f"q{i}\t{list(NAMES)[i % 2]}{copy}\t1\n" for i in numbers for copy in range(3)]
        (folder / "qrels" / f"{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    return folder


@functools.cache
def trained(task):
    """The run's folder and its metrics."""
    own = {"data.query_prompt": "? "} if task == "embed" else {"data.miner": encoder(), "data.negatives": 3}
    steps = {"train.steps": 40} if task == "embed" else {"train.steps": 400}
    out, settings = cache_dir("topics", task), SETTINGS | own | steps
    return out, bert_jax.finetune(task, encoder(), beir(), out, test=beir(), settings=settings)


@functools.cache
def loaded(task):
    return bert_jax.load(trained(task)[0], "float32")
