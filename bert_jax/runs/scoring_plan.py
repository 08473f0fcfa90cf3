"""The names of the tasks that score a model without fine-tuning it, and what each reads."""

from collections.abc import Collection, Sequence

from bert_jax.data.prepare import CorpusRequest, corpus_identity
from bert_jax.errors import UserError
from bert_jax.runs.pretrain_plan import prepared_content
from bert_jax.storage import digest

PAIRS, PROBE = "pairs", "probe/"
_CONTRASTS = ("swapped-words", "next-sentence", "sentence-order")
GENERATED = (*_CONTRASTS, "probe/swapped-words")  # from the corpus's held-out text
BY_LIKELIHOOD = (PAIRS, *_CONTRASTS)  # these need a masked-LM head


def is_scoring(task: str) -> bool:
    # A user's own task, file.py:Name, may lie in a folder called probe.
    return task.lower() in BY_LIKELIHOOD or (task.lower().startswith(PROBE) and ":" not in task)


def check_splits(task: str, splits: Collection[str]) -> None:
    if task.lower() in GENERATED:
        if splits:
            raise UserError(f"The task {task} is made from the corpus's held-out text. Give it no files.")
    elif task.lower() == PAIRS:
        if set(splits) != {"test"}:
            raise UserError("The task pairs scores a model as it is, so it takes only test data.")
    elif "train" not in splits:
        raise UserError(f"The task {task} needs training data.")


def heldout_identity(corpora: Sequence[CorpusRequest]) -> str:
    return digest([[corpus_identity(request), prepared_content(request)] for request in corpora])
