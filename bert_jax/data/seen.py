"""What a model was fine-tuned on, so that no later score on it passes for one on new data."""

import hashlib
from dataclasses import dataclass, field

import numpy as np


def _nothing() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """Sorted hashes of examples, uint64 [examples], from all of the model's fine-tuning runs."""

    trained: np.ndarray = field(default_factory=_nothing)
    chosen: np.ndarray = field(default_factory=_nothing)  # an epoch or a threshold was chosen on these
    complete: bool = True  # false after a run that kept no such record

    @property
    def digest(self) -> str:
        content = b" ".join([self.trained.tobytes(), self.chosen.tobytes(), bytes(self.complete)])
        return hashlib.sha256(content).hexdigest()

    def adding(self, trained: np.ndarray, chosen: np.ndarray) -> "Seen":
        return Seen(np.union1d(self.trained, trained), np.union1d(self.chosen, chosen), self.complete)
