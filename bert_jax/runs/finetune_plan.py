"""Plans a fine-tuning run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bert_jax.cache import file_digest
from bert_jax.code.stages import stage_code
from bert_jax.config.overrides import Overrides, identity_settings, override, references
from bert_jax.config.references import is_reference, load_reference
from bert_jax.config.sections import FinetuneConfig
from bert_jax.data.labelled import Columns
from bert_jax.data.labelled.beir import beir_files, beir_folder
from bert_jax.data.labelled.choices import archive_part
from bert_jax.data.prepare import CorpusRequest
from bert_jax.data.readers import HUB_PREFIX
from bert_jax.data.sources import find_files
from bert_jax.errors import UserError
from bert_jax.hub.folder import named_pieces, read_config
from bert_jax.hub.locate import locate, model_digest
from bert_jax.runs.scoring_plan import check_splits, heldout_identity, is_scoring
from bert_jax.runs.spec import RunSpec, own_pieces, require_as_planned
from bert_jax.storage import digest


@dataclass(frozen=True, kw_only=True)
class FinetuneSpec(RunSpec):
    stage = "finetune"

    config: FinetuneConfig
    task: str
    sources: dict[str, str]  # "train", and perhaps "dev" and "test"; only "test" if nothing is trained
    columns: Columns
    corpora: tuple[CorpusRequest, ...] = ()  # for a task that is made from their held-out text

    @property
    def identity(self) -> str:
        settings = identity_settings(self.config)
        settings.pop("data.miner", None)  # it counts by its content, among the inputs
        task = None if "task" in self.inputs else self.task.lower()
        # Stored runs are found by this hash, so its form, with the 1, stays.
        return digest(["finetune", 1, task, settings, self.inputs])

    def require_unchanged(self) -> None:
        for split, source in self.sources.items():
            require_as_planned(source, _as_read(source, self.columns) == self.inputs[split])
        if self.corpora:
            require_as_planned("The corpus", heldout_identity(self.corpora) == self.inputs["test"])
        if self.parent is None:  # or else the model's identity is that of the run that makes it
            require_as_planned(self.model, model_digest(locate(self.model)) == self.inputs["model"])


def plan_finetuning(
    task: str,
    model: str,
    sources: Mapping[str, str | Path | None],
    layers: Sequence[Overrides],
    columns: Columns,
    model_identity: str | None = None,
    pieces: Mapping[str, str] | None = None,
    corpora: tuple[CorpusRequest, ...] = (),
) -> FinetuneSpec:
    """A study gives `model_identity` and the model's own `pieces`, as it plans before the model exists."""
    config = override(FinetuneConfig(), *layers)
    named = {split: str(source) for split, source in sources.items() if source is not None}
    own = load_reference(task) if is_reference(task) else None
    kind = task.lower() if own is None else getattr(own, "name", "")
    if is_scoring(task):
        check_splits(task, named)
    elif not getattr(own, "trains", kind not in ("similarity", "retrieve")):
        if named.keys() != {"test"}:
            raise UserError(
                f"The task {task} scores a model as it is, so it takes only test data. "
                "Use `evaluate`, or train with the task embed."
            )
    elif "train" not in named:
        raise UserError(f"The task {task} needs training data. Only similarity and retrieve do without.")
    train = named.get("train", "")
    if task.lower().removeprefix("probe/").startswith("glue/") and (
        Path(train).is_dir() or train.startswith(HUB_PREFIX)
    ):
        named.setdefault("dev", train.rpartition(":")[0] if train.count(":") > 1 else train)
    inputs = {split: _as_read(source, columns) for split, source in named.items()}
    inputs |= {"test": heldout_identity(corpora)} if corpora else {}
    inputs["model"] = model_identity or model_digest(locate(model))
    if kind == "rerank" and any(map(beir_folder, named.values())):
        inputs["miner"] = model_digest(locate(config.data.miner))
    if model_identity is None:
        pieces = named_pieces(model, read_config(locate(model)), config.code)
    config = replace(config, code=tuple(each.rpartition(":")[0] for each in (pieces or {}).values()))
    found = own_pieces({**(pieces or {}), **references(config), **({"task": task} if own else {})})
    inputs |= {key: each.name for key, each in found.items()}
    paths, code = tuple(named.values()), stage_code("finetune")
    run = FinetuneSpec(config=config, task=task, model=model, sources=named, columns=columns, inputs=inputs)
    trains = "train" in named and not is_scoring(task)
    return replace(run, trains=trains, corpora=corpora, data_paths=paths, package_code=code, own=found)


def _as_read(source: str, columns: Columns) -> str:
    return digest([source_identity(source), identity_settings(columns)])


def source_identity(source: str) -> str:
    if source.startswith(HUB_PREFIX):
        return source
    if archive := archive_part(source):
        return digest([file_digest(archive[0]), archive[1]])
    if folder := beir_folder(source):
        # The names say which judgements are whose split.
        files = [(str(path.relative_to(folder)), file_digest(path)) for path in beir_files(folder)]
        return digest([files, None if Path(source).expanduser().is_dir() else Path(source).name])
    return digest([file_digest(path) for path in find_files([source])])
