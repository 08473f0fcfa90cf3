"""A model gets the same ids here and in transformers, whichever way it travels."""

import dataclasses
import itertools

import pytest

from bert_jax.hub.export import export
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import save_bundle
from bert_jax.tasks.streams import RememberingTokenizer
from bert_jax.tokenization import KINDS, Tokenizer
from tests.hub.toys import make_bundle

pytestmark = pytest.mark.parity

TEXTS = [
    "<head> Ada </head> founded <tail>the mill</tail>.",
    "Covid-19 reached New York, not covid-190",
    "fine [SEP] awful [CLS][MASK] [UNK] [PAD] [sep]",
    "fine </s> awful <s><mask>, a <mask> <unk> <pad>",
    "東京は<head>首都</head>です。ภาษาไทย" + "ไม่มีช่องว่าง" * 12,
]


def assert_same_ids(ours, theirs):
    """Also for so many texts that they are tokenized word by word."""
    for tokenizer, texts in (ours, TEXTS), (RememberingTokenizer(ours), TEXTS * 50):
        ids, bounds, _ = tokenizer.encode(texts)
        found = [ids[start:end].tolist() for start, end in itertools.pairwise(bounds)]
        assert found == theirs(texts, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize("words", [[], ["covid-19", "New York"]])
@pytest.mark.parametrize(
    "name", ["google/bert_uncased_L-2_H-128_A-2", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
)
def test_added_tokens_come_in_and_go_out(reference, tmp_path, name, words):
    auto = reference.transformers.AutoTokenizer
    theirs = auto.from_pretrained(name)
    theirs.add_special_tokens({"additional_special_tokens": ["<head>", "</head>", "<tail>", "</tail>"]})
    theirs.add_tokens(words)
    theirs.save_pretrained(tmp_path / "theirs")
    ours = Tokenizer.load(tmp_path / "theirs")
    assert_same_ids(ours, theirs)
    ours.save(tmp_path / "ours")
    assert_same_ids(ours, auto.from_pretrained(tmp_path / "ours"))


@pytest.mark.parametrize("split_special", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_literal_special_tokens_after_export(reference, tmp_path, kind, split_special):
    bundle = make_bundle("bert-tiny", "classify", kind=kind, num_layers=1)
    tokenizer = Tokenizer(bundle.tokenizer.backend, split_special=split_special)
    save_bundle(dataclasses.replace(bundle, tokenizer=tokenizer), tmp_path / "model")
    export(load_model(str(tmp_path / "model")), tmp_path / "out")
    theirs = reference.transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (tokenizer.sep_id in tokenizer.encode(TEXTS).ids) != split_special
    assert_same_ids(tokenizer, theirs)
    assert_same_ids(load_model(str(tmp_path / "out")).tokenizer, theirs)


def test_an_exported_masked_model_always_sees_its_mask(reference, tmp_path):
    bundle = make_bundle("bert-tiny", num_layers=1)
    tokenizer = Tokenizer(bundle.tokenizer.backend, split_special=True)
    export(dataclasses.replace(bundle, tokenizer=tokenizer), tmp_path)
    theirs = reference.transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.mask_id in theirs(f"a {theirs.mask_token}")["input_ids"]
