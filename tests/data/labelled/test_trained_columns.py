"""A model's inputs come from the columns that it was trained on."""

import json

import pytest

from bert_jax.data.labelled import Columns, read_inputs, read_questions, read_tagged, read_texts

MAILS = "title,text,queue,label\nt1,x1,q1,l1\nt2,x2,q2,l2\n"


def after(records, **columns):
    return Columns(**columns).trained(json.loads(json.dumps(records[0].columns)))


def inputs(path, columns):
    return [(record.text, record.pair) for _, record in read_inputs(path, columns, "text")]


@pytest.fixture
def mails(save):
    return read_texts(save("train.csv", MAILS), Columns(text="title", label="queue"), "classify")


def test_they_come_before_the_usual_names_and_after_the_users(save, mails):
    path = save("new.csv", "Label,Text,Queue,Title\nl,x,q,t\n")
    assert [(x.text, x.label) for x in read_texts(path, after(mails), "classify")] == [("t", "q")]
    assert inputs(path, after(mails)) == [("t", None)]
    assert inputs(path, after(mails, text="text")) == [("x", None)]


def test_other_files_are_still_read(save, mails, caplog):
    assert inputs(save("a.txt", "a\nb\n"), after(mails)) == [("a", None), ("b", None)]
    assert inputs(save("one.csv", "title\na\n"), after(mails)) == [("a", None)]
    assert not caplog.text
    assert inputs(save("a.csv", "id,body\n1,a\n"), after(mails)) == [("a", None)]
    assert "lacks the column 'title', which the model was trained on" in caplog.text


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [({"pair": "none"}, ("p", None)), ({"text": "hypothesis", "pair": "premise"}, ("h", "p"))],
)
def test_pairs(save, chosen, expected):
    path = save("a.csv", "premise,hypothesis,label\np,h,l\n")
    assert inputs(path, after(read_texts(path, Columns(**chosen), "classify"))) == [expected]


def test_a_number_holds_only_for_a_table_of_the_same_shape(save):
    path = save("a.csv", "1,a,b,x\n2,c,d,x\n")
    trained = after(read_texts(path, Columns(text="2", label="3"), "classify"))
    assert inputs(path, trained) == [("b", None), ("d", None)]
    assert inputs(save("b.csv", "id,text,city,day\n1,a,b,c\n"), trained) == [("a", None)]


def test_tags_and_questions(save):
    path = save("a.txt", "Ann NNP B-NP B-PER\nran VBD B-VP O\n")
    assert read_tagged(path, after(read_tagged(path, Columns(label="1"))))[0].tags == ("NNP", "VBD")
    path = save("a.jsonl", [{"question": "q", "frage": "f", "context": "c", "answer": "c"}])
    assert read_questions(path, after(read_questions(path, Columns(text="frage"))))[0].question == "f"
