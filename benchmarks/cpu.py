"""Times bert_jax beside its peers on a CPU, one process at a time. Run it on an idle machine."""

from functools import partial
from pathlib import Path

from benchmarks import cpu_extras, cpu_inference, cpu_training
from benchmarks.command import Row, benchmark
from benchmarks.files import write_lines
from benchmarks.inputs import Inputs
from benchmarks.sides import Figures, call, launch
from bert_jax.data.corpus import Corpus

_PARAGRAPHS_IN_DOCUMENT = 20


def commands(inputs: Inputs) -> list[Row]:
    return [
        Row(f"`{word}`", "s", [launch("ours", "bert_jax", word, repeats=5)]) for word in ("--help", "list")
    ]


def batches(inputs: Inputs) -> list[Row]:
    work = {"corpus": inputs.corpus("Wikipedia", "bert-base"), "steps": inputs.size(50, 2)}
    side = call("ours", "bert_jax", "preparation.batch_rates", **work)
    return [
        Row(
            "Building batches, the slowest kind", "million tokens/s", [side], "One thread, steps of 256 × 128"
        )
    ]


def _prepare(inputs: Inputs, name: str) -> Row:
    def read(output: str, folder: Path) -> Figures:
        corpus = Corpus.open(folder / "corpus")
        return {"quality": (corpus.train.num_tokens + corpus.heldout.num_tokens) / 1e6}

    paragraphs, tokenizer = inputs.paragraphs(name), inputs.untrained(name, "bert-tiny")
    firsts = range(0, len(paragraphs), _PARAGRAPHS_IN_DOCUMENT)
    documents = ({"text": "\n\n".join(paragraphs[i : i + _PARAGRAPHS_IN_DOCUMENT])} for i in firsts)
    text = write_lines(inputs.scratch / f"{name}.jsonl", documents)
    words, work = (
        ("prepare", text, "--tokenizer", tokenizer, "--out", "corpus"),
        {"text": text, "tokenizer": tokenizer},
    )
    sides = [
        launch("ours", "bert_jax", *words, read=read, repeats=2),
        call("shipped", "datasets.map", "preparation.datasets_map", tuned=False, **work),
        call(
            "tuned",
            "the same with `tokenizers` alone, ids only",
            "preparation.datasets_map",
            tuned=True,
            **work,
        ),
    ]
    note = f"Whole process, {text.stat().st_size / 1e6:.0f} MB, a given tokenizer. Ours also splits sentences"
    return Row(f"Preparing {name}", "s", sides, note, "million tokens", 0.01)


def prepare(inputs: Inputs) -> list[Row]:
    return [_prepare(inputs, name) for name in ("Wikipedia", "books")]


ROWS = {
    "pretrain": cpu_training.pretrain,
    "pretrain-base": cpu_training.pretrain_base,
    "finetune": partial(cpu_training.finetune, "tiny"),
    "finetune-base": partial(cpu_training.finetune, "base"),
    "predict": cpu_inference.predict,
    "embed": cpu_inference.embed,
    "rerank": cpu_inference.rerank,
    "score": cpu_inference.score,
    "one-text": cpu_inference.one_text,
    "one-process": cpu_inference.one_process,
    "new-lengths": cpu_inference.new_lengths,
    "commands": commands,
    "batches": batches,
    "prepare": prepare,
    "study": partial(cpu_training.study, "books"),
    "loss": partial(cpu_training.time_to_loss, "books", 700),
}
EXTRAS = {
    "loss-wikipedia": partial(cpu_training.time_to_loss, "Wikipedia", 1200),
    "study-wikipedia": partial(cpu_training.study, "Wikipedia"),
    "train-classifier": cpu_extras.train_classifier,
    "train-embed": cpu_extras.train_embed,
    "train-rerank": cpu_extras.train_rerank,
    "long-input": cpu_extras.long_input,
    "demo": cpu_extras.demo,
}

if __name__ == "__main__":
    with benchmark(__doc__, ROWS, EXTRAS, minutes=45) as (running, chosen):
        for make in chosen:
            for row in running.build(make):
                running.run_alone(row)
