"""From dotted keys, as users write them, to checked dataclasses, and from those to content hashes."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from bert_jax.config.references import absolute_reference, is_reference
from bert_jax.config.sections import Numbers
from bert_jax.config.spec import Reference
from bert_jax.errors import UserError, unknown

Config = TypeVar("Config")
Overrides = Mapping[str, Any]

# These change how a run is watched, saved or fitted into memory, and its result by rounding at most.
BOOKKEEPING = (
    "train.checkpoint_every",
    "train.log_every",
    "train.snapshot_every",
    "train.trackers",
    "train.profile",
    "heldout.every",
    "train.accumulation",
    "train.shard",
    "train.remat",
)
# A user's pieces and a teacher count by their content, among the run's inputs.
_NOT_IN_IDENTITY = (*BOOKKEEPING, "masking.function", "heldout.evaluators", "code", "teacher")
_DURATION = {"train.steps", "train.epochs"}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """["a.b=1"] -> {"a.b": "1"}. A prompt keeps its closing space."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment}: write key=value, as in --set train.steps=1000.")
        overrides[key.strip()] = value if key.strip().endswith("prompt") else value.strip()
    return overrides


def same_keys(key: str) -> set[str]:
    """The key, and the one that setting it clears."""
    return {key, key.replace("train.steps", "train.epochs"), key.replace("train.epochs", "train.steps")}


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Nested dataclasses, dicts or ConfigDicts as one dict with dotted keys."""
    items = vars(settings).items() if dataclasses.is_dataclass(settings) else settings.items()
    flat = {}
    for name, value in items:
        if not isinstance(value, type) and (dataclasses.is_dataclass(value) or hasattr(value, "items")):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value
    return flat


def override(config: Config, *layers: Overrides) -> Config:
    """`config` with each layer applied in turn. Only the final combination has to be valid."""
    types_by_key = _field_types(type(config))
    values = flatten(config)
    for layer in map(flatten, layers):
        for key in [key for key, hint in types_by_key.items() if hint == Numbers]:
            named = {x[len(key) + 1 :]: layer.pop(x) for x in list(layer) if x.startswith(f"{key}.")}
            if named:
                layer[key] = (*layer.get(key, values[key]), *named.items())
        for key in layer.keys() - types_by_key.keys():
            raise _unknown_key(key, list(types_by_key))
        typed = {key: _convert(key, value, types_by_key[key]) for key, value in layer.items()}
        durations = {key for key in _DURATION if typed.get(key) is not None}
        if len(durations) == 2:
            raise UserError("Set train.steps or train.epochs, not both. To clear one, set it to None.")
        values |= dict.fromkeys(_DURATION if durations else ()) | typed
    return _build(config, values)


def identity_settings(config: Any) -> dict[str, Any]:
    """The settings that can change a result. Defaults stay out, so that a new setting renames no run."""
    defaults = flatten(type(config)())
    return {
        key: value
        for key, value in flatten(config).items()
        if key not in _NOT_IN_IDENTITY and value != defaults[key] and not isinstance(value, Reference)
    }


def references(config: Any) -> dict[str, str]:
    """A user's own pieces, by setting. Those of a list are numbered."""
    flat = flatten(config)
    flat |= {f"{key}.{i}": x for key in flat if isinstance(flat[key], tuple) for i, x in enumerate(flat[key])}
    return {key: value for key, value in flat.items() if isinstance(value, Reference)}


def _unknown_key(key: str, keys: list[str]) -> UserError:
    # "steps" and "data.steps" are nearer to "train.steps" than their letters suggest.
    by_name = {known.rpartition(".")[2]: known for known in keys}
    named = difflib.get_close_matches(key.rpartition(".")[2], by_name, n=1, cutoff=0.8)
    if named and not difflib.get_close_matches(key, keys, n=1, cutoff=0.85):
        return UserError(f"Unknown setting {key!r}. Did you mean {by_name[named[0]]!r}?")
    return unknown("setting", key, keys)


def _field_types(section: Any, prefix: str = "") -> dict[str, Any]:
    found = {}
    for name, hint in typing.get_type_hints(section).items():
        if dataclasses.is_dataclass(hint):
            found.update(_field_types(hint, f"{prefix}{name}."))
        else:
            found[prefix + name] = hint
    return found


def _build(template: Any, values: Overrides, prefix: str = "") -> Any:
    fields = {
        name: _build(old, values, f"{prefix}{name}.")
        if dataclasses.is_dataclass(old)
        else values[prefix + name]
        for name, old in vars(template).items()
    }
    return type(template)(**fields)


def _convert(key: str, value: Any, hint: Any) -> Any:
    """A Python value, or its spelling on a command line, as the field's type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint == Numbers:
        if isinstance(value, str):
            raise UserError(f"{key} takes numbers by name, as in {key}.NAME=0.5.")
        return tuple(sorted({name: _number(f"{key}.{name}", x, float) for name, x in value}.items()))
    if hint is Reference or (Reference in arguments[1:] and ":" in str(value)):
        if not is_reference(str(value)):
            raise UserError(f"{key} takes a file.py:name or a module:name, not {value!r}.")
        return Reference(absolute_reference(str(value)))
    if origin in (typing.Union, types.UnionType):
        is_none = types.NoneType in arguments and str(value).lower() in ("none", "null")
        return None if is_none else _convert(key, value, arguments[0])
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise unknown(key, value, arguments)
        return str(value).lower()
    if origin is tuple:
        parts = value if isinstance(value, list | tuple) else str(value).strip("()[], ").split(",")
        return tuple(_convert(key, part, arguments[0]) for part in parts if part != "")
    if hint is bool:
        if str(value).lower() not in _BOOLEANS:
            raise UserError(f"{key} must be true or false, not {value!r}.")
        return _BOOLEANS[str(value).lower()]
    return str(value) if hint is str else _number(key, value, hint)


def _number(key: str, value: Any, hint: type) -> int | float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (hint is int and (number % 1 or abs(number) > 2**53)):
        raise UserError(f"{key} must be {'a whole number' if hint is int else 'a number'}, not {value!r}.")
    return hint(number)
