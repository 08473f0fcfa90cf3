"""The `transformers` Trainer, with its defaults, on the work that `compare.py` gives us. Prints JSON."""

import csv
import json
import sys
import time
from pathlib import Path
from typing import Any

import transformers
from transformers import Trainer, TrainerCallback, TrainingArguments


class StepClock(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())


def pretrain(run: str, exported: str, out: str) -> dict[str, float]:
    """Repeats one of our runs: its architecture, dropout, tokenizer, examples, batch size and schedule."""
    from bert_jax.data.labelled import Columns
    from bert_jax.data.prepare import prepare_corpus
    from bert_jax.data.pretraining import PretrainingData
    from bert_jax.runs.pretrain_plan import plan_pretraining

    config = json.loads(Path(run, "config.json").read_text())
    train = config["train"]
    plan = plan_pretraining(config["corpus"], config["preset_or_model"], [], Columns())
    data = PretrainingData(prepare_corpus(plan.corpus), plan.config)
    rows = []
    for step in range(train["steps"] + 1):
        examples = data.examples(step, config["seed"])
        unmasked = examples.tokens.copy()
        unmasked[examples.targets >= 0] = examples.targets[examples.targets >= 0]
        for start, end, label in zip(examples.bounds, examples.bounds[1:], examples.labels, strict=False):
            ids, segments = unmasked[start:end].tolist(), examples.segments[start:end].tolist()
            rows.append({"input_ids": ids, "token_type_ids": segments, "next_sentence_label": int(label)})
    rows = rows[: train["steps"] * train["batch_size"]]

    clock = StepClock()
    arguments = TrainingArguments(
        out,
        per_device_train_batch_size=train["batch_size"],
        max_steps=train["steps"],
        learning_rate=train["learning_rate"],
        warmup_steps=round(train["warmup"] * train["steps"]),
        logging_steps=1,
        save_strategy="no",
    )
    model = transformers.BertForPreTraining(transformers.AutoConfig.from_pretrained(exported))
    collator = transformers.DataCollatorForLanguageModeling(
        transformers.AutoTokenizer.from_pretrained(exported)
    )
    trainer = Trainer(model, arguments, collator, rows, callbacks=[clock])
    trainer.train()
    # Its first step, which warms up, is left out, as our compilation is.
    tokens_per_step = sum(len(row["input_ids"]) for row in rows) / train["steps"]
    return {
        "tokens_per_second": tokens_per_step * (len(clock.ends) - 1) / (clock.ends[-1] - clock.ends[0]),
        "loss": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry][-1],
    }


def finetune(name: str, train_file: str, dev_file: str, out: str) -> dict[str, float]:
    """3 epochs at batch 32 and rate 1e-3, on CSV files with the columns text and category."""
    train, dev = (list(csv.DictReader(Path(path).open(newline=""))) for path in (train_file, dev_file))  # noqa: SIM115
    labels = sorted({row["category"] for row in train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encode(rows: list[dict[str, str]]) -> list[dict[str, Any]]:
        ids = tokenizer([row["text"] for row in rows])["input_ids"]
        return [
            {"input_ids": x, "label": labels.index(row["category"])} for x, row in zip(ids, rows, strict=True)
        ]

    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(labels))
    arguments = TrainingArguments(out, per_device_train_batch_size=32, learning_rate=1e-3, save_strategy="no")
    trainer = Trainer(model, arguments, train_dataset=encode(train), processing_class=tokenizer)
    seconds = trainer.train().metrics["train_runtime"]
    predicted = trainer.predict(encode(dev))
    trainer.save_model()
    return {
        "accuracy": float((predicted.predictions.argmax(-1) == predicted.label_ids).mean()),
        "train_seconds": seconds,
    }


if __name__ == "__main__":
    print("\n" + json.dumps({"pretrain": pretrain, "finetune": finetune}[sys.argv[1]](*sys.argv[2:])))
