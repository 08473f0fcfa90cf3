"""Lays a table out as sections of paragraphs, lists and grids, which each format then prints."""

import collections
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from bert_jax.errors import printable
from bert_jax.results import claims, settings, wording
from bert_jax.results.arms import Arm, Run
from bert_jax.results.scores import FLOOR, in_points, is_heldout
from bert_jax.results.table import BASELINE, UNCLEAR, Row, Table
from bert_jax.results.wording import number

_TEXT_COLUMNS = ("metric", "arm", "reading", "targets")


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    @property
    def numeric(self) -> list[bool]:
        return [name not in _TEXT_COLUMNS for name in self.header]


class Bullets(NamedTuple):
    items: list[str]


Block = str | Grid | Bullets


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def sections(table: Table, settings_too: bool = False) -> list[Section]:
    """Those that have something to say. Several sources always show how their settings differ."""
    settings_too = settings_too or len(table.sources) > 1
    found = [
        Section("", _opening(table)),
        Section("Warnings", bullets(wording.warnings(table))),
        Section("Scores", _downstream(table)),
        Section("The paper's claims", bullets(verdicts(table))),
        Section("Pretraining", _pretraining(table)),
        Section("Settings that differ", _differing_settings(table) if settings_too else []),
        Section("The paper's other scores", _paper_scores(table)),
        Section("Notes", bullets(_notes(table))),
    ]
    return [Section(title, [*map(as_printable, blocks)]) for title, blocks in found if blocks]


def as_printable(block: Block) -> Block:
    """Names are the user's, and may hold what a terminal would obey."""
    if isinstance(block, Grid):
        header, *rows = ([*map(printable, row)] for row in [block.header, *block.rows])
        return Grid(header, rows)
    return Bullets([*map(printable, block.items)]) if isinstance(block, Bullets) else printable(block)


def bullets(items: list[str]) -> list[Block]:
    return [Bullets(items)] if items else []


def grid(records: list[dict[str, str]]) -> Grid:
    """Without the columns that are empty throughout."""
    names = dict.fromkeys(name for record in records for name in record)
    header = [name for name in names if any(record.get(name) for record in records)]
    return Grid(header, [[record.get(name, "") for name in header] for record in records])


def _opening(table: Table) -> list[Block]:
    heading, sentences = wording.findings(table)
    findings: list[Block] = [heading, Bullets(sentences)] if sentences else []
    return [*wording.titles(table), *findings, *["No run has finished yet."] * (not table.rows)]


def _scores(table: Table, row: Row, mean: str = "mean") -> dict[str, str]:
    points, found = row.metric in table.in_points, table.contrast(row)
    mark = wording.ONE_CHECKPOINT * bool(found and found.one_checkpoint)
    ends = ", ".join(number(end, points, signed=True) for end in (row.ci_low, row.ci_high))
    return {
        "arm": row.arm,
        "n": str(row.n),
        mean: number(row.mean, points),
        "sd": number(row.sd, points),
        "median": number(row.median if table.median else None, points),
        "paper": number(row.paper, points),
        "difference": number(row.delta, points, signed=True),
        "95% interval": f"[{ends}]{mark}" if row.ci_covers else "",
    }


def _downstream(table: Table) -> list[Block]:
    records = []
    for metric, rows in table.downstream.items():
        for row in rows:
            quiet = metric != table.primary and row.reading in (BASELINE, UNCLEAR)
            name = {"metric": metric if row is rows[0] else ""}
            records.append(name | _scores(table, row) | {"reading": "" if quiet else row.reading})
        task = table.stage_of[metric]
        runs = [run for arm in table.arms.values() for run in arm.finetuning.get(task, []) if run.result]
        majorities = {run.result["metrics"].get("majority_accuracy") for run in runs}
        if metric == f"{task}/accuracy" and len(majorities) == 1 and None not in majorities:
            records.append({"arm": "(majority class)", "mean": number(majorities.pop(), True)})
    return [grid(records)] if records else []


def verdicts(table: Table) -> list[str]:
    lines = [wording.claim_verdict(table, verdict) for verdict in table.verdicts]
    if any(claims.is_demo(x.manifest) and x.manifest["claims"] for x in table.sources):
        lines.append("No verdict at demo scale: its models are far too small to test a paper's claim.")
    return lines


def _pretrained_arms(table: Table) -> list[Arm]:
    """The baseline first. Of arms that differ only in fine-tuning, one stands for all."""
    found: dict[frozenset[tuple[str, str]], Arm] = {}
    for arm in _baseline_first(table):
        if arm.pretrained:
            found.setdefault(frozenset(run.origin for run in arm.pretrained), arm)
    return list(found.values())


def _baseline_first(table: Table) -> list[Arm]:
    return sorted(table.arms.values(), key=lambda arm: arm.name != table.baseline)


