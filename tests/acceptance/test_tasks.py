"""The results in docs/tasks.md: each task, trained on real data, against its trivial baseline."""

import gzip
import json
import shlex
from collections import Counter, defaultdict

import numpy as np
import pytest

from bert_jax import metrics
from bert_jax.data.labelled import Columns, read_questions, read_tagged
from tests.commands import launch_json

pytestmark = pytest.mark.acceptance

MODEL = "google/bert_uncased_L-2_H-128_A-2"
READER = "distilbert/distilbert-base-cased-distilled-squad"
CONLL = (
    "--train $DATA/conll2003/eng.train.gz --dev $DATA/conll2003/eng.testa --test $DATA/conll2003/eng.testb"
)
SHORT = "--set train.epochs=1 --set data.max_length=64"
QUESTIONS = (
    "--set train.epochs=1 --set train.batch_size=16 --set data.max_length=192 --set model.attention_dropout=0"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def finetune(shared_data, runs):
    def run(name, arguments, model=MODEL):
        words = [word.replace("$DATA", str(shared_data)) for word in shlex.split(arguments)]
        found = launch_json("finetune", *words, "--model", model, "--out", runs / name)
        print(name, found)
        return found

    return run


def test_banking77_with_no_flags(finetune):
    found = finetune("banking", "classify --train $DATA/banking77/train.csv --test $DATA/banking77/test.csv")
    assert found["accuracy"] >= 0.87


def test_regression(finetune):
    found = finetune(
        "sts",
        "regress --train $DATA/stsbenchmark/sts-train.csv --dev $DATA/stsbenchmark/sts-dev.csv "
        "--test $DATA/stsbenchmark/sts-test.csv --set train.epochs=4",
    )
    assert found["spearman"] > 0.6


def test_glue_by_name(finetune):
    found = finetune("sst2", "glue/sst2 --train $DATA/glue --set train.steps=500")
    assert found["accuracy"] > found["majority_accuracy"] + 0.2


def word_list_baseline(train, test):
    """Gives each word its commonest tag in training, and unseen words the commonest of all."""
    by_word, overall = defaultdict(Counter), Counter()
    for record in read_tagged(str(train), Columns()):
        for (start, end), tag in zip(record.spans, record.tags, strict=True):
            by_word[record.text[start:end].lower()][tag] += 1
            overall[tag] += 1
    records = read_tagged(str(test), Columns())
    guesses = [
        [
            by_word.get(record.text[start:end].lower(), overall).most_common(1)[0][0]
            for start, end in record.spans
        ]
        for record in records
    ]
    scores = metrics.tagging_metrics([record.tags for record in records], guesses)
    print("word list", scores)
    return scores


@pytest.fixture(scope="module")
def conll_baseline(shared_data):
    return word_list_baseline(shared_data / "conll2003/eng.train.gz", shared_data / "conll2003/eng.testb")[
        "f1"
    ]


def test_entities(finetune, conll_baseline):
    assert finetune("ner", f"tag {CONLL} --set train.epochs=3")["f1"] > conll_baseline + 0.2


def test_entities_from_frozen_features(finetune, conll_baseline):
    frozen = f"tag {CONLL} --freeze {SHORT} --set features.layers=concat4"
    linear = finetune("ner-linear", frozen)["f1"]
    bilstm = finetune("ner-bilstm", f"{frozen} --set features.head=bilstm")["f1"]
    assert bilstm > linear > conll_baseline


def test_parts_of_speech(finetune, shared_data):
    train, dev, test = (f"ud_english_ewt/en_ewt-ud-{split}.conllu.gz" for split in ("train", "dev", "test"))
    found = finetune("pos", f"tag --train $DATA/{train} --dev $DATA/{dev} --test $DATA/{test} {SHORT}")
    assert found["accuracy"] > word_list_baseline(shared_data / train, shared_data / test)["accuracy"] + 0.05


def test_several_labels(finetune, shared_data, runs):
    """The labels of a CoNLL sentence are the kinds of entity in it."""
    kinds = ("LOC", "MISC", "ORG", "PER")
    for split, name in (("train", "train.gz"), ("test", "testb")):
        records = read_tagged(str(shared_data / f"conll2003/eng.{name}"), Columns())
        rows = [{"text": r.text, "labels": sorted({tag[2:] for tag in r.tags} - {""})} for r in records]
        (runs / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    gold = np.array([[kind in row["labels"] for kind in kinds] for row in rows])
    always_all = metrics.multilabel_metrics(gold, np.ones_like(gold))["f1"]
    print("every label for every text", always_all)
    found = finetune("kinds", f"classify --train {runs}/train.jsonl --test {runs}/test.jsonl {SHORT}")
    assert found["f1"] > always_all + 0.25


def test_questions(finetune, shared_data):
    files = "--train $DATA/squad/train-v1.1-subset.json.gz --test $DATA/xquad/xquad.en.json"
    squad = finetune("squad", f"qa {files} {QUESTIONS} --set data.heldout_fraction=0")
    records = read_questions(str(shared_data / "xquad/xquad.en.json"), Columns())
    gold = [[text for text, _ in record.answers] for record in records]
    opening = metrics.squad_metrics(gold, [" ".join(record.context.split()[:3]) for record in records])
    whole = metrics.squad_metrics(gold, [record.context for record in records])
    print("the first three words", opening, "the whole context", whole)
    assert squad["f1"] > 2 * max(opening["f1"], whole["f1"])


def test_questions_that_may_have_no_answer(finetune, runs, shared_data):
    """To answer pays only if the answer is mostly right, so this needs a better reader than the tiny one."""
    articles = json.loads(gzip.decompress((shared_data / "squad/dev-v2.0-subset.json.gz").read_bytes()))[
        "data"
    ]
    parts = {
        "train": (articles[::4], 8),
        "dev": (articles[1::4], 6),
        "test": (articles[2::4] + articles[3::4], 6),
    }
    for split, (chosen, step) in parts.items():
        rows = [
            {"question": asked["question"], "context": paragraph["context"], "answers": asked["answers"]}
            for article in chosen
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ][::step]
        (runs / f"v2-{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    never_answering = np.mean([not row["answers"] for row in rows])
    print("never answering", never_answering)
    files = " ".join(f"--{split} {runs}/v2-{split}.jsonl" for split in parts)
    found = finetune("squad2", f"qa {files} --set train.epochs=1 --set train.batch_size=8", model=READER)
    assert found["examples"] == len(rows) and "caveats" not in found
    # The second is the most that a model which always answers could score.
    assert found["f1"] > max(never_answering, 1 - never_answering) + 0.02


def test_multiple_choice(finetune):
    found = finetune(
        "race",
        "choice --train $DATA/race/RACE.tar.gz/train/middle --dev $DATA/race/RACE.tar.gz/dev/middle "
        "--set train.epochs=1 --set train.learning_rate=3e-4 --set data.max_length=64 "
        "--set model.attention_dropout=0",
    )
    assert found["accuracy"] > found["majority_accuracy"] + 0.06
