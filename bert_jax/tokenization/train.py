"""Trains a tokenizer of each kind, with the same result on every run and any number of cores."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors, trainers

from bert_jax.errors import UserError, unknown
from bert_jax.scripts import well_formed
from bert_jax.tokenization.files import BERT_SPECIALS, ROBERTA_SPECIALS, wordpiece_backend
from bert_jax.tokenization.tokenizer import Tokenizer

KINDS = ("wordpiece", "sentencepiece", "bpe")

_SMALLEST_VOCABULARY = {"wordpiece": 16, "sentencepiece": 16, "bpe": 256 + len(ROBERTA_SPECIALS)}
_LARGEST_VOCABULARY = 2_000_000
_LONGEST_WORD = 256  # characters of a word that are learned from: the trainers' cost grows with the square
_LONE_SPACE = re.compile(r" (?<=\S )(?=\S)")
_SENTENCEPIECE_THREADS = 4  # fixed, because the result depends on it


def check_settings(kind: str, vocab_size: int) -> None:
    """Refuses a kind or size that can't be trained, before any text is read."""
    if kind not in KINDS:
        raise unknown("tokenizer kind", kind, KINDS)
    if not _SMALLEST_VOCABULARY[kind] <= vocab_size <= _LARGEST_VOCABULARY:
        raise UserError(
            f"A {kind} vocabulary can't have {vocab_size:,} tokens. "
            f"Choose a size from {_SMALLEST_VOCABULARY[kind]} to {_LARGEST_VOCABULARY:,}."
        )


def train_tokenizer(texts: Iterable[str], kind: str, vocab_size: int, lowercase: bool) -> Tokenizer:
    """At most `vocab_size` tokens: fewer if the texts are short. The rarest characters become unknown.

    Every kind treats a text's first word like any other, and puts one separator between a pair's texts.
    """
    check_settings(kind, vocab_size)
    chunks: Counter[str] = Counter()
    for text in texts:
        # Byte-level BPE also learns line breaks and indentation.
        chunks.update(filter(None, _LONE_SPACE.split(text.strip())) if kind == "bpe" else text.split())
    train = {"wordpiece": _train_wordpiece, "sentencepiece": _train_sentencepiece, "bpe": _train_bpe}[kind]
    backend = train(chunks, vocab_size, lowercase)

    specials = BERT_SPECIALS if kind == "wordpiece" else ROBERTA_SPECIALS
    backend.add_special_tokens(
        [AddedToken(token, lstrip=role == "mask", special=True) for role, token in specials.items()]
    )
    cls, sep = specials["cls"], specials["sep"]
    backend.post_processor = processors.TemplateProcessing(
        single=f"{cls} $A {sep}",
        pair=f"{cls} $A {sep} $B:1 {sep}:1",
        special_tokens=[(token, backend.token_to_id(token)) for token in (cls, sep)],
    )
    return Tokenizer(backend, specials)


