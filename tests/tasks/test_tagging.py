import functools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import models, pre_tokenizers, processors

import bert_jax
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.labelled import Columns, TextRecord, read_inputs, read_tagged
from bert_jax.data.labelled.conll import words_record
from bert_jax.data.packing import Slots
from bert_jax.errors import UserError
from bert_jax.models.bundle import save_bundle
from bert_jax.tasks.catalogue import NamedTask
from bert_jax.tasks.tagging import Tagging
from bert_jax.tokenization import Tokenizer, train_tokenizer
from tests.tasks.planted import SETTINGS, encoder, loaded, tokenizer, write

BIO = ("O", "B-LOC", "B-PER", "I-LOC", "I-PER")
SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
THAI = "ฉันจะไปลำปางพรุ่งนี้"


def tagger(labels=BIO, kind="wordpiece", max_length=64):
    return Tagging(tokenizer(kind), tuple(labels), {"max_length": max_length})


def sentence(words, tags, line=1):
    return words_record(words.split(" "), tags.split(), None, f"a.conll:{line}")


def saying(task, tags):
    """The logits of a model that gives these tags."""
    return Slots(None, 9.0 * np.eye(len(task.labels))[[task.labels.index(tag) for tag in tags.split()]])


def test_an_entity_far_past_the_first_window_is_found_and_scored(tmp_path):
    model, words = loaded("tag"), ["the", "of", "and"] * 13 + ["Paris"]
    assert model.max_length == 16
    text = " ".join(words)
    [entity] = model.predict([text])[0]["entities"]
    assert (entity["label"], text[entity["start"] : entity["end"]]) == ("LOC", "Paris")
    data = write(tmp_path / "long.jsonl", [{"tokens": words, "tags": ["O"] * 39 + ["B-LOC"]}])
    assert bert_jax.evaluate("tag", model, data)["f1"] == 1


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_each_word_is_one_target_whatever_the_windows(kind):
    tags = "B-PER I-PER O B-LOC O O " * 5
    task, record = tagger(kind=kind, max_length=8), sentence(" ".join(["ann annbob in paris é it"] * 5), tags)
    examples = task.encode([record], training=True).examples
    assert examples.lengths.max() == 8
    assert [task.labels[tag] for tag in examples.targets if tag != NO_TARGET] == tags.split()


def test_a_word_without_tokens_does_not_take_the_next_words_tag():
    task, record = tagger(), sentence("in \u00ad paris", "O O B-LOC")
    examples = task.encode([record], training=True).examples
    assert [task.labels[tag] for tag in examples.targets if tag != NO_TARGET] == ["O", "B-LOC"]
    assert task.score([record], task.encode([record]), saying(task, "O B-LOC")).metrics["f1"] == 1


@pytest.mark.parametrize(
    "said",
    [
        "B-PER I-PER O B-LOC",
        "I-PER I-PER O I-LOC",
        "B-PER E-PER O S-LOC",
        "B-PER L-PER O U-LOC",
        "PER PER O LOC",
    ],
)
def test_a_model_may_use_any_scheme(said):
    task, gold = tagger(dict.fromkeys(said.split())), [sentence("ann bob in paris", "B-PER I-PER O B-LOC")]
    task.check_labels(gold)
    metrics = task.score(gold, task.encode(gold), saying(task, said)).metrics
    assert (task.headline, metrics["f1"], metrics["accuracy"]) == ("f1", 1, 1)

    raw = [TextRecord(" Ann  Bob in\tParis")]
    [found] = task.predict(raw, task.encode(raw), saying(task, said), 1)
    spans = [
        (entity["text"], entity["label"], entity["start"], entity["end"]) for entity in found["entities"]
    ]
    assert spans == [("Ann  Bob", "PER", 1, 9), ("Paris", "LOC", 13, 18)]


def test_parts_of_speech_are_not_joined():
    task, raw = tagger(["NOUN", "VERB"]), [TextRecord("ann bob is")]
    [found] = task.predict(raw, task.encode(raw), saying(task, "NOUN NOUN VERB"), 1)
    assert [entity["text"] for entity in found["entities"]] == ["ann", "bob", "is"]
    assert task.headline == "accuracy"


@pytest.mark.parametrize(("labels", "common", "rare"), [(BIO, "B-PER", "B-ORG"), (["NN", "VB"], "NN", "UH")])
def test_a_rare_tag_that_the_model_lacks_is_reported_and_counts_as_an_error(labels, common, rare, caplog):
    task, records = tagger(labels), [sentence("ann", common)] * 99 + [sentence("bob", rare, line=7)]
    task.check_labels(records)
    assert f"a.conll:7: Unknown tag {rare!r}" in caplog.text
    metrics = task.score(records, task.encode(records), saying(task, f"{common} " * 100)).metrics
    assert metrics[task.headline] == pytest.approx(0.99)


