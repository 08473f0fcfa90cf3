import pytest

from tests.commands import launch
from tests.corpora import TINY_RUN
from tests.toy_study import table_rows, write_toy_study

STUDY = f"""
from bert_jax.studies.definition import new_study
from bert_jax.tasks.classification import Classification
from helper import RATE

def some(tokens, rng, tokenizer):
    return rng.random(len(tokens)) < RATE

class Errors(Classification):
    def score(self, records, features, logits):
        scores = super().score(records, features, logits)
        return scores._replace(metrics=scores.metrics | {{"error": 1 - scores.metrics["accuracy"]}})

def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.control = "stories.jsonl", 1, False
    study.pretrain = {TINY_RUN | {"train.steps": 3, "model.num_layers": 1, "train.optimizer": "adamw"}}
    study.finetune.train.steps = 2
    study.grid = {{"masking.function": [None, some]}}
    study.tasks = {{
        "own": {{"task": Errors, "train": "animals.csv", "metrics": "error"}},
        "alike": {{"task": "similarity", "test": "alike.csv"}},
    }}
    return study
"""


@pytest.mark.system
def test_editing_own_code_reruns_only_what_used_it(tmp_path):
    home = write_toy_study(tmp_path)
    rows = (f"the cat {'at home ' * number},the cat,{-number}\n" for number in range(6))
    (home / "alike.csv").write_text("sentence1,sentence2,score\n" + "".join(rows))

    def new_runs(source):
        before = set(home.glob("out/*/*/result.json"))
        (home / "own.py").write_text(source)
        done = launch(home, "run", "own.py", "--out", "out", "--workers", 1)
        assert done.returncode == 0, done.stderr
        return sorted(
            x.parent.name.rpartition("-")[0] for x in set(home.glob("out/*/*/result.json")) - before
        )

    (home / "helper.py").write_text("RATE = 0.4")
    assert len(new_runs(STUDY)) == 6
    assert table_rows(home, "out").keys() >= {("function=some", x) for x in ("own/error", "alike/spearman")}
    assert new_runs(STUDY + "# a comment\n") == []
    (home / "helper.py").write_text("RATE = 0.5")
    assert new_runs(STUDY) == [f"function-some-seed0{x}" for x in ("", "-alike-0", "-own-0")]
    assert new_runs(STUDY.replace("1 - ", "2 - ")) == [f"function-{x}-seed0-own-0" for x in ("None", "some")]
