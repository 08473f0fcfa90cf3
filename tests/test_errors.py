import unicodedata

from bert_jax.errors import printable


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[2Jb\r\x9b\u202e\udcff") == r"a\x1b[2Jb\r\x9b\u202e\udcff"
    shown = printable("".join(map(chr, range(0x10000))))
    assert {each for each in shown if unicodedata.category(each) in ("Cc", "Cs")} == {"\n"}


def test_text_of_any_script_stays_as_it_is():
    text = "می\u200cخواهم 日本語\u3000कुल 👩\u200d🔬 1\u00a0000 C:\\x\nnext"
    assert printable(text) == text
