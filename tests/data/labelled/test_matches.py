import pytest

from bert_jax.data.labelled import Columns, read_matches, split_records
from bert_jax.data.labelled.beir import corpus_of, judgements_file
from bert_jax.data.labelled.matches import with_corpus
from bert_jax.errors import UserError

HEADER = "query-id\tcorpus-id\tscore\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "anchor,positive,negative\nq,p,n\nr,s,\n"),
        ("a.csv", "anchor, positive, negative\nq, p, n\nr, s, \n"),
        ("a.csv", "My pairs\n\nHard neg;Sent0;Sent1\r\nn;q;p\r\n;r;s\r\n"),
        ("a.jsonl", [{"query": "q", "pos": ["p"], "neg": ["n"]}, {"query": "r", "pos": ["s"]}]),
        ("a.tsv", "question\tanswer\tnegative_1\tnegative_2\nq\tp\t\tn\nr\ts\t\t\n"),
    ],
)
def test_triplets(save, name, content):
    found = [(x.text, x.positives, x.negatives) for x in read_matches(save(name, content), Columns())]
    assert found == [("q", ("p",), ("n",)), ("r", ("s",), ())]


@pytest.mark.parametrize("labels", [("1", "0"), ("TRUE", "false"), ("Relevant", "not relevant")])
def test_labelled_pairs(save, labels):
    path = save("a.csv", "query,passage,label\nq,p,{}\nq,n,{}\n".format(*labels))
    assert [(x.text, x.pair, x.label) for x in read_matches(path, Columns())] == [
        ("q", "p", 1),
        ("q", "n", 0),
    ]


def test_graded_pairs_never_pass_for_matching_ones(save):
    path = save("a.csv", "query,passage,mark\nq,p,3\nq,n,0\nr,n,1\n")
    with pytest.raises(UserError, match="'mark' may grade the pairs"):
        read_matches(path, Columns())
    assert [x.label for x in read_matches(path, Columns(label="mark"))] == [3, 0, 1]
    assert [x.positives for x in read_matches(path, Columns(label="none"))] == [("p",), ("n",), ("n",)]
    with pytest.raises(UserError, match="'neutral', not a number"):
        read_matches(save("b.csv", "premise,hypothesis,label\na,b,neutral\nc,d,entailment\n"), Columns())


@pytest.mark.parametrize("scored", [False, True])
def test_a_query_stays_on_one_side_of_a_split(save, scored):
    rows = [{"query": f"q{i % 10}", "passage": f"p{i}"} | ({"score": i} if scored else {}) for i in range(40)]
    train, held = split_records(read_matches(save("a.jsonl", rows), Columns()), 0.3)
    assert held and not {x.text for x in train} & {x.text for x in held}


def test_pairs_become_a_corpus_in_which_all_of_a_querys_matches_count(save):
    queries = with_corpus(read_matches(save("a.csv", "query,passage\nq,a\nq,b\nr,A\n"), Columns()))
    assert [x.text for x in queries[0].corpus] == ["A", "b"]
    assert [sorted(x.grades) for x in queries] == [["1", "2"], ["1", "2"], ["1"]]


@pytest.fixture
def beir(save, tmp_path):
    save("corpus.jsonl", [{"_id": "007", "title": "T", "text": "x"}, {"_id": 7, "title": "", "text": ""}])
    save("queries.jsonl", [{"_id": name, "text": name} for name in ("a", "b", "unjudged")])
    save("qrels/test.tsv", HEADER + "b\t7\t0\na\t007\t2\na\tlost\t1\ngone\t7\t1\n")
    return str(tmp_path)


def test_missing_documents_and_queries_are_reported(beir, caplog):
    a, b = read_matches(judgements_file(beir, ["test"]), Columns())
    assert (a.grades, a.positives, b.grades, b.positives) == ({"007": 2, "lost": 1}, ("T x",), {"7": 0}, ())
    assert [x[:2] for x in a.corpus] == [("007", "T x"), ("7", "")]
    assert "missing document, such as 'lost'" in caplog.text and "test.tsv:4" in caplog.text
    assert "missing query, such as 'gone'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("corpus.jsonl", [{"_id": x, "text": x} for x in "787"], r"jsonl:3 has a duplicate id: '7'.*jsonl:1"),
        ("queries.jsonl", [{"_id": "a", "text": x} for x in "xy"], "duplicate id: 'a'"),
        ("qrels/test.tsv", HEADER + "a\t7\t1\na\t7\t2\n", "grade one document differently"),
        ("qrels/test.tsv", HEADER + "a\t8\t1\n", "belong together"),
    ],
)
def test_ambiguous_folders_are_refused(beir, save, name, content, message):
    save(name, content)
    with pytest.raises(UserError, match=message):
        read_matches(judgements_file(beir, ["test"]), Columns())


def test_test_judgements_are_never_trained_on(beir):
    with pytest.raises(UserError, match=r"has no train\.tsv"):
        judgements_file(beir, ["train"])
    with pytest.raises(UserError, match="for scoring, not training"):
        judgements_file(f"{beir}/qrels/test.tsv", ["train"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("query,document,relevance\nq,a,Exact\nq,b,Partial\nq,c,Bad\n", "'relevance' may grade"),
        ("query,document,ok\nq,a,yes\nq,b,no\nq,c,partly\n", "'ok' may grade"),
        ("premise,hypothesis,label\na,b,0\nc,d,2\n", "may number NLI's classes"),
    ],
)
def test_what_may_be_a_grade_or_a_class_must_be_named(save, content, message):
    with pytest.raises(UserError, match=message):
        read_matches(save("a.csv", content), Columns())


def test_a_category_is_no_score(save):
    found = read_matches(save("a.csv", "question,answer,category\nq,a,7\nr,b,3\ns,c,7\n"), Columns())
    assert [x.positives for x in found] == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("a.tsv", "0\tthe first text\n7\tthe second text\n", ["0", "7"]),
        ("a.csv", "docno,text\nx,one\ny,\n", ["x", "y"]),
        ("a.txt", "one\n\n \ntwo\n", ["1", "4"]),
    ],
)
def test_a_corpus_keeps_its_ids_and_skips_blank_lines(save, name, content, ids):
    assert [x.id for x in corpus_of(save(name, content), Columns())] == ids


def test_judged_documents_need_ids(save, beir):
    save("corpus.jsonl", [{"key": "7", "text": "x"}])
    with pytest.raises(UserError, match="no id for the judgements"):
        list(corpus_of(str(beir), Columns()))


def test_questions_with_answers_need_a_choice(save):
    path = save("faq.csv", "question,answer\nwhy,because\n")
    with pytest.raises(UserError, match="Choose one to search"):
        list(corpus_of(path, Columns()))
    assert [x.text for x in corpus_of(path, Columns("answer"))] == ["because"]
