import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers

from bert_jax.errors import UserError
from bert_jax.tokenization import Template, Tokenizer, train_tokenizer
from bert_jax.tokenization.wordwise import WordwiseEncoder

BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def pieces(tokenizer, text, **options):
    return [tokenizer.token(index) for index in tokenizer.encode([text], **options).ids]


def bert_folder(folder, tokens, **config):
    (folder / "vocab.txt").write_text("\n".join(BERT_TOKENS + tokens) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_unaffordable_splits_into_three_pieces(tmp_path):
    tokenizer = Tokenizer.load(bert_folder(tmp_path, ["u", "un", "##a", "##afford", "##able"]))
    assert pieces(tokenizer, "unaffordable") == ["un", "##afford", "##able"]
    encoded = tokenizer.encode([" Unaffordable", "", "un"], spans=True)
    assert encoded.spans.tolist() == [[1, 3], [3, 9], [9, 13], [0, 2]]
    assert encoded.bounds.tolist() == [0, 3, 3, 4]
    assert tokenizer.word_starts[encoded.ids].tolist() == [True, False, False, True]
    assert tokenizer.template == Template((2,), (3,), (3,), 1)


@pytest.mark.parametrize(
    ("config", "expected"),
    [({}, "cafe"), ({"do_lower_case": False}, "Café"), ({"strip_accents": False}, "café")],
)
def test_vocab_txt_follows_its_config(tmp_path, config, expected):
    tokenizer = Tokenizer.load(bert_folder(tmp_path, ["cafe", "café", "Café"], **config))
    assert pieces(tokenizer, "Café") == [expected]


def test_added_tokens_keep_their_ids(tmp_path):
    (tmp_path / "added_tokens.json").write_text('{"new york": 7, "covid": 6}')
    tokenizer = Tokenizer.load(bert_folder(tmp_path, ["a"]))
    assert tokenizer.vocab_size == 8
    assert tokenizer.encode(["a COVID New York"]).ids.tolist() == [5, 6, 7]
    assert WordwiseEncoder(tokenizer).encode(["a New York"]).ids.tolist() == [5, 7]
    (tmp_path / "added_tokens.json").write_text('{"covid-19": 6}')
    assert WordwiseEncoder(Tokenizer.load(tmp_path)).encode(["a covid-19,"]).ids.tolist()[:2] == [5, 6]


def test_special_tokens_in_a_corpus_stay_text(trained):
    names = [trained.token(index) for index in trained.special_ids]
    text = " ".join(names) + " a" + "".join(names) + " <S> ＜s＞"
    assert not np.isin(trained.encode([text], parse_special=False).ids, trained.special_ids).any()
    assert not np.isin(
        copy.deepcopy(trained).encode([text], parse_special=False).ids, trained.special_ids
    ).any()


def test_a_parsed_mask_takes_the_place_of_a_word(trained):
    mask = trained.token(trained.mask_id)
    plain = pieces(trained, "it is the.")
    assert pieces(trained, f"it is {mask}.", parse_special=True) == [*plain[:-2], mask, "."]


def test_threads_can_parse_and_not_parse_at_once(trained):
    texts = [f"the {trained.token(trained.mask_id)}"] * 50

    def masks(parse):
        return int((trained.encode(texts, parse_special=parse).ids == trained.mask_id).sum())

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(masks, [True, False] * 20)) == [50, 0] * 20


def test_the_template_rebuilds_the_backends_pair(trained):
    first, second = (trained.encode([text]).ids.tolist() for text in ("We the people.", "Thank you"))
    template, pair = trained.template, trained.backend.encode("We the people.", "Thank you")
    head, tail = [*template.prefix, *first, *template.middle], [*second, *template.suffix]
    assert pair.ids == head + tail
    assert pair.type_ids == [0] * len(head) + [1] * len(tail)
    assert template.second_segment == 1


def test_spans_cover_every_letter_and_no_leading_space(trained, awkward_texts):
    ids, bounds, spans = trained.encode(awkward_texts, spans=True)
    assert (ids.dtype, bounds.dtype, spans.dtype) == (np.int32, np.int64, np.int32)
    for text, start, end in zip(awkward_texts, bounds, bounds[1:], strict=False):
        covered = {index for first, last in spans[start:end] for index in range(first, last)}
        assert covered >= {index for index, character in enumerate(text) if character.isalnum()}
        assert not any(text[first:last][:1].isspace() for first, last in spans[start:end])


def test_word_starts_are_where_words_start(trained):
    text = "unaffordable constitutional zyzzyva ωmega it"
    ids, _, _ = trained.encode([text])
    lengths = np.diff(trained.encode(text.split()).bounds)
    assert np.flatnonzero(trained.word_starts[ids]).tolist() == [0, *np.cumsum(lengths)[:-1]]


