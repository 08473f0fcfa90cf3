import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bert_jax.tokenization import TOKENIZER_FILES, Tokenizer
from bert_jax.tokenization.wordwise import WordwiseEncoder

pytestmark = pytest.mark.parity

PUBLISHED = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google/bert_uncased_L-2_H-128_A-2",
    "distilbert/distilbert-base-uncased",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]


def download(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["config.json", *TOKENIZER_FILES]))


def assert_same_ids(tokenizer, folder, texts):
    reference = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    assert (tokenizer.pad_id, tokenizer.mask_id) == (reference.pad_token_id, reference.mask_token_id)
    assert tokenizer.vocab_size == len(reference)
    template = tokenizer.template
    second = tokenizer.encode(["And then?"]).ids.tolist()
    for text in [*texts, f"It is {reference.mask_token}. Yes"]:
        ids = tokenizer.encode([text]).ids.tolist()
        assert [*template.prefix, *ids, *template.suffix] == reference(text)["input_ids"]
        pair = reference([text], ["And then?"], return_token_type_ids=True)
        head, tail = [*template.prefix, *ids, *template.middle], [*second, *template.suffix]
        assert pair["input_ids"] == [head + tail]
        assert pair["token_type_ids"] == [[0] * len(head) + [template.second_segment] * len(tail)]
    return reference


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers(name, awkward_texts, speeches, tmp_path):
    folder = download(name)
    tokenizer = Tokenizer.load(folder)
    literal = " ".join(map(tokenizer.token, tokenizer.special_ids))
    assert_same_ids(tokenizer, folder, [*awkward_texts, speeches[0], literal])

    roles = [tokenizer.pad_id, tokenizer.unk_id, tokenizer.cls_id, tokenizer.sep_id, tokenizer.mask_id]
    assert not np.isin(tokenizer.encode([literal], parse_special=False).ids, roles).any()
    assert tokenizer.encode(["Paris is"], spans=True).spans.tolist() == [[0, 5], [6, 8]]
    lines = [
        space + " ".join(text.split()) for text in [*awkward_texts[:-1], speeches[1]] for space in ("", " ")
    ]
    if tokenizer.is_byte_level:
        lines += [*awkward_texts, "if a:\n        b  =  1 \n\t\tc \u00a0 d   ", "\n\n x"]
    assert np.array_equal(WordwiseEncoder(tokenizer).encode(lines).ids, tokenizer.encode(lines).ids)

    tokenizer.save(tmp_path)
    shutil.copy(folder / "config.json", tmp_path)
    assert_same_ids(tokenizer, tmp_path, awkward_texts)
    assert Tokenizer.load(tmp_path).digest == tokenizer.digest


@pytest.mark.parametrize("name", ["roberta-base", "xlm-roberta-base"])
def test_folders_without_tokenizer_json(name, awkward_texts, speeches, tmp_path):
    folder = download(f"FacebookAI/{name}")
    for file in {*TOKENIZER_FILES} - {"tokenizer.json"}:
        if (folder / file).exists():
            shutil.copy(folder / file, tmp_path)
    assert_same_ids(Tokenizer.load(tmp_path), folder, [*awkward_texts, speeches[0]])


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"])
def test_ours_load_beside_any_model(trained, model_type, awkward_texts, tmp_path):
    trained.save(tmp_path, segment_ids=model_type == "bert", max_length=128)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    reference = assert_same_ids(trained, tmp_path, awkward_texts)
    assert ("token_type_ids" in reference("a")) == (model_type == "bert")
    assert reference.model_max_length == 128