def loss_groups(table: Table) -> list[tuple[str, list[Arm]]]:
    """The arms whose losses are comparable, each group with the name of its held-out loss."""
    groups = collections.defaultdict(list)
    for arm in _pretrained_arms(table):
        for loss in arm.pretraining_metrics[:1]:
            groups[loss, arm.scored_on[loss]].append(arm)
    return [(loss, arms) for (loss, _), arms in groups.items()]


def _pretraining(table: Table) -> list[Block]:
    trained = _pretrained_arms(table)
    if not trained:
        return []
    blocks: list[Block] = [f"{trained[0].name}: {settings.recipe(trained[0].pretrained[0])}."]
    if len(trained) < sum(bool(arm.pretrained) for arm in table.arms.values()):
        blocks.append("Pretraining that several arms share is shown under the first.")
    own_masking = any(arm.pretrained[0].config["masking"].get("function") for arm in trained[1:])
    if table.timing or own_masking or _budgets_differ(trained):
        masks = [{"targets": settings.masking(arm.pretrained[0]) * own_masking} for arm in trained]
        blocks.append(grid([_cost(arm, table.timing) | x for arm, x in zip(trained, masks, strict=True)]))
    groups = loss_groups(table)
    if len(groups) > 1:
        blocks.append(
            "Losses can't be compared between these blocks: their tokenizer, objective, held-out text or "
            "length differs."
        )
    rows = {(row.arm, row.metric): row for row in table.rows}
    for loss, arms in groups:
        controls = [arm for arm in table.arms.values() if arm.is_control and loss in arm.scores]
        shown = arms + [arm for arm in controls if arm.scored_on[loss] == arms[0].scored_on[loss]]
        records = [_losses(table, rows, arm, loss) for arm in shown]
        if floor := rows.get((arms[0].name, FLOOR)):
            records.append({"arm": "(word frequencies)", loss: number(floor.mean, False)})
        blocks.append(grid(records))
    return blocks


def _losses(table: Table, rows: dict[tuple[str, str], Row], arm: Arm, loss: str) -> dict[str, str]:
    """Of training metrics, the loss's shows memorising. Others with a held-out twin are left to JSON."""
    heldout = list(filter(is_heldout, arm.pretraining_metrics))
    twins = tuple(f"train_{name.rpartition('_')[0] or name}" for name in heldout)
    others = [
        name
        for name in arm.pretraining_metrics[1:]
        if name == f"train_{loss}" or not (name == FLOOR or name.startswith(("seen_", *twins)))
    ]
    means = {name: number(rows[arm.name, name].mean, name in table.in_points) for name in others}
    return _scores(table, rows[arm.name, loss], mean=loss) | means


_SIZES: dict[str, Callable[[Run], float]] = {
    "steps": lambda run: run.config["train"]["steps"],
    "tokens seen": lambda run: run.result["provenance"]["tokens_seen"],
    "epochs": lambda run: run.result["data"]["epochs"],
}
_TIMES: dict[str, Callable[[Run], float]] = {
    "seconds": lambda run: run.result["provenance"]["train_seconds"],
    "tokens/s": lambda run: run.result["metrics"]["tokens_per_second"],
}


def _budgets_differ(arms: list[Arm]) -> bool:
    """Epochs matter only once text is repeated."""
    sizes = [[max(1, fmean(map(size, arm.pretrained))) for arm in arms] for size in _SIZES.values()]
    return any(max(means) > 1.05 * min(means) for means in sizes)


def _cost(arm: Arm, timing: bool) -> dict[str, str]:
    means = {
        name: fmean(map(x, arm.pretrained)) for name, x in (_SIZES | _TIMES if timing else _SIZES).items()
    }
    return {"arm": arm.name} | {x: format(means[x], ".2f" if x == "epochs" else ",.0f") for x in means}


def _differing_settings(table: Table) -> list[Block]:
    arms = _baseline_first(table)
    return bullets([f"{name}: {', '.join(changes)}" for name, changes in settings.differences(arms).items()])


def _paper_scores(table: Table) -> list[Block]:
    """Those that have no place beside ours."""
    blocks: list[Block] = []
    beside = {(row.arm, row.metric) for row in table.rows if row.paper is not None}
    for manifest, arms in table.sources:
        records = [
            {"arm": name}
            | {
                metric: number(score, in_points(metric, [score]))
                for metric, score in cited.items()
                if name not in arms or (arms[name].name, metric) not in beside
            }
            for name, cited in manifest["paper"].items()
        ]
        if records := [record for record in records if len(record) > 1]:
            source = f"{manifest['paper_source']}. " if manifest["paper_source"] else ""
            blocks += [
                f"{source}Not measured here on the same task and split, so shown apart.",
                grid(records),
            ]
    return blocks


def _notes(table: Table) -> list[str]:
    notes = wording.notes(table) + wording.checkpoint_notes(table) + wording.shared_runs(table)
    if not table.downstream and len(loss_groups(table)) < len(_pretrained_arms(table)):
        notes.append("Held-out loss favours arms trained on similar input. Tasks would judge more fairly.")
    notes += wording.paper_sources(table) + [note for x in table.sources for note in x.manifest["notes"]]
    return list(dict.fromkeys(notes))
