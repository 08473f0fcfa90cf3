"""The top-level statements that a name depends on, across modules."""

from collections.abc import Callable, Iterable
from typing import Any

from bert_jax.code.modules import Module, Modules
from bert_jax.code.statements import Statement
from bert_jax.storage import digest

Digests = dict[str, str]  # for each file, a hash of what counts in it; for each library, its version


def changed_files(*pairs: tuple[Digests, Digests]) -> str:
    """Those that differ within any pair, for a message."""
    files = sorted({file for old, new in pairs for file in old | new if old.get(file) != new.get(file)})
    return ", ".join(files[:5]) + f" and {len(files) - 5} more" * (len(files) > 5)


class Reach:
    """A function or class counts whole. It errs towards too much, but can't see a name made at run time."""

    def __init__(self, modules: Modules, entries: Iterable[tuple[Module, str]]) -> None:
        self._modules = modules
        self.reached: dict[Module, set[int]] = {}  # for each module that runs, the statements that count
        self._libraries: dict[str, str] = {}  # the versions of those that a user's code calls
        # A list of work and not recursion, as chains of uses can be long.
        self._work: list[tuple[Any, ...]] = []
        self._seen: set[tuple[Any, ...]] = set()
        for module, name in entries:
            if module.name:
                self._follow(module, f"{module.name}.{name}")
            else:
                self._later(self._load, module)
                self._later(self._use, module, name)
        while self._work:
            step, *given = self._work.pop()
            step(*given)

    def digests(self) -> Digests:
        found = dict(self._libraries)
        for module, indices in sorted(self.reached.items(), key=lambda item: item[0].name):
            counted = [module.statements[index].digest for index in sorted(indices)]
            if counted or not module.is_python:
                # A file may be both run by its path and imported.
                found[module.file] = digest([found.get(module.file), counted or module.source.hex()])
        return found

    def _later(self, step: Callable[..., None], *given: Any) -> None:
        if (item := (step, *given)) not in self._seen:
            self._seen.add(item)
            self._work.append(item)

    def _load(self, module: Module) -> None:
        """Importing a module runs its imports, its effects and its decorators, whatever is used of it."""
        self.reached.setdefault(module, set())
        for index, statement in enumerate(module.statements):
            if statement.kind == "effect" or any(self._may_register(module, x) for x in statement.decorators):
                self._later(self._count, module, index)
            elif statement.kind == "import":
                self._load_imports(module, statement)

    def _load_imports(self, module: Module, statement: Statement) -> None:
        for name in map(module.absolute, statement.loads):
            if self._is_followed(module, name):
                for found, _ in self._modules.along(name):
                    self._later(self._load, found)

    def _count(self, module: Module, index: int) -> None:
        self.reached.setdefault(module, set()).add(index)
        statement = module.statements[index]
        self._load_imports(module, statement)
        for name in statement.uses:
            self._later(self._use, module, name)
            self._follow_aliases(module, statement, name)

    def _use(self, module: Module, name: str) -> None:
        """An empty name is the module itself, of which anything may be used."""
        if not name:
            for bound in module.binders:
                self._later(self._use, module, bound)
        for index in module.binders.get(name.partition(".")[0], []) + module.binders.get("*", []):
            self._later(self._count, module, index)
            self._follow_aliases(module, module.statements[index], name)

    def _follow_aliases(self, module: Module, statement: Statement, name: str) -> None:
        head = name.partition(".")[0]
        for alias, target in statement.aliases:
            if alias == head:
                self._follow(module, target + name.removeprefix(head))
            elif alias == "*":
                self._follow(module, target.removesuffix("*") + name)

    def _follow(self, importer: Module, name: str) -> None:
        if self._is_followed(importer, name := importer.absolute(name).removesuffix("*").rstrip(".")):
            for module, rest in self._modules.along(name):
                self._later(self._load, module)
                self._later(self._use, module, ".".join(rest))
        elif not importer.is_ours and (version := self._modules.library(name)):
            self._libraries[f"the library {name.partition('.')[0]}"] = version

    def _is_followed(self, importer: Module, name: str) -> bool:
        top = self._modules.find(name.partition(".")[0])
        if top is None or top.is_ours:
            return top is not None
        # Spares the search for what installed each of our own dependencies.
        if importer.is_ours and "-packages/" in str(top.path or top.folders):
            return False
        return self._modules.library(name) is None

    def _may_register(self, module: Module, decorator: str) -> bool:
        """One that is not a library's may put what it decorates into a table, which others read."""
        binders = module.binders.get(decorator.partition(".")[0], [])
        return any(
            statement.kind != "import" or self._is_followed(module, module.absolute(statement.aliases[0][1]))
            for statement in (module.statements[index] for index in binders)
        )
