"""The tokenizer: text to ids and character spans, and back."""

import copy
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from tokenizers import AddedToken, models, normalizers, pre_tokenizers

from bert_jax import storage
from bert_jax.chunks import batched
from bert_jax.errors import UserError
from bert_jax.scripts import is_unspaced, well_formed
from bert_jax.tokenization import files

_KINDS = {models.WordPiece: "wordpiece", models.Unigram: "sentencepiece", models.BPE: "bpe"}
# The library takes up to 400 bytes a token while it works.
_TEXTS_PER_CALL, _CHARACTERS_PER_CALL = 2048, 500_000
_LONG_TEXT = 50_000  # characters
_REACH = 500  # characters: what lies further from a token does not change it


@dataclasses.dataclass(frozen=True)
class Template:
    """A text is prefix+A+suffix and a pair is prefix+A+middle+B+suffix, B+suffix in `second_segment`."""

    prefix: tuple[int, ...]
    middle: tuple[int, ...]
    suffix: tuple[int, ...]
    second_segment: int


class Encoded(NamedTuple):
    """Several texts' tokens end to end, without the template's. Text i is `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray  # int32 [tokens]
    bounds: np.ndarray  # int64 [texts + 1]
    spans: np.ndarray | None = None  # int32 [tokens, 2]: each token's characters in its own text


class Tokenizer:
    """Wraps one `tokenizers.Tokenizer`. Nothing changes after construction, so threads can share it."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        specials: Mapping[str, str] | None = None,
        split_special: bool = False,
    ) -> None:
        """`specials` gives the token for pad, unk, cls, sep and mask; by default BERT's or RoBERTa's.

        `split_special` is `split_special_tokens` in transformers: the model saw a literal "[SEP]" as text.
        """
        if type(backend.model) not in _KINDS:
            raise UserError(f"{type(backend.model).__name__} tokenizers are not supported.")
        self._specials = dict(specials or files.find_specials(backend, {}))
        needed = ["pad", "cls", "sep", "mask", *["unk"] * isinstance(backend.model, models.WordPiece)]
        if missing := [role for role in needed if role not in self._specials]:
            raise UserError(f"The tokenizer has no {missing[0]}_token. Name one in tokenizer_config.json.")
        marked = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
        backend.add_special_tokens([token for token in self._specials.values() if token not in marked])
        backend.no_padding()
        backend.no_truncation()
        added = dict(sorted(backend.get_added_tokens_decoder().items()))
        ids = files.special_ids(backend, self._specials)

        self.backend = backend
        self.kind = _KINDS[type(backend.model)]
        self.pad_id: int = ids["pad"]
        self.unk_id: int | None = ids.get("unk")
        self.cls_id: int = ids["cls"]
        self.sep_id: int = ids["sep"]
        self.mask_id: int = ids["mask"]
        self.special_ids = np.array([index for index, token in added.items() if token.special], np.int32)
        self.template = _find_template(backend)
        self.split_special = split_special
        special = [token.content for token in added.values() if token.special]
        as_text = special if split_special else list(self._specials.values())
        parsing, literal = self._view(added.values(), []), self._view(added.values(), as_text)
        self._views = {True: parsing, False: literal, None: literal if split_special else parsing}

    @classmethod
    def load(cls, folder: str | Path) -> "Tokenizer":
        """Opens a folder written by `save` or by transformers."""
        return cls(*files.read_folder(Path(folder)))

    def save(self, folder: str | Path, *, segment_ids: bool = True, max_length: int | None = None) -> None:
        """Writes the two files from which `load` and `transformers.AutoTokenizer` give the same ids."""
        config: dict[str, Any] = {
            # A model's own class would rebuild the tokenizer with that model's normalizer and template.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *["token_type_ids"] * segment_ids, "attention_mask"],
            "split_special_tokens": self.split_special,
            **{f"{role}_token": token for role, token in sorted(self._specials.items())},
        }
        if isinstance(self.backend.pre_tokenizer, pre_tokenizers.ByteLevel):
            config["add_prefix_space"] = self.backend.pre_tokenizer.add_prefix_space
        if max_length is not None:
            config["model_max_length"] = max_length
        with storage.atomic(Path(folder) / "tokenizer.json") as draft:
            draft.write_text(self.backend.to_str(), encoding="utf-8")
        storage.write_json(Path(folder) / "tokenizer_config.json", config)

    def for_export(self, fills_masks: bool) -> "Tokenizer":
        """One whose saved files make transformers read special tokens as the model does here.

        A masked-LM model is the exception: it must see its mask, so it never splits them.
        """
        if not self.split_special:
            return self
        backend = copy.deepcopy(self.backend)
        backend.pre_tokenizer = self._views[False].pre_tokenizer
        return Tokenizer(backend, self._specials, split_special=not fills_masks)

    def without_prefix_space(self) -> "Tokenizer":
        """Byte-level BPE for the inside of a text, where no space is put before the first word."""
        backend = copy.deepcopy(self.backend)
        steps = [
            step for step in steps_of(backend.pre_tokenizer) if type(step) is not pre_tokenizers.Metaspace
        ]
        for step in steps:
            if isinstance(step, pre_tokenizers.ByteLevel):
                step.add_prefix_space = False
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
        return Tokenizer(backend, self._specials, self.split_special)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of a view would forget its switch.
        return type(self), (self.backend, self._specials, self.split_special)

    @property
    def is_byte_level(self) -> bool:
        """If so, line breaks and indentation are tokens too."""
        return any(type(step) is pre_tokenizers.ByteLevel for step in steps_of(self.backend.pre_tokenizer))

    @functools.cached_property
    def vocab_size(self) -> int:
        """One more than the largest id. A vocab.txt that repeats a line leaves gaps below it."""
        return max(self.backend.get_vocab().values()) + 1

    @functools.cached_property
    def digest(self) -> str:
        # The library's JSON parser can move a Unigram score by its last bit.
        content = json.loads(self.backend.to_str(), parse_float=lambda text: round(float(text), 5))
        return storage.digest([content, self._specials])

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """bool [vocab]: whether the piece begins a word. Without WordPiece, words are what spaces part.

        In a script without spaces, each piece that opens with a letter counts as a word.
        """
        starts = np.ones(self.vocab_size, bool)
        vocabulary = self.backend.get_vocab(with_added_tokens=False)
        if self.kind == "wordpiece":
            prefix = self.backend.model.continuing_subword_prefix
            inner = [index for piece, index in vocabulary.items() if piece.startswith(prefix)]
        else:
            spaces = ("Ġ", "Ċ", "ĉ") if "Ġ" in vocabulary and "▁" not in vocabulary else ("▁",)
            inner = [index for piece, index in vocabulary.items() if not piece.startswith(spaces)]
        openings = (text.lstrip("#")[:1] for text in self.backend.decode_batch([[index] for index in inner]))
        starts[inner] = [letter.isalpha() and is_unspaced(letter) for letter in openings]
        starts[list(self.backend.get_added_tokens_decoder())] = True
        if self.kind == "sentencepiece" and self.unk_id is not None:
            starts[self.unk_id] = False  # it stands for characters, after the word's own "▁"
        return starts

    def encode(
        self,
        texts: Sequence[str],
        *,
        spans: bool = False,
        parse_special: bool | None = None,
        needed: int | None = None,
    ) -> Encoded:
        """Tokenizes each text, by default as transformers does.

        With `parse_special=False`, as for a corpus, a literal "[MASK]" or "[SEP]" stays text.
        With `needed`, a very long text gives only its first tokens, but more than that many. Not for spans.
        """
        if isinstance(texts, str):
            raise TypeError("encode takes a list of texts, not one text.")
        view = self._views[parse_special]
        encode_batch = view.encode_batch if spans else view.encode_batch_fast
        ids, lengths, offsets = [np.empty(0, np.int32)], [0], [np.empty((0, 2), np.int32)]
        openings = (well_formed(self.opening(text, needed)) for text in texts)
        for batch in batched(openings, _CHARACTERS_PER_CALL, _TEXTS_PER_CALL):
            encodings = encode_batch(batch, add_special_tokens=False)
            ids.append(np.fromiter(itertools.chain.from_iterable(each.ids for each in encodings), np.int32))
            lengths.extend(map(len, encodings))
            if spans:
                offsets.append(_trimmed_spans(batch, encodings))
        bounds = np.cumsum(lengths, dtype=np.int64)
        return Encoded(np.concatenate(ids), bounds, np.concatenate(offsets) if spans else None)

    def word_numbers(self, texts: Sequence[str]) -> np.ndarray:
        """int32 [tokens]: the number of each one's word in its text, as for `parse_special=False`."""
        parts = batched(map(well_formed, texts), _CHARACTERS_PER_CALL, _TEXTS_PER_CALL)
        batches = (self._views[False].encode_batch(part, add_special_tokens=False) for part in parts)
        return np.fromiter((word for batch in batches for each in batch for word in each.word_ids), np.int32)

    def opening(self, text: str, needed: int | None) -> str:
        """A short text that begins with the same tokens, more than `needed` of them, or has just the same.

        Past `_LONG_TEXT` characters there are two exceptions: SentencePiece may divide a word of that length
        differently, and in a pair of two long texts the odd token of the budget may go to the other side.
        """
        if needed is None or len(text) <= _LONG_TEXT:
            return text
        head, read = "", 0
        while read < len(text):
            more = text[read : read + max(_LONG_TEXT, len(head))]
            head, read = head + well_formed(more), read + len(more)
            offsets = self._views[None].encode(head, add_special_tokens=False).offsets
            if len(offsets) > needed and offsets[needed][1] < len(head) - _REACH:
                break
            # Of a stretch without tokens, or of one unknown token, only the two ends matter.
            edges = sorted({0, len(head), *itertools.chain.from_iterable(offsets)})
            stretches = (head[start:end] for start, end in itertools.pairwise(edges))
            head = "".join(x if len(x) <= 2 * _REACH else x[:_REACH] + x[-_REACH:] for x in stretches)
        return head

    def decode(self, ids: Iterable[int]) -> str:
        """The ids as text, special tokens included."""
        return self.backend.decode([int(index) for index in ids], skip_special_tokens=False)

    def token(self, index: int) -> str:
        """The raw piece, such as "##able" or "Ġthe"; empty for an id that the vocabulary lacks."""
        return self.backend.id_to_token(int(index)) or ""

    def _view(self, added: Iterable[AddedToken], as_text: list[str]) -> tokenizers.Tokenizer:
        """Shares the backend's model. It has no post-processor: RoBERTa's can cut a span's first letter."""
        view = tokenizers.Tokenizer(self.backend.model)
        view.normalizer = self.backend.normalizer
        view.pre_tokenizer = self.backend.pre_tokenizer
        view.add_tokens([_marked(token, special=token.content in as_text) for token in added])
        view.encode_special_tokens = True  # that is, as text
        if self.kind == "sentencepiece" and as_text:
            # "</s>" is also a piece of the Unigram model itself, unless it is cut after the "<".
            pattern = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in as_text)
            cut = pre_tokenizers.Split(tokenizers.Regex(pattern), "merged_with_previous")
            view.pre_tokenizer = (
                pre_tokenizers.Sequence([view.pre_tokenizer, cut]) if view.pre_tokenizer else cut
            )
        return view


