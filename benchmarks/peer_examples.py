"""The Trainer's examples."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.files import comma_separated, read_json, read_text, tab_separated
from bert_jax.config.sections import MaskingConfig, PretrainConfig
from bert_jax.data.corpus import Corpus
from bert_jax.data.masking import Masker
from bert_jax.data.pretraining import PretrainingData
from bert_jax.data.scored import heldout_sample

Example = dict[str, Any]

IGNORED = -100  # a label without a loss
_SPARE_STEPS = 2  # so that no timed step includes the end of an epoch


def pretraining(corpus: str, config: PretrainConfig) -> list[Example]:
    """Our run's own examples, unmasked: enough for its steps."""
    data, rows = PretrainingData(Corpus.open(corpus), config), []
    wanted = (data.steps + _SPARE_STEPS) * config.train.batch_size
    for step in itertools.count():
        examples = data.examples(step, config.seed)
        unmasked = np.where(examples.targets >= 0, examples.targets, examples.tokens)
        for index, (start, end) in enumerate(itertools.pairwise(examples.bounds)):
            row = {"input_ids": unmasked[start:end].tolist()}
            if config.model.segment_vocab_size:
                row["token_type_ids"] = examples.segments[start:end].tolist()
            rows.append(row | ({"next_sentence_label": int(examples.labels[index])} if config.nsp else {}))
        if len(rows) >= wanted:
            return rows[:wanted]


def _labelled(encoded: Any, **labels: Any) -> list[Example]:
    columns = dict(encoded) | labels
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def mrpc(path: str, tokenizer: Any, length: int) -> tuple[list[Example], int]:
    """Like each reader, it also gives the number of the head's outputs."""
    table = tab_separated(Path(path, "train.tsv") if Path(path).is_dir() else path)
    labels, _, _, first, second = map(list, zip(*table[1:], strict=True))
    encoded = tokenizer(first, second, truncation=True, max_length=length)
    return _labelled(encoded, label=list(map(int, labels))), 2


def banking77(path: str, tokenizer: Any, length: int) -> tuple[list[Example], int]:
    rows = comma_separated(path)
    names = sorted({row["category"] for row in rows})
    encoded = tokenizer([row["text"] for row in rows], truncation=True, max_length=length)
    return _labelled(encoded, label=[names.index(row["category"]) for row in rows]), len(names)


def conll(path: str, tokenizer: Any, length: int) -> tuple[list[Example], int]:
    """A word's tag, in IOB2, goes to its first piece."""
    blocks = (block.strip() for block in read_text(path).split("\n\n") if "-DOCSTART-" not in block)
    sentences = [[line.split() for line in block.split("\n")] for block in blocks if block]
    tags = [
        [
            f"B{tag[1:]}" if tag != "O" and before[1:] != tag[1:] else tag
            for before, tag in itertools.pairwise(["O", *(columns[-1] for columns in sentence)])
        ]
        for sentence in sentences
    ]
    names = sorted({tag for each in tags for tag in each})
    words = [[columns[0] for columns in sentence] for sentence in sentences]
    encoded = tokenizer(words, is_split_into_words=True, truncation=True, max_length=length)
    labels = [
        [
            IGNORED if word in (None, before) else names.index(each[word])
            for before, word in itertools.pairwise([None, *encoded.word_ids(index)])
        ]
        for index, each in enumerate(tags)
    ]
    return _labelled(encoded, labels=labels), len(names)


def squad(path: str, tokenizer: Any, length: int) -> tuple[list[Example], int]:
    """A window without the answer points at its first token."""
    passages = (passage for article in read_json(path)["data"] for passage in article["paragraphs"])
    asked = [(each, passage["context"]) for passage in passages for each in passage["qas"]]
    encoded = tokenizer(
        [each["question"].strip() for each, _ in asked],
        [context for _, context in asked],
        truncation="only_second",
        max_length=length,
        stride=length // 3,
        return_overflowing_tokens=True,
    )
    spans = []
    for window, index in enumerate(encoded.pop("overflow_to_sample_mapping")):
        answer = asked[index][0]["answers"][0]
        ends = answer["answer_start"], answer["answer_start"] + len(answer["text"].rstrip()) - 1
        span = [encoded.char_to_token(window, character, sequence_index=1) for character in ends]
        spans.append((0, 0) if None in span else span)
    starts, ends = zip(*spans, strict=True)
    return _labelled(encoded, start_positions=starts, end_positions=ends), 2


READERS = {"classify": banking77, "glue/mrpc": mrpc, "tag": conll, "qa": squad}


def grouped(rows: list[Example], batch_size: int) -> list[Example]:
    """The batches of the Trainer's `group_by_length`, shuffled: its first few would all be the longest."""
    import torch
    from transformers.trainer_pt_utils import get_length_grouped_indices

    lengths, generator = [len(row["input_ids"]) for row in rows], torch.Generator().manual_seed(0)
    order = get_length_grouped_indices(lengths, batch_size, generator=generator)
    batches = np.reshape(order[: len(order) - len(order) % batch_size], (-1, batch_size))
    return [rows[index] for index in np.random.default_rng(0).permutation(batches).ravel()]


def heldout(corpus: Corpus, config: PretrainConfig) -> list[Example]:
    """The masked examples that our runs are scored on."""
    sizes = config.data.max_length, config.heldout.max_tokens
    sample = heldout_sample([corpus.heldout], corpus.tokenizer.template, *sizes, "doc-sentences")
    examples = Masker(MaskingConfig(), corpus.tokenizer, fewest=1)(*sample)
    labels = np.where(examples.targets >= 0, examples.targets, IGNORED)
    return [
        {"input_ids": examples.tokens[start:end].tolist(), "labels": labels[start:end].tolist()}
        for start, end in itertools.pairwise(examples.bounds)
    ]
