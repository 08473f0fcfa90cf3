"""Reads a Hugging Face tokenizer folder into one `tokenizers.Tokenizer`."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from bert_jax import storage
from bert_jax.errors import UserError

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
)

# In the order of their ids in the tokenizers trained here.
BERT_SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
ROBERTA_SPECIALS = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}

_BERT_CLASSES = ("Bert", "DistilBert", "Electra")
# transformers runs these in Python, and ignores any tokenizer.json beside them.
_PYTHON_CLASSES = ("BertJapanese", "Bertweet", "Phobert", "Bartpho", "Flaubert", "XLM", "Esm", "RoCBert")
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_folder(folder: Path) -> tuple[tokenizers.Tokenizer, dict[str, str], bool]:
    """The folder's tokenizer, its special tokens by role, and whether it splits them like any text."""
    config = _read_optional(folder / "tokenizer_config.json")
    split_special = bool(config.get("split_special_tokens", _is_first_format(config)))
    if "added_tokens_decoder" not in config:  # the older layout
        config |= _read_optional(folder / "special_tokens_map.json")
    name = config.get("tokenizer_class") or _read_optional(folder / "config.json").get("tokenizer_class")
    family = str(name or "").removesuffix("Fast").removesuffix("Tokenizer")
    try:
        backend = _read_vocabulary(folder, family)
    except UserError:
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        raise UserError(f"The tokenizer in {folder} is damaged ({error}). Fetch or save it again.") from None
    specials = find_specials(backend, config)
    _add_tokens(backend, config, _read_optional(folder / "added_tokens.json"), specials)
    _apply_options(backend, config, family)
    if backend.post_processor is None and specials.keys() >= {"cls", "sep"}:
        like_bert = isinstance(backend.model, models.WordPiece)
        process = processors.BertProcessing if like_bert else processors.RobertaProcessing
        ids = special_ids(backend, specials)
        sep, cls = ((specials[role], ids[role]) for role in ("sep", "cls"))
        backend.post_processor = process(sep, cls)
    return backend, specials, split_special


def _is_first_format(config: dict[str, Any]) -> bool:
    """Whether we wrote it before `split_special_tokens` was stored. Those models saw "[SEP]" as text."""
    always = {"tokenizer_class", "model_input_names"}
    sometimes = {"add_prefix_space", "model_max_length", *(f"{role}_token" for role in BERT_SPECIALS)}
    return config.keys() - sometimes == always and config["tokenizer_class"] == "PreTrainedTokenizerFast"


def find_specials(backend: tokenizers.Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    """Each role's token: the one that the config names, or else the usual one in the vocabulary."""
    usual = [BERT_SPECIALS, ROBERTA_SPECIALS]
    if not isinstance(backend.model, models.WordPiece):
        usual.reverse()
    specials = {}
    for role in BERT_SPECIALS:
        present = [tokens[role] for tokens in usual if backend.token_to_id(tokens[role]) is not None]
        if token := config.get(f"{role}_token") or next(iter(present), None):
            specials[role] = _content(token)
    return specials


def special_ids(backend: tokenizers.Tokenizer, specials: dict[str, str]) -> dict[str, int]:
    added = {token.content: index for index, token in backend.get_added_tokens_decoder().items()}
    return {role: added[token] for role, token in specials.items()}


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _read_optional(path: Path) -> dict[str, Any]:
    content = storage.read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object. Restore or recreate the file.")
    return content


def _read_vocabulary(folder: Path, family: str) -> tokenizers.Tokenizer:
    if family in _PYTHON_CLASSES:
        raise UserError(f"{folder} needs {family}Tokenizer, which is not supported. Choose another model.")
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if family not in ("", "Roberta", "XLMRoberta", *_BERT_CLASSES):
        raise UserError(f"{folder} needs {family}Tokenizer, which is not supported without a tokenizer.json.")
    if (folder / "vocab.txt").is_file():
        return wordpiece_backend(models.WordPiece.read_file(str(folder / "vocab.txt")))
    if (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        model = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
        backend = tokenizers.Tokenizer(model)
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        return backend
    if (folder / "sentencepiece.bpe.model").is_file():
        return _read_sentencepiece(folder / "sentencepiece.bpe.model")
    raise UserError(
        f"{folder} holds no tokenizer. It needs tokenizer.json, vocab.txt, vocab.json with merges.txt, "
        "or sentencepiece.bpe.model."
    )


def wordpiece_backend(vocabulary: dict[str, int]) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=BERT_SPECIALS["unk"]))
    backend.normalizer = normalizers.BertNormalizer(lowercase=True)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _read_sentencepiece(path: Path) -> tokenizers.Tokenizer:
    """XLM-R's numbering: four special tokens in place of the model's first three, and <mask> last."""
    from sentencepiece import sentencepiece_model_pb2

    proto = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    pieces = [(piece.piece, piece.score) for piece in proto.pieces]
    if [piece for piece, _ in pieces[:3]] != ["<unk>", "<s>", "</s>"]:
        raise UserError(f"{path} is not laid out like XLM-RoBERTa's. Add the model's tokenizer.json.")
    *first, mask = ((token, 0.0) for token in ROBERTA_SPECIALS.values())
    backend = tokenizers.Tokenizer(models.Unigram([*first, *pieces[3:], mask], unk_id=3))
    if proto.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    backend.pre_tokenizer = _xlm_roberta_words()
    backend.decoder = decoders.Metaspace()
    return backend


def _xlm_roberta_words() -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])


def _add_tokens(
    backend: tokenizers.Tokenizer, config: dict[str, Any], added: dict[str, int], specials: dict[str, str]
) -> None:
    """Adds the tokens that only the side files list, in the order of their ids."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    names = [*specials.values(), *map(_content, extra.values() if isinstance(extra, dict) else extra)]
    ends = [_content(token) for role in ("bos", "eos") if (token := config.get(f"{role}_token"))]
    names += [name for name in ends if backend.token_to_id(name) is not None]
    listed: dict[int, dict[str, Any]]
    listed = {index: {"content": token, "special": token in names} for token, index in added.items()}
    listed |= {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    # The space before <mask> belongs to the hidden word's first piece.
    unlisted: list[dict[str, Any]]
    unlisted = [{"content": name, "special": True, "lstrip": name == "<mask>"} for name in names]
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    for token in [*(listed[index] for index in sorted(listed)), *unlisted]:
        if token["content"] not in known:
            known.add(token["content"])
            flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            backend.add_tokens([AddedToken(token["content"], **flags)])


def _apply_options(backend: tokenizers.Tokenizer, config: dict[str, Any], family: str) -> None:
    """For these classes, transformers lets tokenizer_config.json overrule tokenizer.json."""
    if family in ("", *_BERT_CLASSES) and isinstance(backend.normalizer, normalizers.BertNormalizer):
        for option in config.keys() & _BERT_OPTIONS.keys():
            setattr(backend.normalizer, _BERT_OPTIONS[option], config[option])
    if family in ("", "Roberta") and isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        current = backend.pre_tokenizer.add_prefix_space
        backend.pre_tokenizer.add_prefix_space = bool(config.get("add_prefix_space", current))
    if family == "XLMRoberta" and isinstance(backend.model, models.Unigram):
        backend.pre_tokenizer = _xlm_roberta_words()
