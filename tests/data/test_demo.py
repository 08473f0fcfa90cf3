import json

from bert_jax.data.demo import demo_folder


def test_no_author_gives_a_demo_label_away():
    def read(name):
        return [json.loads(line) for line in (demo_folder() / f"{name}.jsonl").read_text().splitlines()]

    train, test = read("era-train"), read("era-test")
    assert not {row["president"] for row in train} & {row["president"] for row in test}
    assert (
        len({[row["label"] for row in test].count(label) for label in {row["label"] for row in train}}) == 1
    )
    corpus = " ".join(" ".join(document["text"] for document in read("corpus")).split())
    assert all(row["text"] in corpus for row in train[:50])
    assert sum(row["text"] in corpus for row in test[:50]) == 0