def test_no_texts_and_half_an_emoji(trained):
    assert trained.encode([], spans=True).spans.shape == (0, 2)
    assert pieces(trained, "a \ud83d b") == pieces(trained, "a \ufffd b")


def test_decode_gives_the_text_back(trained):
    assert trained.decode(trained.encode(["we thank the congress."]).ids) == "we thank the congress."


def test_saving_keeps_ids_and_digest_but_not_truncation(trained, awkward_texts, tmp_path):
    trained.save(tmp_path, segment_ids=False, max_length=64)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert (config["model_input_names"], config["model_max_length"]) == (["input_ids", "attention_mask"], 64)
    stored = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    stored.enable_truncation(4)
    stored.enable_padding(length=99)
    stored.save(str(tmp_path / "tokenizer.json"))
    loaded = Tokenizer.load(tmp_path)
    assert (loaded.digest, loaded.kind, loaded.template) == (trained.digest, trained.kind, trained.template)
    assert np.array_equal(loaded.encode(awkward_texts).ids, trained.encode(awkward_texts).ids)


def test_vocab_json_with_merges_is_roberta(speeches, tmp_path):
    train_tokenizer(speeches, "bpe", 600, lowercase=False).backend.model.save(str(tmp_path))
    tokenizer = Tokenizer.load(tmp_path)
    assert tokenizer.template == Template((0,), (2, 2), (2,), 0)
    assert pieces(tokenizer, "a the <mask>", parse_special=True) == ["a", "Ġthe", "<mask>"]
    assert tokenizer.encode(["a the"], spans=True).spans.tolist() == [[0, 1], [2, 5]]


def test_word_by_word_equals_running_text(trained, speeches, awkward_texts, monkeypatch):
    monkeypatch.setattr("bert_jax.tokenization.wordwise._REMEMBERED_WORDS", 50)
    marks = "a </s> \u200b b (“it’s—3,000.5”)-\u0301x/\0y?! '[MASK]'"
    lines = [" ".join(text.split()) for text in [*speeches[0].splitlines(), *awkward_texts, marks]]
    encoder = WordwiseEncoder(trained)
    for texts in lines, [f" {line}" for line in lines if line]:
        quick, plain = encoder.encode(texts), trained.encode(texts)
        assert np.array_equal(quick.ids, plain.ids)
        assert np.array_equal(quick.bounds, plain.bounds)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "holds no tokenizer"),
        ({"tokenizer.json": '{"version": "1.0", "trunc'}, "damaged"),
        ({"sentencepiece.bpe.model": "not a model"}, "damaged"),
        ({"vocab.txt": "[UNK]\n[CLS]\n[SEP]\n[PAD]\n"}, "no mask_token"),
        ({"vocab.txt": "[MASK]\n[CLS]\n[SEP]\n[PAD]\n"}, "no unk_token"),
        ({"vocab.txt": "", "tokenizer_config.json": '{"tokenizer_class": "BertweetTokenizer"}'}, "Bertweet"),
    ],
)
def test_bad_folders_are_refused(tmp_path, contents, message):
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        Tokenizer.load(tmp_path)


def test_a_class_named_only_in_the_models_config_is_not_overlooked(tmp_path):
    bert_folder(tmp_path, ["a"], do_lower_case=False)
    (tmp_path / "config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UserError, match="BertJapaneseTokenizer"):
        Tokenizer.load(tmp_path)
    train_tokenizer(["a"], "wordpiece", 16, True).backend.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(UserError, match="BertJapaneseTokenizer"):
        Tokenizer.load(tmp_path)


def test_markers_are_tokens_even_in_a_corpus(tmp_path):
    words = ["a", "[", "]", "sep"]
    tokenizer = Tokenizer.load(bert_folder(tmp_path, words, additional_special_tokens=["<x>", "</x>"]))
    text = "<x>a</x> [SEP]"
    assert pieces(tokenizer, text) == ["<x>", "a", "</x>", "[SEP]"]
    assert pieces(tokenizer, text, parse_special=False) == ["<x>", "a", "</x>", "[", "sep", "]"]
    for parse in None, False:
        by_word = WordwiseEncoder(tokenizer, parse).encode([text])
        assert np.array_equal(by_word.ids, tokenizer.encode([text], parse_special=parse).ids)


def test_a_tokenizer_saved_without_the_switch_keeps_special_tokens_as_text(trained, tmp_path):
    text = f"good {trained.token(trained.sep_id)} bad"
    trained.save(tmp_path)
    assert trained.sep_id in Tokenizer.load(tmp_path).encode([text]).ids
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    del config["split_special_tokens"]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    Tokenizer.load(tmp_path).save(tmp_path)
    earlier = copy.deepcopy(Tokenizer.load(tmp_path))
    assert trained.sep_id not in earlier.encode([text]).ids
    assert earlier.digest == trained.digest
