"""The commands that train and score, as functions. Each returns what the command's --json prints.

`columns` are as the options --text, --pair, --label, --group and --encoding.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bert_jax.config.sections import RERANK_DEPTH
from bert_jax.data.labelled import Columns
from bert_jax.progress import showing
from bert_jax.runs.execute import execute
from bert_jax.runs.finetune_plan import plan_finetuning
from bert_jax.runs.folder import qualified
from bert_jax.runs.pretrain_plan import plan_pretraining

if TYPE_CHECKING:
    from bert_jax.inference import Model

PathLike = str | Path


def pretrain(
    corpus: PathLike | Sequence[PathLike],
    model: PathLike,
    out: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    reuse: bool = False,
    **columns: str,
) -> dict[str, Any]:
    """Trains a preset from scratch, or continues a model. `columns` are `text` and `encoding`."""
    paths = [corpus] if isinstance(corpus, str | Path) else corpus
    plan = plan_pretraining(paths, str(model), [settings or {}], Columns(**columns))
    with showing():
        return qualified(execute(plan, Path(out), "pretrain", reuse))


def finetune(
    task: str,
    model: PathLike,
    train: PathLike,
    out: PathLike,
    *,
    dev: PathLike | None = None,
    test: PathLike | None = None,
    freeze: bool = False,
    settings: Mapping[str, Any] | None = None,
    reuse: bool = False,
    **columns: str,
) -> dict[str, Any]:
    """Trains a model for a task."""
    sources = {"train": train, "dev": dev, "test": test}
    plan = plan_finetuning(
        task, str(model), sources, [{"freeze": freeze}, settings or {}], Columns(**columns)
    )
    with showing():
        return qualified(execute(plan, Path(out), task, reuse))


def evaluate(
    task: str,
    model: "PathLike | Model",
    data: PathLike,
    *,
    rerank: "PathLike | Model | None" = None,
    rerank_depth: int = RERANK_DEPTH,
    each_piece: bool = False,
    corpus: PathLike | None = None,
    **columns: str,
) -> dict[str, Any]:
    """Scores a model, named or loaded, on labelled data, or on text for the task "mlm"."""
    from bert_jax.inference import as_model
    from bert_jax.runs.evaluate import evaluate

    loaded = as_model(model)
    reranker = None if rerank is None else as_model(rerank, loaded.module.precision)
    options = reranker, rerank_depth, each_piece, None if corpus is None else str(corpus)
    return qualified(evaluate(task, loaded, str(data), Columns(**columns), *options)._asdict())


def probe(
    task: str,
    model: "PathLike | Model",
    train: PathLike,
    dev: PathLike | None = None,
    **columns: str,
) -> dict[str, Any]:
    """Scores a linear head on the frozen features of a model, named or loaded."""
    from bert_jax.inference import as_model
    from bert_jax.runs.evaluate import probe

    scored = None if dev is None else str(dev)
    return qualified(probe(task, as_model(model), str(train), scored, Columns(**columns)))
