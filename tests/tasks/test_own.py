import json

import bert_jax
from bert_jax.data.labelled import Columns
from bert_jax.runs import finetune
from bert_jax.runs.finetune_plan import plan_finetuning
from tests.tasks.planted import SETTINGS, encoder, rows, spec, tokenizer

OWN = """
from pathlib import Path

from bert_jax.data.labelled import TextRecord
from bert_jax.tasks.base import item_scores
from bert_jax.tasks.classification import Classification


class Colours(Classification):
    headline = "right"

    @staticmethod
    def read(source, columns):
        lines = (line.split(" => ") for line in Path(source).read_text().splitlines())
        return [TextRecord(text, label=label) for text, label in lines]

    def score(self, records, features, logits):
        hits = logits.examples.argmax(1) == self.gold(records)
        return item_scores(lambda part: {"right": int(part.sum())}, hits)
"""


def test_a_users_task_reads_and_scores_in_its_own_way(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    task, train, test, out = f"{tmp_path}/own.py:Colours", *(tmp_path / name for name in ("a", "b", "run"))
    for path, content in ((train, rows("classify", 400, seed=0)), (test, rows("classify", 40, seed=1))):
        path.write_text("".join(f"{row['text']} => {row['label']}\n" for row in content))
    metrics = bert_jax.finetune(task, encoder(), train, out, test=test, settings=SETTINGS)
    assert metrics["right"] == 40 and json.loads((out / "result.json").read_text())["headline"] == "right"
    assert bert_jax.evaluate(task, bert_jax.load(out, "float32"), test) == {"examples": 40, "right": 40}
    plan = plan_finetuning(task, str(encoder()), {"train": train, "test": test}, [], Columns())
    assert finetune.metric_names(plan, *finetune.prepare(plan, spec(), tokenizer())) == list(metrics)
