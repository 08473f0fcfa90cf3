"""Gathers the copies and near-copies of some documents from a whole corpus, in bounded memory."""

import math

import numpy as np

from bert_jax.data.disjoint_sets import DisjointSets
from bert_jax.data.sketches import SketchIndex
from bert_jax.data.spool import Spool

_MOST_MEMBERS = 400_000
_MOST_IN_FAMILY = _MOST_MEMBERS // 8
_ROUNDS = 8  # of looking for the copies of copies


def families(spool: Spool, seeds: np.ndarray) -> tuple[list[list[int]], np.ndarray]:
    """The seeds' families in their order: the hashes in each, and its bytes [families].

    `seeds` are distinct `DOCUMENT` records. No document outside a family is close to one inside. A family
    that is too large to follow has an infinite size. If memory runs short, the later seeds are left out.
    """
    family_of = {key: number for number, key in enumerate(seeds["hash"].tolist())}
    merged, counts = DisjointSets(len(seeds)), np.ones(len(seeds), int)
    sketches, owners = seeds["sketch"], np.arange(len(seeds))  # of the members last found
    for _ in range(_ROUNDS):
        index, new_sketches, new_owners = SketchIndex(sketches), [], []
        for block in spool.documents():
            rows, near = index.matches(block["sketch"])
            pairs = zip(rows.tolist(), block["hash"][rows].tolist(), owners[near].tolist(), strict=True)
            added = []
            for row, key, owner in pairs:
                if key in family_of:
                    merged.join(owner, family_of[key])
                elif counts[owner] < _MOST_IN_FAMILY:
                    family_of[key] = owner
                    counts[owner] += 1
                    added.append(row)
                    new_owners.append(owner)
            new_sketches.append(block["sketch"][added])
            if len(family_of) > _MOST_MEMBERS:
                return families(spool, seeds[: len(seeds) // 4])
        sketches, owners = np.concatenate(new_sketches), np.array(new_owners, int)
        if not len(owners):
            break

    keys = np.array(sorted(family_of), np.uint64)
    roots = np.array([merged.root(family_of[key]) for key in keys.tolist()])
    sizes = np.zeros(len(seeds))
    for block in spool.documents():
        places = keys.searchsorted(block["hash"]).clip(max=len(keys) - 1)
        np.add.at(sizes, roots[places], block["size"] * (keys[places] == block["hash"]))
    unfinished = {*owners.tolist(), *np.flatnonzero(counts >= _MOST_IN_FAMILY).tolist()}
    sizes[[merged.root(family) for family in unfinished]] = math.inf
    members: dict[int, list[int]] = {family: [] for family in np.unique(roots).tolist()}
    for key, family in zip(keys.tolist(), roots.tolist(), strict=True):
        members[family].append(key)
    return list(members.values()), sizes[list(members)]
