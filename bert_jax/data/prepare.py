"""Turns raw text into a token corpus, once for each combination of text and settings."""

import dataclasses
import functools
import logging
from pathlib import Path

from bert_jax import cache, storage
from bert_jax.code.stages import loaded_code, require_unedited
from bert_jax.config.sections import Layout
from bert_jax.data import disk, documents
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.corpus_writer import write_corpus
from bert_jax.data.coverage import check_coverage
from bert_jax.data.gather import gather
from bert_jax.data.heldout import split_corpus
from bert_jax.data.readers import HubData
from bert_jax.data.sources import find_files
from bert_jax.data.spool import Range, Spool
from bert_jax.errors import UserError
from bert_jax.tokenization import Tokenizer, train_tokenizer
from bert_jax.tokenization.train import check_settings

logger = logging.getLogger(__name__)

SAMPLE_BYTES = 32_000_000  # of text to train a tokenizer on
_NOTES = ("README", "readme", "Readme", "LICENSE", "LICENCE")


@dataclasses.dataclass(frozen=True)
class CorpusRequest:
    paths: tuple[str, ...]
    tokenizer: str | Tokenizer  # one of KINDS trains a new one, with the next two settings
    vocab_size: int = 30522
    lowercase: bool = True
    heldout_fraction: float | None = 0.02  # 0 holds out the least that can be scored; None, nothing
    encoding: str = "utf-8"
    text_column: str | None = None
    apart: bool = False  # each path has a weight of its own, so its text must lie in one stretch
    layout: Layout = "auto"  # of plain text files
    code: str | None = None  # the hash of other code, whose corpus is to be taken if the cache still has it


def corpus_identity(request: CorpusRequest) -> str:
    """A hash of the inputs' contents and the settings. Prepares nothing."""
    prepared, raw = divide(request)
    identities = [corpus.identity for corpus in prepared.values()]
    identities += [_identity(raw, _sources(raw)[0])] if raw else []
    return joint_identity(identities)


def joint_identity(identities: list[str]) -> str:
    return storage.digest(identities) if identities[1:] else identities[0]


def prepare_corpus(request: CorpusRequest, out: Path | None = None) -> Corpus:
    """Builds the corpus in `out`, by default in the user's cache, unless it is there already."""
    prepared = divide(request)[0]
    if prepared and len(request.paths) > 1:
        raise UserError(f"{next(iter(prepared))} is a prepared corpus, so it must be the only path.")
    corpus = prepared[request.paths[0]] if prepared else _open_or_build(request, out)
    logger.info("Corpus: %s.", corpus.summary())
    return corpus


def divide(request: CorpusRequest) -> tuple[dict[str, Corpus], CorpusRequest | None]:
    """The prepared corpora by path, and the request for any raw text, which takes their tokenizer."""
    prepared: dict[str, Corpus] = {}
    for path in request.paths:
        if not is_corpus(folder := Path(path).expanduser()):
            continue
        corpus = Corpus.open(folder)
        if any(corpus.identity == other.identity for other in prepared.values()):
            raise UserError(f"The corpus in {path} is named twice. To repeat it, set data.weights.")
        if not isinstance(request.tokenizer, Tokenizer):
            request = dataclasses.replace(request, tokenizer=corpus.tokenizer)
        elif request.tokenizer.digest != corpus.tokenizer.digest:
            first = next(iter(prepared), None)
            remedy = f" than {first}. Prepare it again with --tokenizer {first}." if first else "."
            raise UserError(
                f"{path} was prepared with another tokenizer{remedy} Its raw text can be named instead."
            )
        prepared[path] = corpus
    raw = tuple(path for path in request.paths if path not in prepared)
    return prepared, dataclasses.replace(request, paths=raw) if raw or not prepared else None


def source_ranges(request: CorpusRequest) -> dict[str, Range]:
    """For a request that keeps its paths apart: the stretch of the sources that each names."""
    ranges, count = {}, 0
    for path, sources in _grouped(request).items():
        ranges[path] = count, count + len(sources)
        count += len(sources)
    return ranges


def _grouped(request: CorpusRequest) -> dict[str, list[documents.Source]]:
    """In the order that they have without weights, so that the corpus is the same wherever it can be."""
    groups, owners = {}, dict[object, str]()
    for path in request.paths:
        groups[path] = _sources(dataclasses.replace(request, paths=(path,), apart=False))[0]
        for source in groups[path]:
            if (real := source.resolve() if isinstance(source, Path) else source) in owners:
                raise UserError(
                    f"{source} is in both {owners[real]} and {path}, so it has two weights. Part them."
                )
            owners[real] = path

    def place(path: str) -> tuple[bool, object]:
        first = groups[path][0]
        return (False, first.absolute()) if isinstance(first, Path) else (True, str(first))

    return {path: groups[path] for path in sorted(groups, key=place)}


def _sources(request: CorpusRequest) -> tuple[list[documents.Source], list[Path]]:
    """What to read, and the notes about the text that lie beside it."""
    hub = {str(path): HubData.parse(str(path)) for path in request.paths}
    local = [path for path, data_set in hub.items() if data_set is None]
    named = {Path(path).expanduser() for path in local}
    found = [file for file in find_files(local) if not is_corpus(file.parent)]
    notes = {file for file in found if file.stem in _NOTES and file not in named}
    files = [file for file in found if file not in notes]
    for file in files:
        documents.check_format(file)
    sources: list[documents.Source] = [*files, *sorted(set(filter(None, hub.values())), key=str)]
    if not sources:
        raise UserError(f"No raw text in {', '.join(hub) or 'an empty list of paths'}. Name files with text.")
    if request.apart:
        sources = [source for group in _grouped(request).values() for source in group]
    return sources, sorted(notes)


