"""How a tagger reads a text: the words that get a tag each, and what the tokenizer is given.

Labels play no part in it, so a labelled text is read as `predict` reads it. The setting "reading" follows
the data that the model was trained on:

- "text": the text as it is. Published models read so.
- "characters": the same, but an entity may begin or end at any token, also inside a word.
- "words": a space before each word, as in a file of words, except within scripts that have no spaces.
- "spaced": a space before every word, and no word is cut.
"""

import itertools
from typing import Literal, NamedTuple

from bert_jax.data.labelled import TaggedRecord, TextRecord, split_words
from bert_jax.data.labelled.words import cut_word
from bert_jax.scripts import is_unspaced
from bert_jax.tasks.base import Records
from bert_jax.tokenization import Tokenizer

Reading = Literal["text", "characters", "words", "spaced"]
Span = tuple[int, int]

_MOST_INSIDE_WORDS = 0.01  # of the entities; fewer are slips in the offsets


class Read(NamedTuple):
    text: str  # for the tokenizer
    words: list[Span]  # in the record's own text
    starts: list[int]  # of each word in `text`


def reading_for(records: Records, entities: bool) -> Reading:
    """For a model that is trained on these records."""
    raw = [record for record in records if record.raw]
    if not raw:
        return "words" if entities else "spaced"
    inside = sum(len(set(record.spans) - set(split_words(record.text))) for record in raw)
    count = sum(tag.startswith("B") for record in raw for tag in record.tags)
    return "characters" if inside > _MOST_INSIDE_WORDS * count else "text"


def read(record: TaggedRecord | TextRecord, reading: Reading, entities: bool, tokenizer: Tokenizer) -> Read:
    text = record.text
    if isinstance(record, TaggedRecord) and not record.raw:
        words = list(record.spans)
        reading = "words" if entities and reading != "spaced" else "spaced"
    else:
        words = list(split_words(text))
    if reading != "spaced":
        words = [part for word in words for part in cut_word(text, *word, reading == "characters")]
    if reading in ("text", "characters"):
        return Read(text, words, [start for start, _ in words])

    # WordPiece gives up on a long stretch without spaces, and a space costs it no token.
    joins = reading == "words" and tokenizer.kind != "wordpiece" and not text.isascii()
    unspaced = [joins and start < end and is_unspaced(text[start]) for start, end in words]
    gaps = ["" if any(neighbours) else " " for neighbours in itertools.pairwise([False, *unspaced])]
    parts = [gap + text[start:end] for gap, (start, end) in zip(gaps, words, strict=True)]
    ends = itertools.accumulate(map(len, parts))
    return Read(
        "".join(parts), words, [at - end + start for at, (start, end) in zip(ends, words, strict=True)]
    )
