"""Every combination of some settings' values."""

import itertools

from bert_jax.errors import UserError
from bert_jax.studies.definition import Grid, Settings

_MOST_POINTS = 1000


def grid_points(grid: Grid) -> dict[str, Settings]:
    """By names such as "rate=0.15 unit=word". An empty grid has one point, with no name."""
    size = 1
    for key, values in grid.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UserError(f"A grid needs a list of values for {key}, not {values!r}.")
        if (size := size * len(values)) > _MOST_POINTS:
            raise UserError(f"A grid can have {_MOST_POINTS:,} points at most. Give it fewer values.")
    endings = [key.rpartition(".")[2] for key in grid]
    names = endings if len(set(endings)) == len(endings) else list(grid)
    points = {}
    for point in itertools.product(*grid.values()):
        name = " ".join(f"{name}={_spelt(value)}" for name, value in zip(names, point, strict=True))
        points[name] = dict(zip(grid, point, strict=True))
    if len(points) < size:
        raise UserError(f"The grid over {', '.join(grid)} lists a value twice. List each once.")
    return points


def _spelt(value: object) -> str:
    # Commas are left to separate the names in --arms.
    if isinstance(value, list | tuple):
        return "+".join(map(_spelt, value))
    return getattr(value, "__name__", str(value))
