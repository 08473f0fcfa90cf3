"""The report's plots: the differences from the baseline, learning curves, and the scores of snapshots."""

import contextlib
import io
import itertools
import json
import math
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from bert_jax.errors import printable
from bert_jax.results.arms import Arm, Run
from bert_jax.results.document import loss_groups
from bert_jax.results.scores import FLOOR, tokens_seen
from bert_jax.results.table import HIGHER, LOWER, Row, Table
from bert_jax.results.wording import ONE_CHECKPOINT, checkpoint_notes

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # the browser has more fonts
    "svg.hashsalt": "bert_jax",
}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")  # Okabe and Ito
_DASHES = ("-", "--", ":", "-.")
_WIDTH, _PANELS_ACROSS, _MOST_POINTS = 9.5, 3, 200
_BANDS = "Lines are means over seeds, and bands span the lowest to the highest seed."
Curve = tuple[np.ndarray, np.ndarray]  # tokens seen, and the loss or score


class Picture(Figure):
    """Shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        with style():
            self.savefig(content, format="png", dpi=110)
        return content.getvalue()


class Plot(NamedTuple):
    name: str
    caption: str
    figure: Figure


@contextlib.contextmanager
def style() -> Iterator[None]:
    """For making and saving plots."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def by_section(table: Table) -> dict[str, list[Plot]]:
    """All the plots, by the title of their part of the report."""
    return {"": forest(table), "Scores": snapshots(table), "Pretraining": curves(table)}


def forest(table: Table) -> list[Plot]:
    """Of the downstream metrics or, without any, of the held-out loss."""
    metrics = list(table.downstream) or [loss for loss, _ in loss_groups(table)]
    rows = [row for row in table.rows if row.metric in metrics and row.delta is not None]
    # The control is so far off that it would squeeze the arms together.
    rows = [row for row in rows if not table.arms[row.arm].is_control] or rows
    if not rows:
        return []
    metrics = list(dict.fromkeys(row.metric for row in rows))
    arms = [name for name in table.arms if any(row.arm == name for row in rows)]
    down = math.ceil(len(metrics) / _PANELS_ACROSS)
    across = math.ceil(len(metrics) / down)
    line = 0.08 + 0.13 * max(_label(name).count("\n") + 1 for name in arms)
    figure = Picture(figsize=(min(_WIDTH, 3 + 3 * across), 0.3 + down * (0.7 + line * len(arms))))
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, metric in zip(panels, metrics, strict=False):
        axes.axvline(0, color="#888888", linewidth=0.8)
        for row in rows:
            if row.metric == metric:
                _difference(axes, arms.index(row.arm), row, table)
        axes.set_title(printable(metric) + " (points)" * (metric in table.in_points))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color="#eeeeee")
    for axes in panels[len(metrics) :]:
        axes.remove()
    panels[0].set_yticks(range(len(arms)), map(_label, arms))
    panels[0].set_ylim(len(arms) - 0.5, -0.5)
    figure.supxlabel(f"Difference from {printable(table.baseline)}", fontsize=9)
    caption = "Differences with 95% intervals. A filled point passes the correction for many tests."
    caption = " ".join([caption, *checkpoint_notes(table)])
    return [Plot("differences", caption, figure)]


def _label(name: str) -> str:
    return textwrap.fill(printable(name), 32)


def _difference(axes: Axes, place: int, row: Row, table: Table) -> None:
    colour, scale = _COLOURS[0], 100 if row.metric in table.in_points else 1
    if row.ci_low is not None and row.ci_high is not None:
        axes.plot([scale * row.ci_low, scale * row.ci_high], [place, place], color=colour)
        if (found := table.contrast(row)) and found.one_checkpoint:
            axes.annotate(ONE_CHECKPOINT, (scale * row.ci_high, place), color=colour)
    face = colour if row.reading in (HIGHER, LOWER) else "white"
    axes.plot([scale * (row.delta or 0)], [place], "o", color=colour, markerfacecolor=face, markersize=5)


def curves(table: Table) -> list[Plot]:
    """One plot for each group of comparable losses. An arm with no finished run is a group of its own."""
    started = [arm for arm in table.arms.values() if not arm.pretrained and not arm.is_control]
    groups = loss_groups(table) + [(loss, [arm]) for arm in started for loss in _logged_losses(arm)[:1]]
    plots: list[Plot] = []
    for loss, arms in groups:
        logs = {arm.name: [_log(run) for run in arm.pretrained or arm.pretraining] for arm in arms}
        panels = {
            title: drawn
            for title, key in [("Training", f"train/{loss}"), ("Held-out", f"heldout/{loss}")]
            if (drawn := {name: found for name, x in logs.items() if (found := _curves(x, key))})
        }
        if panels:
            name = f"curves-{len(plots) + 1}" if plots else "curves"
            plots.append(Plot(name, _BANDS, _curve_figure(panels, loss, arms, list(table.arms))))
    return plots


def _logged_losses(arm: Arm) -> list[str]:
    """The terms of its objective, or else their total."""
    keys = dict.fromkeys(key for run in arm.pretraining for line in _log(run)[:1] for key in line)
    names = [key.removeprefix("train/") for key in keys if key.startswith("train/") and key.endswith("loss")]
    return sorted(names, key=lambda name: (not name.endswith("lm_loss"), name == "loss"))


