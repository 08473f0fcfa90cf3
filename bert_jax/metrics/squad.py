"""Exact match and F1 as SQuAD 1.1 and 2.0 define them, and by character for scripts without spaces."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.scripts import is_unspaced

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_UNSPACED_SHARE = 0.2  # of a context's letters; an English one that quotes some Chinese stays far below


def squad_metrics(
    gold: Sequence[Sequence[str]], predicted: Sequence[str], contexts: Sequence[str] | None = None
) -> dict[str, float]:
    """`gold` holds each question's accepted answers, none if it has no answer; "" predicts no answer.

    A question's script is that of its context or, without `contexts`, of its answers.
    """
    scores = _scores(gold, predicted, contexts)
    answerable = np.array([len(answers) > 0 for answers in gold])
    metrics = {"exact_match": scores[:, 0].mean(), "f1": scores[:, 1].mean()}
    if answerable.any() and not answerable.all():
        metrics["has_answer_exact_match"], metrics["has_answer_f1"] = scores[answerable].mean(0)
        metrics["no_answer_exact_match"], metrics["no_answer_f1"] = scores[~answerable].mean(0)
    return {name: float(value) for name, value in metrics.items()}


def best_no_answer_threshold(
    gold: Sequence[Sequence[str]],
    best_spans: Sequence[str],
    null_minus_span_scores: ArrayLike,
    contexts: Sequence[str] | None = None,
) -> float:
    """The threshold with the best F1, where a question whose difference [n] exceeds it is answered ""."""
    gains = (_scores(gold, best_spans, contexts) - _scores(gold, [""] * len(gold), contexts))[:, 1]
    # Questions with equal differences fall on the same side, so they count as one step.
    levels, level_of = np.unique(np.asarray(null_minus_span_scores, np.float64), return_inverse=True)
    gain_by_levels_answered = np.concatenate([[0], np.bincount(level_of, gains).cumsum()])
    # Midpoints leave a margin for the rounding of another precision or batch.
    thresholds = np.concatenate([levels[:1] - 1, (levels[:-1] + levels[1:]) / 2, levels[-1:] + 1])
    return float(thresholds[gain_by_levels_answered.argmax()])


def _scores(
    gold: Sequence[Sequence[str]], predicted: Sequence[str], contexts: Sequence[str] | None
) -> np.ndarray:
    """[questions, 2]: exact match and F1."""
    texts = contexts or ["".join(answers) for answers in gold]
    units = {text: _characters if _lacks_spaces(text) else _words for text in set(texts)}
    cases = zip(gold, predicted, texts, strict=True)
    return np.array([_score(answers, guess, units[text]) for answers, guess, text in cases])


def _lacks_spaces(text: str) -> bool:
    letters = [] if text.isascii() else list(filter(str.isalpha, text))
    return sum(map(is_unspaced, letters)) > _UNSPACED_SHARE * len(letters)


def _words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _characters(answer: str) -> list[str]:
    """Without any punctuation. A number, or a word of a script with spaces, stays whole."""
    kept = (x for x in answer.lower().translate(_NO_PUNCTUATION) if unicodedata.category(x)[0] != "P")
    return "".join(f" {x} " if is_unspaced(x) else x for x in kept).split()


def _score(answers: Sequence[str], prediction: str, units: Callable[[str], list[str]]) -> tuple[float, float]:
    """Exact match and F1, each against the answer that suits it best."""
    guess = units(prediction)
    accepted = [words for answer in answers if (words := units(answer))]
    if not accepted:
        return float(not guess), float(not guess)
    f1 = max(2 * (Counter(words) & Counter(guess)).total() / (len(words) + len(guess)) for words in accepted)
    return float(guess in accepted), f1
