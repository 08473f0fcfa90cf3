"""The sentences that a study's corpora hold out, as text, so that any tokenizer can read them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from bert_jax.data.corpus import HELDOUT_TEXT, Corpus
from bert_jax.data.mixture import prepare_mixture
from bert_jax.data.prepare import CorpusRequest
from bert_jax.data.readers import HubData
from bert_jax.data.sources import find_files

Document = tuple[str, ...]  # its sentences


def heldout_documents(requests: Sequence[CorpusRequest]) -> list[Document]:
    """Those of the first corpus, but for any that another corpus with some of its files trains on."""
    found, files = _documents(requests[0]), _files(requests[0]) if requests[1:] else set()
    for other in requests[1:]:
        if files & _files(other):
            also_held = set(map("".join, _documents(other)))
            found = [document for document in found if "".join(document) in also_held]
    return found


def _files(request: CorpusRequest) -> set[Path | str]:
    on_hub = {path for path in request.paths if HubData.parse(path)}
    return {*on_hub, *(file.resolve() for file in find_files([x for x in request.paths if x not in on_hub]))}


def _documents(request: CorpusRequest) -> list[Document]:
    return [document for corpus in prepare_mixture(request).corpora for document in _of_corpus(corpus)]


def _of_corpus(corpus: Corpus) -> list[Document]:
    if (path := corpus.folder / HELDOUT_TEXT).is_file():
        lines = path.read_bytes().decode().split("\n")[:-1]
        starts = [number for number, line in enumerate(lines) if not line.startswith(" ")] + [len(lines)]
    else:  # the first corpora kept only tokens
        part = corpus.heldout
        lines = [
            corpus.tokenizer.decode(part.tokens[a:b]) for a, b in itertools.pairwise(part.sentence_starts)
        ]
        starts = part.sentence_starts.searchsorted(part.document_starts).tolist()
    return [tuple(map(str.strip, lines[first:end])) for first, end in itertools.pairwise(starts)]
