"""Times bert_jax beside PyTorch on one GPU, with random weights and real text. It needs no network.

Both sides start from the same weights, with a tokenizer of the real model's size trained on 15 MB of
Wikipedia. The data are wikipedia_en/AA/, glue/MRPC/ and stsbenchmark/. The peers use bfloat16 even as
shipped. The sides load and compile at the same time, and all others are paused while one is timed. Our mrpc
study then runs alone. Its peer times 2 of the 15 runs after a warm-up, and its figure is scaled from them.
From random weights, that row's accuracies stay near the majority class's and prove little.
"""

import itertools
from collections.abc import Sequence
from functools import partial

from benchmarks import rows
from benchmarks.command import Maker, Row, benchmark
from benchmarks.inputs import Inputs
from benchmarks.sides import call

H100_NOMINAL_RATE = 989e12  # dense bfloat16 FLOP/s of the SXM card

_TRAINERS: rows.Tunings = [("shipped", ["bf16"]), ("tuned", ["bf16", "tf32", "loader", "compile"])]
_STEPS, _UNTIMED = 40, 6


def _bert(inputs: Inputs, length: int, **options: object) -> Row:
    shape = _STEPS, 32_768 // length, length
    return rows.pretraining(inputs, "bert-base", "Wikipedia", shape, _UNTIMED, **options)


def beside_trainer(length: int, inputs: Inputs) -> list[Row]:
    return [_bert(inputs, length, tunings=_TRAINERS)]


def no_dropout(inputs: Inputs) -> list[Row]:
    settings = {"model.dropout": 0.0, "model.attention_dropout": 0.0}
    return [_bert(inputs, 128, settings=settings, variant="no dropout")]


def with_variable(makers: Sequence[Maker], name: str, value: str, inputs: Inputs) -> list[Row]:
    """Our side of those rows, in another environment."""
    found = [row for make in makers for row in make(inputs)]
    for row in found:
        row.title, row.sides = f"{row.title}, `{name}={value}`", row.sides[:1]
        row.sides[0].environment[name] = value
    return found


def modernbert(inputs: Inputs) -> list[Row]:
    return [rows.pretraining(inputs, "modernbert-base", "Wikipedia", (_STEPS, 64, 1024), _UNTIMED)]


def mrpc(inputs: Inputs) -> list[Row]:
    start, folder = inputs.untrained("Wikipedia", inputs.preset("bert-base")), inputs.mrpc()
    seeds, rates = inputs.size(5, 2), [2e-5, 3e-5, 5e-5]
    settings = {"data.max_length": 128, "train.epochs": 3, "train.batch_size": inputs.size(32, 8)}
    task = {
        "task": "glue/mrpc",
        "train": folder,
        "settings": settings,
        "grid": {"train.learning_rate": rates},
    }
    study = {"arms": {"base": {"checkpoint": start}}, "tasks": {"mrpc": task}, "finetune_seeds": seeds}
    work = {"start": start, "train": folder / "train.tsv", "dev": folder / "dev.tsv", "settings": settings}
    peers = rows.trainers(
        inputs,
        "trainer_runs.finetuning_loop",
        _TRAINERS[:1],
        rates=rates[::2],
        runs=seeds * len(rates),
        **work,
    )
    title = f"Fine-tuning bert-base on MRPC, {seeds} seeds × {len(rates)} rates"
    note = "3 epochs at batch 32; each run is scored and saved. Ours is one whole process"
    return [Row(title, "s", [*rows.our_study(study, "finetune", "accuracy"), *peers], note, "accuracy", 0.05)]


def embed(inputs: Inputs) -> list[Row]:
    model = inputs.untrained("Wikipedia", inputs.preset("bert-base"))
    sentences = itertools.chain(inputs.sts_sentences(), inputs.sentences("Wikipedia"))
    kinds = {
        "sentences": (sentences, inputs.size(20_000, 64), 512),
        "paragraphs": (inputs.paragraphs("Wikipedia"), inputs.size(6_000, 16), 128),
    }
    found = []
    for kind, (texts, count, batch) in kinds.items():
        work = {"task": "embed", "model": model, "texts": inputs.distinct(kind, texts, count), "seconds": 3}
        peer = {"tuning": inputs.size(["bf16"], [])} | work
        sides = [
            call("ours", "bert_jax", "our_inference.infer", **work),
            call("shipped", "sentence-transformers + bf16", "inference_peers.infer", batch=None, **peer),
            call("tuned", f"the same at batch {batch}", "inference_peers.infer", batch=batch, **peer),
        ]
        note = f"{count:,} distinct texts, mean pooling, tokenization included"
        found.append(Row(f"Embedding {kind} with bert-base", "texts/s", sides, note, "vectors", 0.05))
    return found


ROWS = {
    "bert-128": partial(beside_trainer, 128),
    "bert-512": partial(beside_trainer, 512),
    "no-dropout": no_dropout,
    "deterministic": partial(with_variable, [partial(beside_trainer, 128)], "BERT_JAX_DETERMINISTIC", "1"),
    "modernbert": modernbert,
    "embed": embed,
    "mrpc": mrpc,
}
EXTRAS = {"cudnn-attention": partial(with_variable, [no_dropout, modernbert], "BERT_JAX_ATTENTION", "cudnn")}

if __name__ == "__main__":
    with benchmark(__doc__, ROWS, EXTRAS, minutes=9.5, nominal_rate=H100_NOMINAL_RATE) as (running, chosen):
        running.build(*chosen)
        running.run_together()
        for row in running.rows:
            running.run_alone(row)
