"""Offsets past 2^32 tokens, in sparse files."""

import json
import os

import numpy as np
import pytest

from bert_jax.config.overrides import override
from bert_jax.config.sections import MaskingConfig, PretrainConfig
from bert_jax.data import corpus_writer
from bert_jax.data.corpus import CorpusPart
from bert_jax.data.example_index import ExampleIndex, sampled
from bert_jax.data.examples import NO_TARGET
from bert_jax.data.formats import Format
from bert_jax.data.masking import Masker
from bert_jax.data.mixture import Member, Mixture
from bert_jax.data.phase import Phase
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.spool import Spool
from tests.corpora import random_corpus


@pytest.mark.parametrize("name", ["segment-pair", "sentence-pair", "full-sentences", "doc-sentences"])
def test_text_across_the_boundary_is_read_in_every_format(tmp_path, name):
    corpus = random_corpus()
    small, shift = corpus.train, 2**32 - corpus.train.num_tokens // 2
    tokens = np.memmap(tmp_path / "tokens", "<u2", "w+", shape=shift + small.num_tokens)
    tokens[shift:] = small.tokens  # all else is id 0, which the text lacks
    far = CorpusPart(tokens, small.sentence_starts + shift, small.document_starts + shift)
    settings = {"data.format": name, "nsp": False, "data.max_length": 64, "data.max_tokens": 6000}
    mixture = Mixture("far", [corpus], [Member("far", "far", far)])
    data = PretrainingData(mixture, override(PretrainConfig(), settings))
    rows = data.long.indexes[0].rows
    assert shift <= rows[:, 0].min() < 2**32 < rows[:, 0].max()
    for examples in (
        data.examples(0, 0),
        data.examples(10**12, 0),
        Masker(MaskingConfig(), mixture.tokenizer)(*data.seen_sample(64)),
    ):
        text = np.where(examples.targets == NO_TARGET, examples.tokens, examples.targets)
        opening = text[examples.bounds[:-1] + 1]
        assert text.all() and len(set(opening)) > 20
    layout = data.long.indexes[0].layout
    last = layout.examples(rows[-9:])
    assert np.array_equal(last.tokens[last.bounds[:-1] + 1], small.tokens[rows[-9:, 0] - shift])


def test_steps_are_found_among_more_than_four_billion_examples():
    corpus, size = random_corpus(), 2**33 + 1
    layout = Format(corpus.train, "doc-sentences", 64, corpus.tokenizer.template)
    index = ExampleIndex(layout, np.broadcast_to([0, 1, 0, 0, 0], (size, 5)), 3 * size, ())
    phase = Phase("", [index, index], [3, 1], 3 * 1000)
    last_of_the_epoch = np.int64(size // 750)  # a NumPy integer, whose products would overflow
    picks = phase.picks(last_of_the_epoch, 0)
    assert len(picks.indices) == 1000 and (picks.members == 0).sum() == pytest.approx(750, abs=1)
    assert set(picks.epochs[picks.members == 0]) == {0, 1} and set(picks.epochs[picks.members == 1]) == {0}
    for indices in picks.indices, sampled(size, 1000 / size):
        assert len(set(indices)) == 1000 and indices.max() < size
        assert (indices >= 2**32).mean() == pytest.approx(0.5, abs=0.06)


def test_the_writer_carries_on_across_the_boundary(tmp_path):
    tokenizer, before = random_corpus().tokenizer, 2**32 - 1
    (tmp_path / "spool").write_text("a a\n a\na\n")
    (tmp_path / "train.tokens.bin").touch()
    os.truncate(tmp_path / "train.tokens.bin", 2 * before)
    state = {"text": 0, "tokens": before, "sentence": -1, "document": -1, "sources": 0}
    (tmp_path / "train.json").write_text(json.dumps([[2 * before, 0, 0, 0], state]))
    spool, encoder = Spool(tmp_path / "spool", np.array([9])), corpus_writer.SentenceEncoder(tokenizer)
    sizes = corpus_writer._write_part(tmp_path, "train", spool, [(0, 9)], encoder, "<u2")
    assert sizes == {"tokens": before + 4, "sentences": 3, "documents": 2}
    assert (np.fromfile(tmp_path / "train.sentences.bin", "<i8") - before).tolist() == [0, 2, 3, 4]
