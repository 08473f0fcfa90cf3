"""The commands that train and score, as functions. One that has --json returns what that prints.

`columns` are as the options --text, --pair, --label, --group and --encoding.
"""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bert_jax.config.sections import RERANK_DEPTH
from bert_jax.data.labelled import Columns
from bert_jax.errors import UserError, unknown
from bert_jax.progress import showing
from bert_jax.runs.execute import execute
from bert_jax.runs.finetune_plan import plan_finetuning
from bert_jax.runs.folder import qualified
from bert_jax.runs.pretrain_plan import plan_pretraining

if TYPE_CHECKING:
    from bert_jax.inference import Model
    from bert_jax.results.api import Results

PathLike = str | Path


def run(study: Any, out: PathLike | None = None, **options: Any) -> "Results":
    """Runs what a study still lacks, and returns its table.

    `study` is a bundled study's name, a file, or what a file's `get_config` would return. `options` are
    those of the command, as `studies.request.Request` lists them, with `settings` for --set.
    """
    from bert_jax.results.api import table
    from bert_jax.results.running import run_study
    from bert_jax.studies.manifest import with_earlier_runs

    if options.get("dry_run"):
        raise UserError("For a dry run, call bert_jax.dry_run with the same arguments.")
    with showing(), _workers_skip_the_script():
        return table(with_earlier_runs(run_study(_launcher(study, out, options), options.get("wait", True))))


def dry_run(study: Any, out: PathLike | None = None, **options: Any) -> str:
    """Checks all that `run` would do, and returns the estimate of its runs, memory and time."""
    from bert_jax.results.running import forecast_study

    with showing():
        return forecast_study(_launcher(study, out, options | {"dry_run": True}))


def _launcher(study: Any, out: PathLike | None, options: dict[str, Any]) -> Any:
    from bert_jax.studies.loading import given_study, load_study
    from bert_jax.studies.request import Request

    for name in options.keys() - (known := vars(Request())):
        raise unknown("option", name, known)
    request = Request(out=out, **{name: x for name, x in options.items() if x is not None})
    if isinstance(study, str | Path):
        return request.launcher(load_study(str(study), request.scale), request.command(str(study)))
    if not hasattr(study, "items") or out is None:
        raise UserError("Give a study's name or file, or else a ConfigDict and the folder `out`.")
    name = Path(out).resolve().name
    return request.launcher(given_study(study, name, request.scale), request.command(f"{name}.py"))


@contextlib.contextmanager
def _workers_skip_the_script() -> Iterator[None]:
    """A spawned process runs its parent's script again, if it finds it. Ours need nothing from there."""
    main = vars(sys.modules["__main__"])
    origin: dict[str, Any] = {name: main[name] for name in ("__file__", "__spec__") if name in main}
    main.update(dict.fromkeys(origin))
    try:
        yield
    finally:
        main.update(origin)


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