def _identity(request: CorpusRequest, sources: list[documents.Source]) -> str:
    fraction = None if request.heldout_fraction is None else float(request.heldout_fraction)
    if not 0 <= (fraction or 0) <= 0.5:
        raise UserError(f"The held-out fraction is {request.heldout_fraction}. Choose one from 0 to 0.5.")
    if isinstance(request.tokenizer, Tokenizer):
        tokenizer: object = request.tokenizer.digest
    else:
        check_settings(request.tokenizer, request.vocab_size)
        tokenizer = [request.tokenizer, request.vocab_size, request.lowercase]
    digests = iter(cache.file_digests([each for each in sources if isinstance(each, Path)], request.paths))
    contents = [next(digests) if isinstance(each, Path) else str(each) for each in sources]
    reading = [request.encoding.lower(), request.text_column, *[request.layout] * (request.layout != "auto")]
    # Stored runs are found by this hash, so its form, with the 1, stays.
    return storage.digest([1, contents, reading, tokenizer, fraction])


def _open_or_build(request: CorpusRequest, out: Path | None) -> Corpus:
    sources, notes = _sources(request)
    states = _states(sources)
    identity = _identity(request, sources)
    code = loaded_code("corpus")
    folder = Path(out or _in_cache(identity, code))
    if request.code not in (None, code):
        if _is_intact(identity, earlier := _in_cache(identity, request.code)):
            return Corpus.open(earlier)
        logger.warning(
            "The corpus that this run began on has left the cache. If today's code chooses other tokens or "
            "holds out other text, the run's scores will be wrong."
        )
    place = folder.resolve()
    is_ready = is_corpus if out else functools.partial(_is_intact, identity)
    if not is_ready(folder) or disk.workspace_of(place).exists():
        if out is None:
            disk.remove_abandoned(place.parent)
        # Any write to an input since a process was killed makes its work suspect.
        with disk.workspace(place, storage.digest([identity, states, code])) as work:
            if not is_ready(folder):
                if out is None:
                    storage.remove(place)
                if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                    raise UserError(f"{folder} is in use and is not a prepared corpus. Choose another --out.")
                if notes:
                    logger.info(
                        "Leaving out %s. To read such a file, name it.", ", ".join(map(str, notes[:5]))
                    )
                spool = gather(work, sources, _reading(request, alone=len(sources) == 1))
                _require_unchanged(request, states, identity)
                draft = _build(request, spool, identity, work)
                require_unedited("corpus")  # which the workers imported for themselves
                disk.publish(draft, place)
    prepared = Corpus.open(folder)
    if prepared.identity != identity:
        raise UserError(f"{folder} holds a corpus of other text or settings. Choose another --out.")
    if prepared.code != code:
        logger.warning(f"Other code prepared {folder}, which stays as it is. For a new one, change --out.")
    return prepared


def _in_cache(identity: str, code: str | None) -> Path:
    return cache.cache_dir("corpora") / "-".join(filter(None, [identity, code]))


def _is_intact(identity: str, folder: Path) -> bool:
    try:
        return Corpus.open(folder).identity == identity
    except UserError:
        return False


def _reading(request: CorpusRequest, alone: bool) -> documents.Reading:
    tokenizer = request.tokenizer
    byte_level = tokenizer.is_byte_level if isinstance(tokenizer, Tokenizer) else tokenizer == "bpe"
    return documents.Reading(request.encoding, request.text_column, request.layout, alone, byte_level)


def _states(sources: list[documents.Source]) -> list[str]:
    return [cache.file_state(source) for source in sources if isinstance(source, Path)]


def _require_unchanged(request: CorpusRequest, states: list[str], identity: str) -> None:
    sources = _sources(request)[0]
    if _states(sources) != states or _identity(request, sources) != identity:
        raise UserError(
            f"The text in {', '.join(request.paths)} changed while it was being read. "
            "Repeat the command once it is complete."
        )


def _build(request: CorpusRequest, spool: Spool, identity: str, work: Path) -> Path:
    if not spool.size:
        raise UserError(f"The corpus is empty: there is no text in {', '.join(map(str, request.paths))}.")
    fraction = request.heldout_fraction
    train, heldout = ([(0, spool.size)], []) if fraction is None else split_corpus(spool, fraction)
    tokenizer = request.tokenizer
    if not isinstance(tokenizer, Tokenizer):
        if not (saved := work / "tokenizer").exists():
            logger.info("Training a %s tokenizer of up to %s tokens.", tokenizer, f"{request.vocab_size:,}")
            sample = spool.sample(train, SAMPLE_BYTES)
            train_tokenizer(sample, tokenizer, request.vocab_size, request.lowercase).save(work / "trained")
            disk.publish(work / "trained", saved)
        tokenizer = Tokenizer.load(saved)
    check_coverage(tokenizer, spool.excerpts(32, 4096), is_new=tokenizer is not request.tokenizer)
    logger.info("Tokenizing %s MB of text.", f"{spool.size / 1e6:,.1f}")
    (draft := work / "corpus").mkdir(exist_ok=True)
    write_corpus(draft, identity, tokenizer, spool, train, heldout)
    return draft
