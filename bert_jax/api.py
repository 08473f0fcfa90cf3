"""The commands that train and score, as functions. One that has --json returns what that prints.

`columns` are as the options --text, --pair, --label, --group and --encoding.
"""

import contextlib
import sys
import threading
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
    from bert_jax.results.cleaning import Cleaning

PathLike = str | Path
_in_study = threading.Lock()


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
    with showing(), _one_study():
        launcher = _launcher(study, out, options)
        with _workers_skip_the_script():
            return table(with_earlier_runs(run_study(launcher, options.get("wait", True))))


def dry_run(study: Any, out: PathLike | None = None, **options: Any) -> str:
    """Checks all that `run` would do, and returns the estimate of its runs, memory and time."""
    from bert_jax.results.running import forecast_study

    with showing(), _one_study():
        return forecast_study(_launcher(study, out, options | {"dry_run": True}))


def _launcher(study: Any, out: PathLike | None, options: dict[str, Any]) -> Any:
    from bert_jax.studies.loading import given_study, load_study, made_up_file
    from bert_jax.studies.request import Request

    for name in options.keys() - (known := vars(Request())):
        raise unknown("option", name, known)
    request = Request(out=out, **{name: x for name, x in options.items() if x is not None})
    if isinstance(study, str | Path):
        return request.launcher(load_study(str(study), request.scale), request.command(str(study)))
    if not hasattr(study, "items") or out is None:
        raise UserError("Give a study's name or file, or else a ConfigDict and the folder `out`.")
    name = Path(out).resolve().name
    return request.launcher(given_study(study, name, request.scale), request.command(str(made_up_file(name))))


@contextlib.contextmanager
def _one_study() -> Iterator[None]:
    """A script that defines a study's own function is run again to load it."""
    if not _in_study.acquire(blocking=False):
        raise UserError(
            "A study is already running in this process. If your script also defines a function or class "
            'that the study uses, put the call under `if __name__ == "__main__":`.'
        )
    try:
        yield
    finally:
        _in_study.release()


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
    plan = plan_pretraining(_listed(corpus), str(model), [settings or {}], Columns(**columns))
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
    """Trains a model for a task. `columns` are `text`, `pair`, `label`, `group` and `encoding`."""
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
    """Scores a model, named or loaded, on labelled data, or on text for the task "mlm".

    A loaded model keeps its precision, length and `code`. `columns` are as for `finetune`.
    """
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


def export(
    model: PathLike,
    out: PathLike,
    *,
    arm: str | None = None,
    task: str | None = None,
    seed: int | None = None,
    code: PathLike | Sequence[PathLike] = (),
    overwrite: bool = False,
) -> None:
    """Writes a model, or that of a study's arm, for transformers. A run's model gets a model card."""
    from bert_jax.hub.locate import locate
    from bert_jax.results.card import model_card
    from bert_jax.results.models import choose, choose_arm, with_models
    from bert_jax.studies.keeping import HISTORY
    from bert_jax.studies.manifest import MANIFEST

    name, path, card = str(model), Path(model).expanduser(), None
    if (path / MANIFEST).is_file() or (path.is_file() and path.parent.name == HISTORY):
        table = with_models(path)
        choice = choose(choose_arm(table, arm), task, seed)
        name, card = choice.model, model_card(table, choice)
    elif (arm, task, seed) != (None, None, None):
        raise UserError(f"--arm, --task and --seed choose among a study's models, and {model} is no study.")
    folder = locate(name)
    if card is None and folder == path / "model" and (path / "result.json").is_file():
        table = with_models(path)
        if not (only := choose_arm(table, None)).lost:
            card = model_card(table, choose(only, next(iter(only.finetuning), None), None))
    if Path(out).expanduser().resolve() in (folder.resolve(), path.resolve(), Path(name).resolve()):
        raise UserError(f"--out {out} is the model's own folder. Choose another name.")
    from bert_jax.hub.export import export
    from bert_jax.hub.load import read_model

    export(read_model(folder, name, _listed(code)), out, overwrite, card)


def glue_submission(
    folders: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    arm: str | None = None,
    seed: int | None = None,
    data: PathLike | None = None,
    fill: bool = False,
    code: PathLike | Sequence[PathLike] = (),
    overwrite: bool = False,
) -> None:
    """Writes the leaderboard's zip archive, from a study's arm or from a fine-tuning run for each task."""
    from bert_jax.outputs import writing_output
    from bert_jax.results.models import glue_models

    archive = Path(out).expanduser()
    if archive.suffix.lower() != ".zip" or archive.is_dir():
        raise UserError(f"A submission is a zip archive, and {out} is not one. Give a name like glue.zip.")
    models = glue_models([Path(x).expanduser() for x in _listed(folders)], arm, seed)
    models = {task: (model, str(data or source)) for task, (model, source) in models.items()}
    with showing(), writing_output(archive, next(iter(models.values()))[1], overwrite):
        from bert_jax.runs.submission import write_submission

        write_submission(models, archive, fill, _listed(code))


def clean(
    folder: PathLike | None = None, *, yes: bool = False, all_models: bool = False, cache: bool = False
) -> "Cleaning":
    """Lists what no table or later stage needs. With `yes`, it deletes that.

    The result has the `items`, their `size` in bytes, and the folders `in_use`, which are left alone.
    """
    from bert_jax.results.cleaning import clean

    return clean(None if folder is None else Path(folder).expanduser(), yes, all_models, cache)


def _listed(paths: PathLike | Sequence[PathLike]) -> list[str]:
    return [str(paths)] if isinstance(paths, str | Path) else list(map(str, paths))