def _marked(token: AddedToken, special: bool) -> AddedToken:
    flags = {flag: getattr(token, flag) for flag in ("single_word", "lstrip", "rstrip", "normalized")}
    return AddedToken(token.content, special=special, **flags)


def steps_of(stage: Any) -> list[Any]:
    """The steps of a normalizer or a pre-tokenizer, which may be a sequence, a single one or None."""
    if isinstance(stage, normalizers.Sequence | pre_tokenizers.Sequence):
        return list(stage)  # type: ignore[call-overload]
    return [] if stage is None else [stage]


def _find_template(backend: tokenizers.Tokenizer) -> Template:
    pair = backend.encode("a", "b")
    first, second = ([i for i, text in enumerate(pair.sequence_ids) if text == which] for which in (0, 1))
    ids = tuple(pair.ids)
    return Template(
        ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :], pair.type_ids[second[0]]
    )


def _trimmed_spans(texts: list[str], encodings: list[tokenizers.Encoding]) -> np.ndarray:
    """int32 [tokens, 2], each start moved past whitespace. A token of whitespace gets an empty span."""
    flatten = itertools.chain.from_iterable
    spans = np.fromiter(flatten(flatten(each.offsets for each in encodings)), np.int32).reshape(-1, 2)
    characters = np.frombuffer(("".join(texts) + ".").encode("utf-32-le"), "<U1")
    visible = np.flatnonzero(~np.strings.isspace(characters))
    text_starts = np.cumsum([0, *map(len, texts[:-1])]).repeat([len(each) for each in encodings])
    next_visible = visible[np.searchsorted(visible, text_starts + spans[:, 0])] - text_starts
    spans[:, 0] = np.minimum(next_visible, spans[:, 1])
    return spans