def _train_wordpiece(chunks: Counter[str], vocab_size: int, lowercase: bool) -> tokenizers.Tokenizer:
    words = _count_words(_new_wordpiece({}, lowercase), chunks)
    # A character can take two tokens, "c" and "##c".
    words = _without_rare_characters(words, (vocab_size - len(BERT_SPECIALS)) // 2)
    # The trainer would number the "##c" pieces in hash order, and it breaks ties by number.
    inner = sorted({f"##{character}" for word in words for character in word[1:]})
    trainer = trainers.WordPieceTrainer(
        vocab_size=vocab_size, special_tokens=[*BERT_SPECIALS.values(), *inner], show_progress=False
    )
    return _new_wordpiece(_fit(models.WordPiece(), trainer, words).get_vocab(), lowercase)


def _new_wordpiece(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    """BERT's, but it keeps accents and vowel signs, and cuts up a word that would be too long to read."""
    backend = wordpiece_backend(vocabulary)
    bert = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), bert])
    longest = tokenizers.Regex(f".{{{backend.model.max_input_chars_per_word}}}")
    cut = pre_tokenizers.Split(longest, "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([backend.pre_tokenizer, cut])
    return backend


def _train_bpe(chunks: Counter[str], vocab_size: int, lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), *[normalizers.Lowercase()] * lowercase])
    # ByteLevel's own prefix space would also come between "<mask>" and a full stop.
    prefix_space = pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False)
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([prefix_space, byte_level])
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=list(ROBERTA_SPECIALS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.model = _fit(models.BPE(), trainer, _count_words(backend, chunks)).model
    return backend


def _train_sentencepiece(chunks: Counter[str], vocab_size: int, lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.Unigram())
    steps = [normalizers.NFKC(), normalizers.Nmt(), *[normalizers.Lowercase()] * lowercase]
    backend.normalizer = normalizers.Sequence(steps)
    spare_spaces = pre_tokenizers.Split(tokenizers.Regex(" (?![^ ])"), "removed")
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [spare_spaces, pre_tokenizers.Metaspace(prepend_scheme="first")]
    )
    backend.decoder = decoders.Metaspace()
    words = _without_rare_characters(_count_words(backend, chunks), vocab_size - len(ROBERTA_SPECIALS) - 1)
    model = fit_sentencepiece(words, vocab_size)
    # Rounded scores come back from tokenizer.json unchanged.
    pieces = [(model.id_to_piece(i), round(model.get_score(i), 6)) for i in range(len(model))]
    backend.model = models.Unigram(pieces, unk_id=model.unk_id())
    return backend


def fit_sentencepiece(words: Counter[str], vocab_size: int) -> Any:
    """A unigram model of words that are already normalized and begin with "▁"."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word.removeprefix('▁')}\t{count}" for word, count in sorted(words.items())),
        input_format="tsv",
        model_writer=model,
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        bos_id=0,
        pad_id=1,
        eos_id=2,
        unk_id=3,
        control_symbols=[ROBERTA_SPECIALS["mask"]],
        num_threads=_SENTENCEPIECE_THREADS,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def _count_words(backend: tokenizers.Tokenizer, chunks: Counter[str]) -> Counter[str]:
    """Normalizes and splits each distinct chunk of text once, where the trainers would every occurrence."""
    by_count = defaultdict(list)
    for chunk, count in chunks.items():
        by_count[count].append(chunk)
    words: Counter[str] = Counter()
    for count, group in by_count.items():
        for first in range(0, len(group), 200):
            text = backend.normalizer.normalize_str(well_formed(" ".join(group[first : first + 200])))
            for word, _ in backend.pre_tokenizer.pre_tokenize_str(text):
                words[word[:_LONGEST_WORD]] += count
    if not words:
        raise UserError("There is no text to train a tokenizer on.")
    return words


def _without_rare_characters(words: Counter[str], room: int) -> Counter[str]:
    """Cuts out the characters that don't fit, and the rarest, which would crowd out the longer pieces."""
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for character in word:
            characters[character] += count
    ranked = sorted(characters, key=lambda character: (-characters[character], character))
    rare = characters.total() / 100_000
    crowding = [character for character in ranked[room // 8 :] if characters[character] < rare]
    dropped = dict.fromkeys(map(ord, ranked[room:] + crowding), " ")
    kept: Counter[str] = Counter()
    for word, count in words.items():
        for part in word.translate(dropped).split():
            kept[part] += count
    return kept


def _fit(model: models.Model, trainer: trainers.Trainer, words: Counter[str]) -> tokenizers.Tokenizer:
    def repeated() -> Iterator[str]:  # these trainers take no counts
        for word, count in words.items():
            for done in range(0, count, 1000):
                yield f"{word} " * min(1000, count - done)

    learner = tokenizers.Tokenizer(model)
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    learner.train_from_iterator(repeated(), trainer)
    return learner