@pytest.mark.parametrize("tags", ["NN VB", "B-ORG O", "1 0"])
def test_data_with_other_tags_is_refused(tags):
    with pytest.raises(UserError, match=r"a\.conll:1: Unknown tag"):
        tagger().check_labels([sentence("ann is", tags)])


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ("O B-PER M-PER E-PER S-LOC", "B-PER M-PER E-PER O S-LOC"),
        ("b-loc b-per i-per o", "b-per i-per i-per o b-loc"),
    ],
)
def test_a_model_of_another_scheme_or_case_finds_whole_entities(labels, said):
    task, records = tagger(labels.split()), [sentence("the of and it Paris", "B-PER I-PER I-PER O B-LOC")]
    task.check_labels(records)
    given = records, task.encode(records), saying(task, said)
    assert [entity["text"] for entity in task.predict(*given, 1)[0]["entities"]] == ["the of and", "Paris"]
    assert (task.headline, task.score(*given).metrics["f1"]) == ("f1", 1)


def test_too_many_tags_are_refused():
    records = [sentence("the", f"t{number}") for number in range(5001)]
    with pytest.raises(UserError, match="up to 5,000 different tags, not 5,001"):
        Tagging.for_training(records, tokenizer("wordpiece"), {})


@functools.cache
def unspaced_tokenizer(kind):
    pieces = ["ฉันจะไป", "ลำปาง", "พรุ่งนี้", "京都", "へ", "行く", "。", "부산", "에서", "ann", ","]
    rng = random.Random(0)
    return train_tokenizer(
        ["".join(rng.choices(pieces, k=4)) for _ in range(300)], kind, 340, lowercase=False
    )


def spans_file(path, *parts):
    """Of one text, whose second part is a place."""
    entity = [len(parts[0]), len(parts[0] + parts[1]), "LOC"]
    return read_tagged(str(write(path, [{"text": "".join(parts), "entities": [entity]}])), Columns())


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
@pytest.mark.parametrize(
    "parts", [("ไป", "ลำปาง", "นี้"), ("へ", "京都", "へ。"), ("", "부산", "에서"), ("a,\n", "ann", ",")]
)
def test_raw_text_reaches_the_tokenizer_as_it_is_whatever_its_labels(kind, parts, tmp_path):
    records, own = spans_file(tmp_path / "a.jsonl", *parts), unspaced_tokenizer(kind)
    published = Tagging(own, BIO, {"max_length": 64})
    for task in (published, Tagging.for_training(records, own, {"max_length": 64})):
        labelled, plain = task.encode(records).examples, task.encode([TextRecord("".join(parts))]).examples
        assert labelled.tokens.tolist() == plain.tokens.tolist() == own.backend.encode("".join(parts)).ids
        assert labelled.targets.tolist() == plain.targets.tolist()


def as_taught(task, records, inputs):
    """What a model that has learnt the records' targets predicts for the inputs, which have their tokens."""
    taught, features = task.encode(records, training=True).examples, task.encode(inputs)
    assert taught.tokens.tolist() == features.examples.tokens.tolist()
    tags = taught.targets[features.examples.targets != NO_TARGET]
    [found] = task.predict(inputs, features, Slots(None, np.eye(len(task.labels))[tags]), 1)
    return [entity["text"] for entity in found["entities"]]


@pytest.mark.parametrize("kind", ["wordpiece", "sentencepiece"])
@pytest.mark.parametrize("parts", [("ฉันจะไป", "ลำปาง", "พรุ่งนี้"), ("へ", "京都", "へ行く。")])
@pytest.mark.parametrize("layout", ["spans", "words"])
def test_what_is_learnt_in_a_script_without_spaces_is_found_in_raw_text(layout, parts, kind, tmp_path):
    words = [sentence(" ".join(parts).replace("。", " 。"), "O B-LOC O" + " O" * ("。" in parts[2]))]
    records = words if layout == "words" else spans_file(tmp_path / "a.jsonl", *parts)
    task = Tagging.for_training(records, one_character_pieces(kind), {"max_length": 64})
    assert as_taught(task, records, [TextRecord("".join(parts))]) == [parts[1]]


def one_character_pieces(kind):
    letters = sorted(set(THAI + "京都へ行く。부산에서"))
    return train_tokenizer(
        [" ".join(letters), " ".join(x + x for x in letters)], kind, 5 + 2 * len(letters), False
    )


