"""The CPU table's training rows. Their sizes let the whole table end within 45 minutes on 2 cores."""

from typing import Any

from benchmarks import rows
from benchmarks.command import Row
from benchmarks.inputs import BASE, SMALL_BERT, TINY, Inputs
from benchmarks.sides import call

# Name -> the task, its training data, the length, and (steps, batch size) for the tiny and the base model.
_TASKS = {
    "Banking77": ("classify", "banking77/train.csv", 128, (120, 32), (20, 16)),
    "MRPC": ("glue/mrpc", "glue/MRPC", 128, (60, 32), (20, 8)),
    "CoNLL": ("tag", "conll2003/eng.train.gz", 128, (90, 32), (20, 16)),
    "SQuAD": ("qa", "squad/train-v1.1-subset.json.gz", 384, (30, 16), (20, 2)),
}
_RUN_STEPS = 1000  # of which the first few are timed: a long run may compile more shapes
_GAIN = 1.5  # nats under the loss of the word frequencies
_HELDOUT = {"heldout.max_tokens": 16_384, "heldout.every": 50}


def _trainers(inputs: Inputs, *more: str, compiled: bool = False) -> rows.Tunings:
    tuning = [*inputs.cpu_tuning, *more]
    return [
        ("shipped", []),
        ("tuned", tuning),
        *[("tuned", [*tuning, "compile"])] * (compiled or inputs.thorough),
    ]


def _steps(inputs: Inputs, steps: int) -> tuple[int, int]:
    """Those that are timed, and those before them, in which a side still touches new memory."""
    return max(steps, 20) if inputs.thorough else steps, 8


def _pretraining(
    inputs: Inputs, preset: str, text: str, shape: tuple[int, int, int], compiled: bool = False
) -> Row:
    steps, untimed = _steps(inputs, shape[0])
    tunings, cold = _trainers(inputs, compiled=compiled), text == "Wikipedia"
    # A short warm-up lets a small model's loss fall far enough to compare. A base model's would swing.
    settings = {"train.steps": _RUN_STEPS} | ({} if preset == "bert-base" else {"train.warmup": 0.01})
    return rows.pretraining(inputs, preset, text, (steps, *shape[1:]), untimed, tunings, settings, cold=cold)


def pretrain(inputs: Inputs) -> list[Row]:
    return [
        _pretraining(inputs, "bert-tiny", "Wikipedia", (30, 16, 128), compiled=True),
        _pretraining(inputs, "bert-mini", "Wikipedia", (20, 16, 128), compiled=True),
        _pretraining(inputs, "bert-tiny", "books", (20, 16, 128)),
        _pretraining(inputs, "bert-mini", "books", (12, 16, 128)),
    ]


def pretrain_base(inputs: Inputs) -> list[Row]:
    return [
        _pretraining(inputs, "bert-base", "Wikipedia", (14, 8, 128)),
        _pretraining(inputs, "bert-base", "books", (14, 2, 512)),
    ]


def finetune(size: str, inputs: Inputs) -> list[Row]:
    found, start = [], inputs.published(TINY if size == "tiny" else BASE)
    for name, (task, train, length, *shapes) in _TASKS.items():
        steps, batch = inputs.size(shapes[size == "base"], (3, 2))
        steps, untimed = _steps(inputs, steps)
        settings = {
            "train.steps": _RUN_STEPS,
            "train.warmup": 0,
            "train.batch_size": batch,
            "data.max_length": length,
        }
        settings["train.learning_rate"] = 3e-4 if size == "tiny" else 2e-5
        work = {"task": task, "start": start, "train": inputs.data / train, "settings": settings}
        work["steps"] = untimed, steps
        sides = rows.our_steps("ours.finetune", cold=name == "Banking77", **work)
        tunings = _trainers(inputs, "grouped", compiled=size == "tiny")
        sides += rows.trainers(inputs, "trainer_peer.finetune", tunings, **work)
        note = f"{steps} steps of {batch}, after {untimed} untimed"
        tolerance = 0.3 if batch > 2 else 0.5  # each side draws its own few examples
        found.append(Row(f"Fine-tuning {size} on {name}", "tokens/s", sides, note, "loss", tolerance))
    return found


def study(text: str, inputs: Inputs) -> list[Row]:
    corpus, start = inputs.corpus(text, "fast-tiny"), inputs.untrained(text, "bert-tiny", small=True)
    steps, seeds = inputs.size(300, 3), inputs.size(3, 1)
    pretraining = SMALL_BERT | {"train.steps": steps, "heldout.max_tokens": 8192}
    tuning = {"train.steps": steps // 3, "train.batch_size": 16, "train.learning_rate": 3e-4}
    task = {"task": "glue/mrpc", "train": inputs.mrpc(), "settings": tuning | {"data.max_length": 64}}
    arms = {f"rate-{rate}": {"masking.rate": rate} for rate in (0.15, 0.25, 0.4)}
    fields: dict[str, Any] = {"model": "bert-tiny", "corpus": corpus, "pretrain": pretraining, "arms": arms}
    fields |= {"seeds": seeds, "tasks": {"mrpc": task}, "control": False}
    work = {"start": start, "corpus": corpus, "arms": [pretraining | arm for arm in arms.values()]}
    work |= {"seeds": seeds, "task": task | {"dev": inputs.mrpc() / "dev.tsv"}}
    sides = rows.our_study(fields, "pretrain", "mlm_loss")
    sides += rows.trainers(inputs, "trainer_runs.study_loop", _trainers(inputs, "grouped")[:2], **work)
    note = f"3 masking rates, a BERT of 0.6M weights: {steps} steps of 16 × 64, then {steps // 3} on MRPC"
    return [Row(f"A study on {text}, 3 arms × {seeds} seeds", "s", sides, note, "held-out loss", 0.1)]


def time_to_loss(text: str, steps: int, inputs: Inputs) -> list[Row]:
    """`steps` is the length of our schedule, chosen so that it reaches the loss.

    Both sides are scored every 50 steps on the same masked examples, with their clocks stopped. The Trainer
    warms up for 400 steps. Of the rates 5e-4, 1e-3, 2e-3 and 4e-3, it got furthest on books with 1e-3.
    """
    work = {"corpus": inputs.corpus(text, "fast-tiny"), "gain": inputs.size(_GAIN, -1)}
    ours = {"data.max_length": 64, "train.batch_size": 16, "train.steps": inputs.size(steps, 25)}
    sides = [call("ours", "bert_jax", "ours.time_to_loss", settings=ours | _HELDOUT, **work)]
    work["start"] = inputs.untrained(text, "bert-tiny", small=True)
    peer = SMALL_BERT | _HELDOUT | {"model.dropout": 0.0, "model.attention_dropout": 0.0}
    peer |= {"train.steps": inputs.size(4000, 25)}
    rates = [1e-3, 5e-4, 2e-3] if inputs.thorough else [1e-3]
    for rate in rates:
        work["settings"] = peer | {"train.learning_rate": rate}
        [side] = rows.trainers(inputs, "trainer_runs.time_to_loss", [("tuned", inputs.cpu_tuning)], **work)
        side.label, side.stops_itself = f"{side.label}, rate {rate:g}", True
        sides.append(side)
    note = "Time in steps of 16 × 64. fast-tiny against BERT's recipe without dropout, at the rates listed"
    return [Row(f"Time to {_GAIN} nats under word frequencies on {text}", "s", sides, note)]
