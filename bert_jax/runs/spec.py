"""A `RunSpec` is a checked description of a run, which is made without training or importing JAX.

Two things tell runs apart. The `identity` hashes what was asked for: the settings and the inputs' contents,
but no paths. The `code` is what answers it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from bert_jax.code.reach import Digests, changed_files
from bert_jax.config.references import absolute_reference, reference_code
from bert_jax.errors import UserError
from bert_jax.storage import digest


@dataclass(frozen=True)
class Code:
    """Empty for a run of the first release, which kept no record."""

    package: Digests = field(default_factory=dict)
    own: Digests = field(default_factory=dict)  # what the user's references reach
    corpus: str = ""  # the hash of the part of the package that prepared the run's raw text
    begun_by: str | None = None  # the digest of other code, from whose work this one carried on

    @property
    def digest(self) -> str:
        return digest([self.package, sorted(self.own.values()), self.begun_by])

    def stamp(self, identity: str) -> str:
        """Equal for runs that were asked the same and answered by the same code."""
        return digest([identity, self.digest]) if self.package else identity

    def continued_by(self, code: "Code") -> "Code":
        if replace(self, begun_by=None).digest == code.digest:
            return self
        return replace(code, corpus=self.corpus, begun_by=self.digest)

    def difference(self, code: "Code") -> str:
        """Why this is not `code`, for a message."""
        if not self.package:
            return "an earlier release, which kept no record of its code"
        files = changed_files((self.package, code.package), (self.own, code.own))
        return f"changed since: {files}" if files else "begun by one code and resumed by another"


class Own(NamedTuple):
    """A user's function or class."""

    reference: str
    code: Digests

    @property
    def name(self) -> str:
        return self.reference.rpartition(":")[2]


def own_pieces(named: Mapping[str, str]) -> dict[str, Own]:
    return {key.replace(".", "_"): Own(absolute_reference(x), reference_code(x)) for key, x in named.items()}


def require_as_planned(name: str, is_unchanged: bool) -> None:
    """A worker or a cluster's job starts long after the launcher that planned its run."""
    if not is_unchanged:
        raise UserError(f"{name} has changed since the run was planned. Repeat the command.")


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """Its two kinds are `PretrainSpec` and `FinetuneSpec`."""

    stage: ClassVar[str]  # its key in ENTRY_POINTS

    config: Any = None
    model: str = ""  # a preset, or the model to start from
    inputs: dict[str, str] = field(default_factory=dict)  # the identities of its data, models and own pieces
    trains: bool = True  # or else it only saves or scores the model as it is
    data_paths: tuple[str, ...] = ()
    package_code: Digests = field(default_factory=dict)
    own: dict[str, Own] = field(default_factory=dict)  # by its key in `inputs`, which has its name
    reuse: bool = False  # accepts a run that other code made or began
    folder: Path = Path()
    title: str = ""
    parent: Path | None = None  # in a study, the folder of the run that makes its model
    trunk: Path | None = None  # the folder of the run from which that one branches
    arm: str = ""

    @property
    def identity(self) -> str:
        raise NotImplementedError

    @property
    def pretrains(self) -> bool:
        return self.stage == "pretrain" and self.trains

    @property
    def group_key(self) -> Hashable | None:
        """All but the seed, the rate and the starting weights. None for a run that must train alone."""
        train = self.config.train
        if not self.trains or train.shard or train.parallel == "pmap":
            return None
        # A frozen model's features can fill a disk, so a group holds those of only one.
        inputs = self.inputs if getattr(self.config, "freeze", False) else self.inputs | {"model": ""}
        inputs = inputs | {"trunk": ""}
        config = replace(self.config, seed=0, train=replace(train, learning_rate=1.0))
        return getattr(self, "task", None), config, tuple(sorted(inputs.items()))

    def fixed(self, precision: str, corpus_code: str | None) -> Self:
        """With what is settled only where and when the run begins."""
        return replace(self, config=replace(self.config, precision=precision))

    @property
    def code(self) -> Code:
        own: dict[str, Any] = {}
        for key, each in self.own.items():
            for file, value in each.code.items():
                own[file] = digest([own.get(file), key, value])
        return Code(self.package_code, own)
