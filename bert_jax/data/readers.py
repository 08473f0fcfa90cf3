"""Reads JSON, Parquet and hub data sets, for corpora and labelled files alike."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from bert_jax.data.limits import MAX_DEPTH, bounded_text
from bert_jax.data.sources import open_seekable
from bert_jax.errors import NetworkError, UserError

Rows = Iterator[tuple[dict[str, Any], str]]  # each one's cells, and where it stands
Select = Callable[[list[str]], list[str]]  # from a table's columns to those that are read

HUB_PREFIX = "hf:"
SHORT_NAMES = {
    "wikitext-103": "Salesforce/wikitext/wikitext-103-raw-v1",
    "wikitext-2": "Salesforce/wikitext/wikitext-2-raw-v1",
    "wikipedia": "wikimedia/wikipedia/20231101.en",
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/([^/:@]+))?(?:@([\w.-]+))?(?::(.+))?")
_BATCH_ROWS = 256
# This copy of CoNLL-2003 keeps the original's tag ids, but not their names.
_CONLL_TAGS = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC", "B-MISC", "I-MISC"]
_LOST_FEATURES = {"lhoestq/conll2003": {"ner_tags": {"_type": "ClassLabel", "names": _CONLL_TAGS}}}


def parse_json(text: str, where: str, strict: bool = True) -> Any:
    """Unless it is `strict`, strings may hold raw control characters."""
    try:
        value = json.loads(text) if strict else json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise invalid_json(error, where) from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        check_depth(value, where)
    return value


def check_depth(value: Any, where: str) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        children = (item for held in level for item in (held.values() if isinstance(held, dict) else held))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return
    raise invalid_json(RecursionError(), where)


def invalid_json(error: Exception, where: str) -> UserError:
    if isinstance(error, RecursionError):
        return UserError(f"{where} nests JSON more than {MAX_DEPTH} levels deep. Flatten it.")
    reason = getattr(error, "msg", error)
    return UserError(
        f"{where} is not valid JSON ({reason}). Correct that line; JSON lines hold an object each."
    )


def parquet_rows(path: Path, select: Select = list) -> Rows:
    import pyarrow.parquet

    with open_seekable(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            saved = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            columns = None if select is list else select(table.schema_arrow.names)
            batches = table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
            yield from _arrow_rows(batches, saved.get("info", {}).get("features", {}), path)
        except (pyarrow.ArrowException, OSError, json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"Can't read {path} as Parquet ({error}). Save or fetch it again.") from None


@dataclasses.dataclass(frozen=True)
class HubData:
    """A data set on the Hugging Face hub, read through the optional `datasets` package."""

    repository: str
    config: str | None = None
    revision: str | None = None
    split: str | None = None  # by default, the training split

    @classmethod
    def parse(cls, path: str) -> "HubData | None":
        """The data set that `path` names, or None for a local path. A local one wins over a short name."""
        if not path.startswith(HUB_PREFIX) and (path not in SHORT_NAMES or Path(path).exists()):
            return None
        name = path.removeprefix(HUB_PREFIX)
        if not (match := _HUB_NAME.fullmatch(SHORT_NAMES.get(name, name))):
            raise UserError(
                f"{path!r} is not a data set's name. Write hf:OWNER/NAME[/CONFIG][@REVISION][:SPLIT] "
                f"or, for a corpus, one of {', '.join(SHORT_NAMES)}."
            )
        return cls(*match.groups())

    def __str__(self) -> str:
        parts = zip((HUB_PREFIX, "/", "@", ":"), dataclasses.astuple(self), strict=True)
        return "".join(mark + part for mark, part in parts if part)

    def rows(self, select: Select = list, streaming: bool = False) -> Rows:
        try:
            import datasets
        except ImportError:
            raise UserError(f"{self} needs the datasets package: pip install datasets.") from None
        options = {"split": self.split or "train", "revision": self.revision, "streaming": streaming}
        try:
            data = datasets.load_dataset(self.repository, self.config, **options)
            features = data.features.to_dict() if data.features else {}  # a stream may not know them
            batches = (x.select(select(x.column_names)) for x in data.with_format("arrow").iter(_BATCH_ROWS))
            yield from _arrow_rows(batches, features | _LOST_FEATURES.get(self.repository, {}), self)
        except UserError:
            raise
        except Exception as error:  # datasets, its HTTP client and pyarrow share no narrower class
            reason = str(error).strip()[:300]
            raise NetworkError(
                f"Can't read {self} ({reason}). Check the name and the network, or name downloaded files."
            ) from error


def _arrow_rows(batches: Iterable[Any], features: dict[str, Any], source: object) -> Rows:
    """Rows with the ids of the hub's ClassLabel features turned into names."""
    classes, prefix = {}, f"{source}:row "
    for column, feature in features.items():
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and element.get("_type") == "ClassLabel":
            classes[column] = element["names"]
    for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
        where = f"{prefix}{number}"
        for column, cell in cells.items():
            if column in classes:
                cells[column] = _class_names(cell, classes[column])
            elif isinstance(cell, str):
                bounded_text(cell, where)
        yield cells, where


def _class_names(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_class_names(item, names) for item in value]
    if value == -1:  # the hub's mark for a hidden or undecided label
        return None
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value
