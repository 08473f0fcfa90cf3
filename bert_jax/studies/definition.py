"""What a study declares."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

SCALES = ("demo", "small", "paper")
CONTROL, CONTINUED_CONTROL = "no-pretraining", "starting-model"
CONTROLS = (CONTROL, CONTINUED_CONTROL)
AUTO, FIRST_LOOK, MOST_SEEDS = "auto", 3, 1000
DECAY = "decay"

Settings = dict[str, Any]
Grid = dict[str, list[Any]]  # setting -> the values to try
Budget = Literal["steps", "tokens", "flops", "time"]
Direction = Literal["better", "worse", "no-worse", "equal"]


@dataclass(frozen=True)
class Downstream:
    """A task on which each pretrained model is scored, after fine-tuning if it has training data."""

    task: str
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    metrics: tuple[str, ...] = ()  # by default the task's headline metric
    settings: Settings = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    as_paper: bool = False  # the paper's own data and split, so that its scores may stand beside ours
    note: str = ""  # printed with the table

    @property
    def sources(self) -> dict[str, str]:
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return {split: source for split, source in named.items() if source is not None}


@dataclass(frozen=True)
class Claim:
    """A paper's statement about `arm`, set against another arm."""

    text: str
    arm: str
    direction: Direction
    against: str
    margin: float
    metrics: tuple[str, ...] = ()  # by default the study's primary score


@dataclass(frozen=True)
class Study:
    name: str
    scale: str
    question: str
    model: str
    corpus: tuple[str, ...]
    corpus_epochs: float | None  # the corpus is sampled so that the steps make this many
    pretrain: Settings
    finetune: Settings
    arms: dict[str, Settings]  # the first is the baseline
    equal: Budget  # what each arm gets as much of as the baseline
    seeds: int
    finetune_seeds: int
    tasks: dict[str, Downstream]
    control: bool
    paper: dict[str, dict[str, float]]  # arm -> metric -> figure
    paper_source: str
    claims: tuple[Claim, ...]
    notes: tuple[str, ...]
    bundled: bool
    margin: float | None  # a smaller difference in the primary score does not matter
    max_seeds: int
    points: dict[str, Settings]  # by label, of the grid over which each arm is tuned
    looks: tuple[int, ...] = ()  # the numbers of seeds at which it may stop, if they are not fixed
    tuned: dict[str, str] = field(default_factory=dict)  # by arm, the label of its best point
    seed_offset: int = 0
    text_column: str | None = None  # of the corpus
    snapshot_tasks: tuple[str, ...] | None = None  # those that score snapshots; by default all
    branch_at: float | str | None = None  # the share of the steps that all arms share, or DECAY
    file: Path | None = None
    files: dict[Path, bytes] = field(default_factory=dict)  # that define it, as they were read
    is_subset: bool = False  # the command leaves out some of its arms or tasks


def new_study() -> Any:
    """The `ConfigDict` that a study file fills in. Settings are checked when the study is planned."""
    from ml_collections import ConfigDict

    def sections(*names: str) -> ConfigDict:
        return ConfigDict({name: {} for name in names}, type_safe=False)

    # Plain dicts stay plain, because their keys hold dots.
    study = ConfigDict(type_safe=False, convert_dict=False)
    study.question, study.model, study.corpus, study.corpus_epochs = "", "fast-tiny", (), None
    study.pretrain = sections("model", "tokenizer", "data", "masking", "train", "heldout")
    study.finetune = sections("model", "features", "data", "train")
    study.arms, study.grid, study.equal = {}, {}, "steps"
    study.seeds, study.finetune_seeds = 3, 1
    study.max_seeds, study.margin = 10, None
    study.tasks, study.control = {}, True
    study.text_column, study.snapshot_tasks, study.branch_at, study.files = None, None, None, ()
    study.paper, study.paper_source, study.claims, study.notes = {}, "", (), ()
    return study
