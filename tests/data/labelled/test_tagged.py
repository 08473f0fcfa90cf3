import pytest

from bert_jax.data.labelled import Columns, read_tagged, split_words
from bert_jax.errors import UserError

WORDS = ["#", "Ann", "Lee", "Bob", "ran"]
BIO = ["O", "B-PER", "I-PER", "B-PER", "O"]


def read(path, **columns):
    return [
        ([record.text[start:end] for start, end in record.spans], list(record.tags))
        for record in read_tagged(path, Columns(**columns))
    ]


def conll(tags=BIO, line="{} {}\n"):
    return "".join(map(line.format, WORDS, tags))


SPANS = [{"start": 10, "end": 13, "label": "PER"}, {"start": 2, "end": 9, "label": "PER", "text": "Ann Lee"}]
VARIANTS = {
    "bio.txt": conll(),
    "iob1": "-DOCSTART- -X- O\n\n" + conll(["O", "I-PER", "I-PER", "B-PER", "O"], "{} X {}\n") + "\n\n",
    "bioes.tsv": "\ufeffToken\tTag\r\n" + conll(["O", "B-PER", "E-PER", "S-PER", "O"], "{}\t{}\r\n"),
    "bilou.conll": "# id = 1\n" + conll(["O", "B-PER", "L-PER", "U-PER", "O"], "{}  {} \n"),
    "bmes.txt": conll(["O", "B-PER", "E-PER", "S-PER", "O"], "{} {}\n").replace("E-", "M-"),
    "lower.txt": conll(["o", "b-PER", "i_PER", "w-PER", "o"]),
    "suffixed.txt": conll(["O", "PER-B", "PER-I", "PER_B", "O"]),
    "tag-first.txt": conll(line="{1} {0}\n"),
    "sentence-ids.txt": conll(line="s17 {} {}\n"),
    "offsets.tsv": conll(line="{}\t{}\t0\t3\n"),
    "nested.tsv": "#\tsource\t[date]\n" + conll(line="1\t{}\t{}\tO\n").replace("I-PER\tO", "I-PER\tB-PER"),
    "chunks.txt": "# free remark\n" + conll(line="{} lemma NN B-NP {}\n"),
    "tokens.jsonl": [{"tokens": WORDS, "ner_tags": BIO}],
    "tokens.json": [{"tokens": WORDS, "tags": BIO}],
    "lists.tsv": f"tokens\ttags\n{WORDS}\t{BIO}\n",
    "spans.jsonl": [{"text": " ".join(WORDS), "entities": SPANS}],
    "triples.jsonl": [{"text": " ".join(WORDS), "label": [[2, 9, "PER"], [10, 13, "PER"]]}],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_layout_gives_bio(save, name):
    assert read(save(name, VARIANTS[name])) == [(WORDS, BIO)]


def test_columns_and_documents(save):
    path = save("a.txt", "a DT I-NP O\n-DOCSTART- X X O\nb NN I-NP O\n\nc VB I-VP O\n")
    assert [tags for _, tags in read(path, label="1")] == [["DT"], ["NN"], ["VB"]]
    assert read(path, label="chunk")[0] == (["a"], ["B-NP"])
    first, second, third = (record.group for record in read_tagged(path, Columns(group="document")))
    assert first != second == third
    moved = save("b.txt", "b NN I-NP O\n\nc VB I-VP O\n")
    assert read_tagged(moved, Columns(group="document"))[0].group == second


def test_conll_u_skips_ranges_and_empty_nodes(save):
    words = [
        "1-2|don't|_|_|_",
        "1|do|do|AUX|VB",
        "2|n't|not|PART|RB",
        "2.1|go|go|VERB|VB",
        "3|5 000|_|NUM|CD",
    ]
    path = save(
        "a.conllu", "# any remark\n" + "".join(f"{word}|_|_|_|_|_\n" for word in words).replace("|", "\t")
    )
    assert read(path) == [(["do", "n't", "5 000"], ["AUX", "PART", "NUM"])]
    assert read(path, label="XPOS")[0][1] == ["VB", "RB", "CD"]


def test_an_entity_inside_a_word_cuts_it(save):
    path = save("a.jsonl", [{"text": "order12345 ok", "entities": [[5, 11, "ID"]]}])
    assert read(path) == [(["order", "12345", "ok"], ["O", "B-ID", "O"])]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a O\nb\n", ":2 should have 2 columns"),
        ("a.txt", "a B-PER\n\nb 0\n", ":3: the sentence has '0'"),
        ("a.jsonl", [{"tokens": ["a", "b"], "tags": ["O"]}], ":1 has 2 words and 1 tags"),
        ("a.jsonl", [{"text": "ab cd", "entities": [[0, 5, "X"], [3, 5, "Y"]]}], "X and Y overlap"),
        ("a.jsonl", [{"text": "ab", "entities": [[0, 3, "X"]]}], "characters 0 to 3"),
        ("a.jsonl", [{"text": "  Ann Lee", "entities": [SPANS[1] | {"end": 8}]}], "characters 2 to 8"),
        ("a.jsonl", [{"text": "ab", "entities": ["ab"]}], "write 'ab' like"),
    ],
)
def test_mistakes_are_reported(save, name, content, message):
    with pytest.raises(UserError, match=message):
        read(save(name, content))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" Ann's e-mail,\xa0ok?! ", ["Ann", "'", "s", "e", "-", "mail", ",", "ok", "?", "!"]),
        ("रिफंड कब आएगा।", ["रिफंड", "कब", "आएगा", "।"]),
        ("在北京abc です 서울", ["在", "北", "京", "abc", "で", "す", "서울"]),
        ("cafe\u0301👍🏽x \u200e", ["cafe\u0301", "👍🏽", "x"]),
        ("", []),
    ],
)
def test_split_words(text, words):
    assert [text[start:end] for start, end in split_words(text)] == words


def test_the_columns_that_were_found_are_printed(save, caplog):
    caplog.set_level("INFO")
    path = save("a.tsv", "1\tBonn\tB-ORG\tB-LOC\n2\tAG\tI-ORG\tO\n3\tUlm\tB-LOC\tO\n")
    assert read(path)[0][1] == ["B-ORG", "I-ORG", "B-LOC"]
    assert "columns 2 and 3 both hold entities" in caplog.text
    assert "text = 1 ('Bonn'), label = 2 ('B-ORG')" in caplog.text
    assert read(path, label="3")[0][1] == ["B-LOC", "O", "O"]


@pytest.mark.parametrize("words", ["abc", "abcdefgh"])
def test_plain_tags_before_their_words_are_asked_about(save, words):
    tags = ["NOUN", "VERB"] * 4
    path = save("a.txt", "".join(map("{} {}\n".format, tags, words)))
    with pytest.raises(UserError, match="can't tell the words from their tags"):
        read(path)
    assert read(path, text="1") == [([*words], tags[: len(words)])]
