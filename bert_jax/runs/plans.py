"""What plans share. A plan is a checked description of a run, made without training or importing JAX.

Two things tell runs apart. The `identity` hashes what was asked for: the settings and the inputs' contents,
but no paths. The `code` is what answers it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from bert_jax.code.reach import Digests, changed_files
from bert_jax.config.references import absolute_reference, reference_code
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

    @classmethod
    def of(cls, reference: str) -> "Own":
        return cls(absolute_reference(reference), reference_code(reference))

    @property
    def name(self) -> str:
        return self.reference.rpartition(":")[2]


def own_pieces(references: Mapping[str, str]) -> dict[str, Own]:
    return {setting.replace(".", "_"): Own.of(reference) for setting, reference in references.items()}


@dataclass(frozen=True, kw_only=True)
class Plan:
    stage: ClassVar[str]  # its key in ENTRY_POINTS

    package_code: Digests = field(default_factory=dict)
    own: dict[str, Own] = field(default_factory=dict)  # by its key in `inputs`, which has its name
    reuse: bool = False  # accepts a run that other code made or began

    @property
    def identity(self) -> str:
        raise NotImplementedError

    @property
    def code(self) -> Code:
        own: dict[str, Any] = {}
        for key, each in self.own.items():
            for file, value in each.code.items():
                own[file] = digest([own.get(file), key, value])
        return Code(self.package_code, own)