def _curve_figure(
    panels: dict[str, dict[str, list[Curve]]], loss: str, arms: list[Arm], order: list[str]
) -> Figure:
    figure, lines = Picture(figsize=(_WIDTH, max(3.4, 0.22 * len(arms)))), dict[str, Any]()
    places = figure.subplots(1, len(panels), squeeze=False).ravel()
    for axes, (title, by_arm) in zip(places, panels.items(), strict=True):
        lines |= _draw_curves(axes, f"{title} {loss}", by_arm, order)
        if unigram := arms[0].all_scores(FLOOR):
            lines["(word frequencies)"] = _draw_level(axes, unigram[0].value)
    return _with_legend(figure, lines)


def snapshots(table: Table) -> list[Plot]:
    """Each score against the tokens of pretraining, up to the finished model's."""
    panels: dict[str, dict[str, list[Curve]]] = {}
    for metric, arm in itertools.product(table.downstream, table.arms.values()):
        if found := _scores_along(arm, metric, 100 if metric in table.in_points else 1):
            panels.setdefault(metric, {})[arm.name] = found
    if not panels:
        return []
    down = math.ceil(len(panels) / _PANELS_ACROSS)
    across = math.ceil(len(panels) / down)
    figure, lines = Picture(figsize=(min(_WIDTH, 2.5 + 3.5 * across), 3 * down)), dict[str, Any]()
    for place, (metric, by_arm) in enumerate(panels.items(), 1):
        axes, points = figure.add_subplot(down, across, place), metric in table.in_points
        lines |= _draw_curves(axes, metric + " (points)" * points, by_arm, list(table.arms), marker="o")
        for arm in table.arms.values():
            if arm.is_control and (values := list(arm.values(metric).values())):
                lines[arm.name] = _draw_level(axes, np.mean(values) * (100 if points else 1))
    caption = f"Scores of snapshots. {_BANDS} A snapshot has not had the rest of the learning rate's decay."
    return [Plot("snapshots", caption, _with_legend(figure, lines))]


def _scores_along(arm: Arm, metric: str, scale: float) -> list[Curve]:
    """Of the seeds that have a score at every step."""
    scored = {step: x.values(metric) for step, x in sorted(arm.snapshots.items()) if metric in x.scores}
    by_step: dict[int | None, dict[int, float]] = dict([*scored.items(), (None, arm.values(metric))])
    runs = {run.config["seed"]: run for run in arm.pretrained}
    if not scored or not (seeds := [x for x in runs if all(x in values for values in by_step.values())]):
        return []
    tokens = np.array([[tokens_seen(runs[x].result, step) for step in by_step] for x in seeds]).mean(0)
    return [(tokens, scale * np.array([values[x] for values in by_step.values()])) for x in seeds]


def _draw_curves(
    axes: Axes, title: str, by_arm: dict[str, list[Curve]], order: list[str], marker: str = ""
) -> dict[str, Any]:
    lines = {}
    for name, seeds in by_arm.items():
        dashes, colour = divmod(order.index(name), len(_COLOURS))
        tokens, values = _aligned(seeds)
        band = np.nanmin(values, 0), np.nanmax(values, 0)
        axes.fill_between(tokens, *band, color=_COLOURS[colour], alpha=0.18, linewidth=0)
        look: dict[str, Any] = {"color": _COLOURS[colour], "linestyle": _DASHES[dashes % len(_DASHES)]}
        look |= {"linewidth": 1.2, "marker": marker, "markersize": 3}
        lines[name] = axes.plot(tokens, np.nanmean(values, 0), **look)[0]
    axes.set(title=printable(title), xlabel="tokens seen")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _draw_level(axes: Axes, value: Any) -> Any:
    return axes.axhline(value, color="#888888", linestyle=":", linewidth=1)


def _with_legend(figure: Figure, lines: dict[str, Any]) -> Figure:
    legend = figure.legend(lines.values(), ["name"] * len(lines), loc="outside right upper", frameon=False)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set_text(_label(name))  # as a label, a name that starts with _ would be left out
    return figure


def _log(run: Run) -> list[dict[str, float]]:
    path = run.path / "metrics.jsonl"
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    return [json.loads(line) for line in lines if line.endswith(b"\n")]  # a live run may be mid-line


def _curves(logs: list[list[dict[str, float]]], key: str) -> list[Curve]:
    found = []
    for log in logs:
        points = np.array(
            [(line["step"], line[key]) for line in log if math.isfinite(line.get(key, math.nan))]
        )
        if len(points) > 1:
            steps, tokens = np.array([(x["step"], x["train/tokens"]) for x in log if "train/tokens" in x]).T
            bins = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _MOST_POINTS))])
            found.append((np.interp(bins[:, 0], steps, tokens), bins[:, 1]))
    return found


def _aligned(seeds: list[Curve]) -> Curve:
    """The losses [seeds, points] at the longest run's points, and NaN where a run has stopped."""
    tokens = max((x for x, _ in seeds), key=lambda x: x[-1])
    # Seeds that ran the same steps see slightly different numbers of tokens.
    return tokens, np.array(
        [np.where(tokens < 1.02 * x[-1], np.interp(tokens, x, y), np.nan) for x, y in seeds]
    )
