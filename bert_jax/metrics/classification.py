"""Scores of single-label and multi-label classifiers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.metrics.counts import class_rows, paired, precision_recall_f1

_CONFUSIONS_SHOWN = 10
_RARE_SHARE = 0.45


def rare_class(gold: ArrayLike) -> int | None:
    """Of two classes, from ids [n]. Near a balance neither is rare, so that chance does not decide."""
    share = np.mean(np.equal(gold, 1))
    return None if min(share, 1 - share) >= _RARE_SHARE else int(share < 0.5)


def classification_metrics(
    gold: ArrayLike, predicted: ArrayLike, names: Sequence[str], positive: int = 1
) -> dict[str, float]:
    """Scores class ids [n]. `f1` is that of class `positive` if there are two, and else the macro mean."""
    correct, support, chosen = _class_counts(gold, predicted, len(names))
    f1 = precision_recall_f1(correct, support, chosen)["f1"]
    macro_f1 = f1[support + chosen > 0].mean()
    total = support.sum()
    spread = np.sqrt((total**2 - support @ support) * (total**2 - chosen @ chosen))
    return {
        "accuracy": float(correct.sum() / total),
        "f1": float(f1[positive] if len(names) == 2 else macro_f1),
        "macro_f1": float(macro_f1),
        "matthews": float((correct.sum() * total - support @ chosen) / spread) if spread else 0.0,
        "majority_accuracy": float(support.max() / total),
    }


def class_details(gold: ArrayLike, predicted: ArrayLike, names: Sequence[str]) -> dict[str, list[Any]]:
    """Each class's scores and the commonest confusions, from class ids [n]."""
    gold, predicted = paired(gold, predicted, np.int64)
    wrong = gold != predicted
    confusions = Counter(sorted(zip(gold[wrong].tolist(), predicted[wrong].tolist(), strict=True)))
    return {
        "classes": class_rows(names, *_class_counts(gold, predicted, len(names))),
        "confusions": [
            {"gold": names[truth], "predicted": names[guess], "count": count}
            for (truth, guess), count in confusions.most_common(_CONFUSIONS_SHOWN)
        ],
    }


def multilabel_metrics(gold: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Scores 0/1 arrays [n, classes]. `accuracy` needs a whole row right; `f1` is the micro mean."""
    return multilabel_metrics_in_parts([paired(gold, predicted, bool)])


def multilabel_metrics_in_parts(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """The same, from gold and predicted flags, bool [rows, classes], for some rows at a time."""
    counts, right = [], []
    for gold, predicted in parts:
        counts.append([(gold & predicted).sum(0), gold.sum(0), predicted.sum(0)])
        right.append((gold == predicted).all(1))
    correct, support, chosen = np.sum(counts, 0)
    f1 = precision_recall_f1(correct, support, chosen)["f1"][support + chosen > 0]
    return {
        "accuracy": float(np.concatenate(right).mean()),
        "f1": float(precision_recall_f1(correct.sum(), support.sum(), chosen.sum())["f1"]),
        "macro_f1": float(f1.mean()) if f1.size else 0.0,
    }


def _class_counts(gold: ArrayLike, predicted: ArrayLike, classes: int) -> list[np.ndarray]:
    """Correct, gold and predicted counts [classes], as floats because Matthews multiplies four of them."""
    gold, predicted = paired(gold, predicted, np.int64)
    if max(gold.max(), predicted.max()) >= classes:
        raise ValueError(f"A class id is past the {classes} names.")
    selections = (gold[gold == predicted], gold, predicted)
    return [np.bincount(ids, minlength=classes).astype(np.float64) for ids in selections]
