import random
from collections import Counter

import pytest

from bert_jax.data.labelled import (
    ChoiceRecord,
    QuestionRecord,
    TaggedRecord,
    TextRecord,
    audit,
    split_records,
)
from bert_jax.data.labelled.splits import content_hashes, refuse_shared_file
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError


def labelled(**counts):
    return [TextRecord(f"{label} {i}", label=label) for label, count in counts.items() for i in range(count)]


def test_about_the_share_is_held_out():
    records = labelled(a=5000, b=1000, c=1)
    train, heldout = split_records(records, 0.1)
    counts = Counter(record.label for record in heldout)
    assert abs(counts["a"] - 500) < 3 * 450**0.5 and abs(counts["b"] - 100) < 3 * 90**0.5 and not counts["c"]
    assert train == [record for record in records if record not in heldout]
    assert split_records(records, 0.1)[1] == heldout != split_records(records, 0.1, seed=1)[1]
    assert len(split_records(records, 0.1, most=70)[1]) == 70


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_row_keeps_its_side_as_the_file_grows_and_is_shuffled(seed, grouped):
    rng = random.Random(seed)
    records = [
        TextRecord(
            str(rng.random()), None, rng.choice("ab"), f"{seed}-{rng.randrange(150)}" if grouped else None
        )
        for _ in range(600)
    ]
    before = set(split_records(records[:300], 0.1)[1])
    after = set(split_records(rng.sample(records, 600), 0.1)[1])
    assert before == after & set(records[:300]) and before < after
    # Under a cap, rows leave the held-out part, but none enters it.
    capped = [set(split_records(records[:size], 0.1, most=15)[1]) for size in (300, 600)]
    assert capped[1] & set(records[:300]) < capped[0]


@pytest.mark.parametrize("seed", range(10))
def test_what_a_model_has_seen_stays_in_training_whatever_changes(seed):
    rng, seen, trained = random.Random(seed), Seen(), set()
    texts = [str(rng.random()) for _ in range(400)]
    for size in (100, 200, 300, 400):  # rare classes, rows that come and go, new groups, shares and caps
        records = [
            TextRecord(text, None, str(index % 90), rng.choice([None, str(rng.randrange(size))]))
            for index, text in rng.sample(list(enumerate(texts[:size])), size - 5)
        ]
        train, heldout = split_records(records, rng.choice([0.1, 0.3]), most=rng.choice([5, 500]), seen=seen)
        assert heldout and not trained & {record.text for record in heldout}
        trained |= {record.text for record in train}
        seen = seen.adding(content_hashes(train), content_hashes([]))
    with pytest.raises(UserError, match=f"already trained on {len(train)} of them"):
        split_records(train, 0.1, seen=seen)


def test_a_few_equal_files_among_many_are_only_overlap():
    def files(folder, texts):
        return [TextRecord(text, where=f"{folder}/{text}.txt:1") for text in texts]

    refuse_shared_file(files("train", "abc"), files("test", "cde"), "test")
    with pytest.raises(UserError, match=r"train/c\.txt is test data"):
        refuse_shared_file(files("train", "abc"), files("test", "de") + files("test/../train", "c"), "test")


@pytest.mark.parametrize("seed", range(30))
def test_nothing_leaks_and_every_class_stays(seed):
    rng = random.Random(seed)
    records = [
        TextRecord(
            rng.choice(["Text {}", " text  {} "]).format(rng.randrange(150)),
            label=tuple(rng.sample("abcdefghijklmnopqrstuvwxyz", rng.randrange(3))),
            group=rng.choice([None, str(rng.randrange(30))]),
        )
        for _ in range(80)
    ]
    train, heldout = split_records(records, rng.choice([0.001, 0.2, 0.9]), seed)
    assert heldout and Counter(train + heldout) == Counter(records)
    assert not {r.text.split()[1] for r in train} & {r.text.split()[1] for r in heldout}
    assert not {r.group for r in train} & {r.group for r in heldout} - {None}
    assert {label for r in train for label in r.label} == {label for r in records for label in r.label}


@pytest.mark.parametrize("seed", range(20))
def test_a_group_that_is_most_of_the_data_stays_in_training(seed):
    records = [TextRecord(str(i), label=str(i % 2), group=str(max(i, 89))) for i in range(100)]
    assert len(split_records(records, 0.3, seed)[1]) <= 10


@pytest.mark.parametrize(
    "make",
    [
        lambda shared, own: QuestionRecord(own, shared, where=shared),
        lambda shared, own: ChoiceRecord(shared, own, ("x", "y"), 0, where=shared),
        lambda shared, own: ChoiceRecord("", shared, ("x", "y"), 0, where=shared),
        lambda shared, own: TaggedRecord(shared, ((0, 1),), ("O",), where=shared),
        lambda shared, own: TextRecord(
            *((shared, "p") if int(own) < 50 else ("p", shared)), 1.0, where=shared
        ),
    ],
)
def test_other_records_keep_what_they_share_on_one_side(make):
    _, heldout = split_records([make(str(i % 20), str(i)) for i in range(100)], 0.2)
    assert set(Counter(record.where for record in heldout).values()) == {5}


@pytest.mark.parametrize("records", [labelled(a=1, b=1), [QuestionRecord(q, "same") for q in "abc"]])
def test_an_impossible_split_is_refused(records):
    with pytest.raises(UserError, match="--dev"):
        split_records(records, 0.1)


def test_audit():
    train = [
        TextRecord("Hi there", None, "Refund", "u1", "train:2"),
        TextRecord("b", None, "other", None, "train:3"),
    ]
    test = [
        TextRecord("hi  there", None, "refund", None, "test:2"),
        TextRecord("c", None, "other", "u1", "test:3"),
    ]
    overlap, groups, spelling = audit(train, {"dev": [TextRecord("d", label="other")], "test": test})
    assert overlap.startswith("1 of 2 test examples") and "test:2 and train:2" in overlap
    assert "'u1' at test:3" in groups
    assert "'Refund' (train:2) and 'refund' (test:2)" in spelling
    assert audit(train, {}) == []
