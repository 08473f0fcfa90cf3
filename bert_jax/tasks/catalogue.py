"""The tasks by the names that users give them."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Literal

from bert_jax.config.references import is_reference, load_reference
from bert_jax.data.labelled import GLUE, Columns, GlueTask, glue_task, read_glue
from bert_jax.data.labelled.beir import judgements_file
from bert_jax.data.labelled.labels import loosely
from bert_jax.data.labelled.tagged import as_documents
from bert_jax.errors import UserError, unknown
from bert_jax.models.bundle import Bundle
from bert_jax.tasks.answering import QuestionAnswering
from bert_jax.tasks.base import Records, Task, with_classes
from bert_jax.tasks.choice import MultipleChoice
from bert_jax.tasks.classification import Classification, MultiLabel, Regression
from bert_jax.tasks.embedding import Embedding, Retrieval, Similarity
from bert_jax.tasks.matching import Matching
from bert_jax.tasks.reranking import Reranking
from bert_jax.tasks.tagging import Tagging
from bert_jax.tokenization import Tokenizer

logger = logging.getLogger(__name__)

_KINDS: tuple[type[Task], ...] = (
    Classification,
    MultiLabel,
    Regression,
    Tagging,
    QuestionAnswering,
    MultipleChoice,
    Embedding,
    Reranking,
    Similarity,
    Retrieval,
)
TASKS = {kind.name: kind for kind in _KINDS}
# A model's task, and another that it can be scored on.
_ALSO_SCORED = {("multilabel", "classify"), ("rerank", "regress"), ("regress", "rerank")}
_AS_IN_GLUE = {"glue": True}  # `f1` is that of class 1, even where it is the common one
Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class NamedTask:
    """A kind of task and, for GLUE, the data set that fixes its files, labels and metric."""

    kind: type[Task]
    glue: GlueTask | None = None

    @classmethod
    def find(cls, name: str) -> "NamedTask":
        if is_reference(name):
            own = load_reference(name)
            if not (isinstance(own, type) and issubclass(own, Task)):
                raise UserError(f"{name} is not a task. Derive it from one, such as Classification.")
            return cls(own)
        if name.lower().startswith("glue/"):
            glue = glue_task(name)
            return cls(TASKS[glue.kind], glue)
        if name.lower() not in TASKS:
            raise unknown("task", name, [*TASKS, *(f"glue/{glue}" for glue in GLUE)])
        return cls(TASKS[name.lower()])

    def read(
        self, source: str, split: Split, columns: Columns, alone: bool = False, context: str | None = None
    ) -> Records:
        """Data that is scored `alone` chooses nothing, so a BEIR folder may give dev or test for it."""
        if context == "document":
            if self.kind.input_shape != "words":
                raise UserError("data.context=document is for tagging. Leave it out.")
            sentences = self.kind.read(source, replace(columns, group=columns.group or "document"))
            documents = as_documents(sentences)
            if split == "train" and len(documents) == 1:
                raise UserError(
                    f"{source} is one document. For data.context=document, part the documents by -DOCSTART- "
                    "or `# newdoc` lines, or in a table name their column with --group."
                )
            return documents
        if issubclass(self.kind, Matching):
            source = judgements_file(source, [split, *(("test", "dev") if alone else ())])
        if self.glue is None:
            return self.kind.read(source, columns)
        records = read_glue(self.glue, source, split, columns)
        if records[0].label is None:
            raise UserError(f"{source} has no labels to score. Use predict on it.")
        return records

    def for_training(self, records: Records, tokenizer: Tokenizer, settings: dict[str, Any]) -> Task:
        settings = {name: value for name, value in settings.items() if name != "columns"}  # another model's
        if columns := getattr(records[0], "columns", None):
            settings["columns"] = columns
        task = self.kind.for_training(records, tokenizer, settings)
        if not self.glue or not self.glue.labels:
            return task
        return replace(task, labels=self.glue.labels, settings=task.settings | _AS_IN_GLUE)

    def aligned(self, bundle: Bundle) -> Bundle:
        """The model, which must be for this kind of task. For GLUE, its classes become the data set's."""
        found = bundle.task if bundle.task == self.kind.name else _kind_of(bundle).name
        if found != self.kind.name and (found, self.kind.name) not in _ALSO_SCORED:
            raise UserError(
                f"This model was trained for the task {found}, not {self.kind.name}. "
                f"Evaluate that, or run `finetune {self.kind.name}` first."
            )
        if not self.glue or not self.glue.labels:
            return bundle
        bundle = replace(bundle, settings=bundle.settings | _AS_IN_GLUE)
        wanted, names = self.glue.labels, [loosely(name) for name in bundle.labels]
        if sorted(names) == sorted(wanted):  # the order decides which class `f1` is about
            params = with_classes(bundle.params, [names.index(name) for name in wanted])
            return replace(bundle, params=params, labels=wanted)
        if [name.removeprefix("label_") for name in names] == [str(index) for index in range(len(wanted))]:
            logger.warning(f"The model's classes have no names. Taking them as GLUE's: {', '.join(wanted)}.")
            return replace(bundle, labels=wanted)
        if not set(wanted) <= set(names):
            raise UserError(
                f"This model's classes are {', '.join(bundle.labels[:8])}, but {self.glue.name} has "
                f"{', '.join(wanted)}. If they mean the same, rename them in its config.json."
            )
        return bundle

    def headline(self, task: Task, records: Records) -> str:
        return self.glue.metric if self.glue else task.headline_on(records)


def _kind_of(bundle: Bundle) -> type[Task]:
    if bundle.task not in (*TASKS, "", "mlm"):
        raise UserError(
            f"This model is for a user's own task, {bundle.task}. Give that task as file.py:Name."
        )
    if bundle.task not in TASKS:
        also = ", or use fill-mask" if bundle.heads.mlm else ""
        raise UserError(f"This model has no head for a downstream task. Run finetune on it first{also}.")
    return TASKS[bundle.task]


def task_of(bundle: Bundle, changes: dict[str, Any], kind: type[Task] | None = None) -> Task:
    """The task that the model was trained for, or one of this `kind`, with `changes` to its settings."""
    if kind is None or (bundle.task, kind) == (MultiLabel.name, Classification):
        kind = _kind_of(bundle)
    defaults = {"max_length": min(kind.default_length, bundle.spec.max_positions)}
    return kind(bundle.tokenizer, bundle.labels, defaults | bundle.settings | changes)
