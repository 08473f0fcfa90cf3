"""Chooses the held-out text from the documents' content alone."""

import logging

import numpy as np

from bert_jax.data.near_copies import families
from bert_jax.data.spool import DOCUMENT, Range, Spool
from bert_jax.errors import UserError

logger = logging.getLogger(__name__)

MOST_BYTES = 10_000_000  # about two million tokens of English
_CANDIDATES = 200_000
_FEWEST_SEEDS = 1000
_MOST_ENDINGS, _MOST_COPIES = 16, 1000  # unrelated documents, and all that are near them


def split_corpus(spool: Spool, fraction: float) -> tuple[list[Range], list[Range]]:
    """The training and the held-out ranges. A document's copies and near-copies go with it."""
    candidates, total = _candidates(spool)
    sizes = candidates["size"]
    target = min(fraction * total, MOST_BYTES)
    largest = min(max(target, total / 20), MOST_BYTES / 2)
    # Three times as many as would do, since some may have too many near-copies to be spared.
    seeds = max(int(np.searchsorted(np.cumsum(sizes * (sizes <= largest)), 3 * target)), _FEWEST_SEEDS)
    members, family_sizes = families(spool, candidates[:seeds])
    if chosen := _whole_documents(family_sizes, target, largest):
        heldout = _find(spool, [key for family in chosen for key in members[family]])
    else:
        keys = [key for family in members[:_MOST_ENDINGS] for key in family][:_MOST_COPIES]
        share = min(target / family_sizes[:_MOST_ENDINGS].sum(), 0.5)
        endings = (_ending(spool, document, share) for document in _find(spool, keys))
        heldout = [(start, end) for start, end in endings if start < end]
        if heldout:
            logger.warning(
                "No two whole documents, with their near-copies, can be spared, so the final sentences of %d "
                "are held out instead. Each such ending counts as a document of its own.",
                len(heldout),
            )
        elif len(candidates) > 1:  # each is a single sentence
            smallest = members[family_sizes.argmin()]
            heldout = _find(spool, smallest if members[1:] else smallest[:1])
        else:
            raise UserError("The corpus is a single sentence, which leaves nothing to hold out. Add text.")
    edges = [0, *(edge for span in heldout for edge in span), spool.size]
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end], heldout


def _candidates(spool: Spool) -> tuple[np.ndarray, int]:
    """The documents of the lowest hashes in order, which is a random sample, and the corpus's bytes.

    Each one's size is that of all its exact copies.
    """
    kept, total = np.empty(0, DOCUMENT), 0
    waiting: list[np.ndarray] = []
    for block in spool.documents():
        total += int(block["size"].sum())
        waiting.append(block[block["hash"] <= kept["hash"][-1]] if len(kept) == _CANDIDATES else block)
        if sum(map(len, waiting)) > _CANDIDATES // 2:
            kept, waiting = _lowest(np.concatenate([kept, *waiting])), []
    return _lowest(np.concatenate([kept, *waiting])), total


def _lowest(documents: np.ndarray) -> np.ndarray:
    _, first, groups = np.unique(documents["hash"], return_index=True, return_inverse=True)
    lowest = documents[first[:_CANDIDATES]]
    lowest["size"] = np.bincount(groups, documents["size"])[:_CANDIDATES]
    return lowest


def _whole_documents(sizes: np.ndarray, target: float, largest: float) -> list[int]:
    """At least two families that leave two for training, or none. One that dwarfs the target stays."""
    if len(sizes) < 4:
        return []
    largest = min(max(largest, np.partition(sizes, 1)[1]), MOST_BYTES / 2)
    eligible = np.flatnonzero(sizes <= largest)
    enough = int(np.searchsorted(np.cumsum(sizes[eligible]), target)) + 1
    return eligible[: min(max(enough, 2), len(sizes) - 2)].tolist() if len(eligible) >= 2 else []


def _find(spool: Spool, hashes: list[int]) -> list[Range]:
    wanted = np.array(hashes, np.uint64)
    found = (block[np.isin(block["hash"], wanted)] for block in spool.documents())
    return [(start, end) for block in found for start, end in block[["start", "end"]].tolist()]


def _ending(spool: Spool, document: Range, share: float) -> Range:
    """The last `share` of a document: two sentences or more if two remain, else one, else nothing."""
    start, end = document
    last = spool.line_start(document, end - 1)
    cut = spool.line_start(document, min(end - int(share * (end - start)), last - 1))
    if spool.line_start(document, cut - 1) == start:
        cut = last
    return (cut if cut > start else end), end
