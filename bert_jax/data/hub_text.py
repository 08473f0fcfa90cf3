"""Text data sets on the Hugging Face hub, streamed through the optional `datasets` package."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_jax.errors import NetworkError, UserError

SHORT_NAMES = {
    "wikitext-103": "Salesforce/wikitext/wikitext-103-raw-v1",
    "wikitext-2": "Salesforce/wikitext/wikitext-2-raw-v1",
    "wikipedia": "wikimedia/wikipedia/20231101.en",
}
_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/([\w.-]+))?(?:@([\w.-]+))?")


@dataclasses.dataclass(frozen=True)
class HubText:
    """The training split of one data set."""

    repository: str
    config: str | None = None
    revision: str | None = None

    @classmethod
    def parse(cls, path: str) -> "HubText | None":
        """The data set that `path` names, or None for a local path. A local one wins over a short name."""
        if not path.startswith("hf:") and (path not in SHORT_NAMES or Path(path).exists()):
            return None
        name = path.removeprefix("hf:")
        if not (match := _NAME.fullmatch(SHORT_NAMES.get(name, name))):
            raise UserError(
                f"{path!r} is not a data set's name. Write hf:OWNER/NAME, hf:OWNER/NAME/CONFIG "
                f"or one of {', '.join(SHORT_NAMES)}."
            )
        return cls(*match.groups())

    def __str__(self) -> str:
        config, revision = f"/{self.config}" * bool(self.config), f"@{self.revision}" * bool(self.revision)
        return f"hf:{self.repository}{config}{revision}"

    def open(self) -> tuple[list[str], Iterator[dict[str, Any]]]:
        """The column names and the rows."""
        rows = self._rows()
        if (first := next(rows, None)) is None:
            raise UserError(f"{self} has no rows in its training split.")
        return list(first), itertools.chain([first], rows)

    def _rows(self) -> Iterator[dict[str, Any]]:
        try:
            import datasets
        except ImportError:
            raise UserError(f"{self} needs the datasets package: pip install datasets.") from None
        try:
            data = datasets.load_dataset(
                self.repository, self.config, split="train", revision=self.revision, streaming=True
            )
            for batch in data.iter(batch_size=256):
                yield from (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
        except Exception as error:  # datasets, its HTTP client and pyarrow share no narrower class
            reason = str(error).strip()[:300]
            raise NetworkError(
                f"Can't read {self} ({reason}). Check the name and the network, or name downloaded files."
            ) from error
