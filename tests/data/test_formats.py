import numpy as np
import pytest

from bert_jax.data import formats
from bert_jax.data.examples import fit_pair, ranges
from bert_jax.data.formats import Format
from bert_jax.tokenization import Template
from tests.corpora import part_of, random_documents

CLS, SEP = 1, 2
BERT = Template((CLS,), (SEP,), (SEP,), 1)
ROBERTA = Template((CLS,), (SEP, SEP), (SEP,), 0)
FORMATS = ["segment-pair", "sentence-pair", "full-sentences", "doc-sentences"]


def build(documents, name, length=64, template=BERT):
    layout = Format(part_of(documents), name, length, template)
    index = np.concatenate(list(layout.index()))
    return layout, index, layout.examples(index)


def test_two_short_documents_are_one_example_only_in_full_sentences():
    documents = [[1, 2, 1], [1, 1, 1]]
    assert build(documents, "full-sentences")[2].tokens.tolist() == [
        CLS,
        100,
        101,
        102,
        103,
        SEP,
        104,
        105,
        106,
        SEP,
    ]
    separate = build(documents, "doc-sentences")[2]
    assert separate.tokens.tolist() == [CLS, 100, 101, 102, 103, SEP, CLS, 104, 105, 106, SEP]
    assert len(separate) == 2


def test_whole_sentences_fill_an_example_and_a_long_one_is_continued():
    _, index, _ = build([[3, 3, 3, 20, 1]], "doc-sentences", length=10)
    assert index[:, :2].tolist() == [[0, 6], [6, 3], [9, 8], [17, 8], [25, 5]]


@pytest.mark.parametrize("name", FORMATS)
def test_the_index_is_the_same_in_any_number_of_blocks(name, monkeypatch):
    monkeypatch.setattr(formats, "_CHAIN_EXAMPLES", 4)
    documents = [*random_documents(0), [900], *random_documents(1)]
    whole = build(documents, name)[1]
    monkeypatch.setattr(formats, "_MARKS_AT_ONCE", 2)
    assert np.array_equal(build(documents, name)[1], whole)


@pytest.mark.parametrize("template", [BERT, ROBERTA])
@pytest.mark.parametrize("length", [8, 33, 128])
@pytest.mark.parametrize("name", FORMATS)
def test_examples_fit_and_no_text_is_lost(name, length, template):
    documents = random_documents(length) + [[1]] * 20 + [[9] * 700]
    layout, index, examples = build(documents, name, length, template)
    assert examples.lengths.max() <= length
    assert examples.lengths.tolist() == layout.lengths(index).tolist()
    true = index[index[:, 4] == 0]
    in_order = np.sort(np.concatenate([ranges(index[:, 0], index[:, 1]), ranges(true[:, 2], true[:, 3])]))
    if name == "sentence-pair" and length < 128:  # only it truncates
        assert len(np.unique(in_order)) == len(in_order)
    else:
        assert np.array_equal(in_order, np.arange(len(layout.tokens)))


@pytest.mark.parametrize("name", FORMATS[:2])
def test_a_second_segment_continues_the_first_or_is_from_another_document(name):
    layout, index, examples = build(random_documents(0, count=300), name)
    start, length, other, other_length, is_random = index.T
    first, first_end, second, second_end = (
        np.searchsorted(layout.documents, x, "right")
        for x in (start, start + length - 1, other, other + other_length - 1)
    )
    assert length.min() > 0 and other_length.min() > 0
    assert np.array_equal(first, first_end) and np.array_equal(second, second_end)
    assert np.array_equal(first != second, is_random)
    assert np.array_equal((start + length == other) & (first == second), is_random == 0)
    assert 0.48 < is_random.mean() < 0.57
    assert np.array_equal(examples.labels, is_random)
    lengths = examples.lengths
    assert lengths[is_random == 1].mean() == pytest.approx(lengths[is_random == 0].mean(), rel=0.04)


def test_a_pair_is_laid_out_as_bert_does():
    _, index, examples = build([[2, 1], [2, 1]], "sentence-pair")
    start, _, other, other_length, _ = index[0]
    second = list(range(100 + other, 100 + other + other_length))
    first = examples.take(np.array([0]))
    assert start == 0 and first.tokens.tolist() == [CLS, 100, 101, SEP, *second, SEP]
    assert first.segments.tolist() == [0, 0, 0, 0] + [1] * (other_length + 1)


def test_the_longer_side_of_a_pair_is_cut_first():
    kept = fit_pair(np.array([2, 20, 3, 20, 9]), np.array([3, 3, 20, 12, 12]), 9)
    assert np.transpose(kept).tolist() == [[2, 3], [6, 3], [3, 6], [5, 4], [4, 5]]


def test_where_a_second_segment_starts_does_not_give_the_label_away():
    layout, index, _ = build(random_documents(0, count=300, longest=100), "segment-pair")
    mid_sentence, is_random = ~np.isin(index[:, 2], layout.sentences), index[:, 4] == 1
    assert mid_sentence[~is_random].mean() > 0.1
    assert mid_sentence[is_random].mean() == pytest.approx(mid_sentence[~is_random].mean(), abs=0.03)