def test_an_entity_may_end_inside_a_word_if_the_training_data_has_such(tmp_path):
    records = spans_file(tmp_path / "a.jsonl", "", "부산", "에서")
    task = Tagging.for_training(records, one_character_pieces("wordpiece"), {"max_length": 64})
    assert as_taught(task, records, [TextRecord("부산에서")]) == ["부산"]
    # A model that tags whole words can't find it, and is not scored as if it could.
    whole = Tagging(task.tokenizer, BIO, task.settings | {"reading": "text"})
    assert whole.score(records, whole.encode(records), saying(whole, "B-LOC")).metrics["f1"] == 0


def test_characters_that_share_a_token_share_its_tag():
    backend = Backend(models.Unigram([(x, -1.0) for x in [*SPECIALS, "▁", "京都", "へ"]], 1))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    task, raw = Tagging(Tokenizer(backend), BIO, {"max_length": 64}), [TextRecord("へ京都へ")]
    [found] = task.predict(raw, task.encode(raw), saying(task, "O B-LOC O"), 1)
    assert [entity["text"] for entity in found["entities"]] == ["京都"]


def test_a_tagger_in_the_first_format_still_gets_a_space_before_each_word(tmp_path):
    own = unspaced_tokenizer("sentencepiece")
    save_bundle(replace(loaded("tag").bundle, tokenizer=own, settings={"max_length": 64}), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": 1}))
    examples = bert_jax.load(tmp_path).task.encode([TextRecord(f"京都へ{THAI},ann")]).examples
    assert examples.tokens.tolist() == own.backend.encode(f" 京 都 へ {THAI} , ann").ids


def test_an_export_reads_text_as_the_model_does(tmp_path):
    loaded("tag").export(tmp_path)
    assert (
        bert_jax.load(tmp_path).task.settings["reading"] == loaded("tag").task.settings["reading"] == "words"
    )


def test_predict_reads_the_words_of_a_table(tmp_path):
    file = write(tmp_path / "a.jsonl", [{"tokens": ["in", "U.S."], "tags": ["O", "B-LOC"]}])
    [(_, record)] = read_inputs(str(file), Columns(), Tagging.input_shape)
    assert (record.text, record.spans, record.tags) == ("in U.S.", ((0, 2), (3, 7)), ())


def documents_file(path, count, seed):
    """Only the sentence before tells whether Paris is a person or a place."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        cue, tag = rng.choice([("ann", "B-PER"), ("rome", "B-LOC")])
        filler = [f"{word} O" for word in rng.choices(["the", "of", "and"], k=7)]
        lines += ["-DOCSTART- O", "", *filler[:4], f"{cue} {tag}", "", *filler[4:], f"Paris {tag}", ""]
    path.write_text("\n".join(lines))
    return path


def test_a_tagger_with_document_context_reads_the_sentence_before(tmp_path):
    train, dev = (
        documents_file(tmp_path / "train.conll", 300, 0),
        documents_file(tmp_path / "dev.conll", 40, 1),
    )
    settings = SETTINGS | {"data.max_length": 32}
    scores = {}
    for context in ("sentence", "document"):
        out, given = tmp_path / context, settings | {"data.context": context}
        bert_jax.finetune("tag", encoder(), train, out, dev=dev, settings=given)
        scores[context] = bert_jax.evaluate("tag", out, dev)
    assert scores["sentence"]["f1"] < 0.9 and scores["document"]["f1"] == 1
    assert (scores["sentence"]["examples"], scores["document"]["examples"]) == (80, 40)
    found = bert_jax.load(tmp_path / "document").predict(
        [f"the of and the {x} of the and Paris" for x in ("ann", "rome")]
    )
    assert [each["entities"][-1]["label"] for each in found] == ["PER", "LOC"]


def test_document_context_needs_documents_and_a_tagger(tmp_path):
    (path := tmp_path / "a.conll").write_text("Rome B-LOC\n\nAnna B-PER\n")
    for task, message in [("tag", "is one document"), ("classify", "is for tagging")]:
        with pytest.raises(UserError, match=message):
            NamedTask.find(task).read(str(path), "train", Columns(), context="document")
    rows = [
        {"tokens": [word], "tags": ["B-PER"], "story": n} for word, n in [("Al", 1), ("Bo", 1), ("Cy", 2)]
    ]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first, _ = NamedTask.find("tag").read(str(path), "train", Columns(group="story"), context="document")
    assert (first.text, first.spans, first.tags) == ("Al Bo", ((0, 2), (3, 5)), ("B-PER", "B-PER"))
