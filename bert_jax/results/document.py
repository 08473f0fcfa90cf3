"""Lays a table out as sections of paragraphs, lists and grids, which each format then prints."""

import collections
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from bert_jax.errors import printable
from bert_jax.results import claims, settings, wording
from bert_jax.results.arms import Arm, Run
from bert_jax.results.contrasts import Contrast
from bert_jax.results.scores import FLOOR
from bert_jax.results.table import Row, Table

_TEXT_COLUMNS = ("metric", "arm", "reading", "verdict", "targets")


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
        Section("", [*_opening(table), *_downstream(table)]),
        Section("Warnings", bullets(wording.warnings(table))),
        Section("The paper's claims", _claims(table)),
        Section("Pretraining", _pretraining(table)),
        Section("Settings that differ", _differing_settings(table) if settings_too else []),
        Section("The paper's figures", _paper_figures(table)),
        Section("Notes", bullets(_notes(table))),
    ]
    return [Section(title, [*map(_as_text, blocks)]) for title, blocks in found if blocks]


def _as_text(block: Block) -> Block:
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
    header = [
        name
        for name in sorted(names, key=lambda name: name == "reading")
        if any(record.get(name) for record in records)
    ]
    return Grid(header, [[record.get(name, "") for name in header] for record in records])


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None else format(value, style)


def _difference(found: Contrast | None) -> dict[str, str]:
    if found is None or found.covers is None:
        return {"difference": number(found.estimate.delta if found else None, "+z.4f"), "95% interval": ""}
    low, high = found.estimate.interval()
    mark = wording.ONE_CHECKPOINT * found.one_checkpoint
    return {
        "difference": f"{found.estimate.delta:+z.4f}",
        "95% interval": f"[{low:+z.4f}, {high:+z.4f}]{mark}",
    }


def _opening(table: Table) -> list[str]:
    return wording.titles(table) + ["No run has finished yet."] * (not table.rows)


def _downstream(table: Table) -> list[Block]:
    records = []
    for metric, rows in table.downstream.items():
        records += [
            {
                "metric": metric if row is rows[0] else "",
                "arm": row.arm,
                "n": str(row.n),
                "mean": number(row.mean),
                "sd": number(row.sd),
                "median": number(row.median if table.median else None),
                "paper": number(row.paper, ".3f"),
                **_difference(table.contrast(row)),
                "detectable": number(row.detectable, ".3f"),
                "reading": row.reading,
            }
            for row in rows
        ]
        task, _, name = metric.rpartition("/")
        runs = [run for arm in table.arms.values() for run in arm.finetuning.get(task, []) if run.result]
        majorities = {run.result["metrics"].get("majority_accuracy") for run in runs}
        if name == "accuracy" and len(majorities) == 1 and None not in majorities:
            records.append({"arm": "(majority class)", "mean": number(majorities.pop())})
    return [grid(records), *wording.findings(table)] if records else []


def _claims(table: Table) -> list[Block]:
    blocks: list[Block] = []
    for verdict in table.verdicts:
        blocks.append(f"{wording.claim_statement(verdict.claim)}. {wording.claim_verdict(verdict)}")
        if verdict.evidence:
            blocks.append(grid([_evidence(one) for one in verdict.evidence]))
    if any(x.manifest["scale"] == "demo" and x.manifest["claims"] for x in table.sources):
        blocks.append(
            "No verdict at demo scale: it shows how the study runs, not whether the paper is right."
        )
    return blocks


def _evidence(one: claims.Evidence) -> dict[str, str]:
    verdict = f"{one.verdict}: {one.reason}" if one.reason else one.verdict
    return {
        "metric": one.metric,
        **_difference(one.contrast),
        "seeds needed": one.seeds_needed,
        "verdict": verdict,
    }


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
    if table.timing or own_masking or any(_differs(trained, size) for size in _SIZES.values()):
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
        records = [_losses(table, rows, arm, loss) for arm in arms]
        if floor := rows.get((arms[0].name, FLOOR)):
            records.append({"arm": "(word frequencies)", loss: number(floor.mean)})
        blocks.append(grid(records))
    return blocks


def _losses(table: Table, rows: dict[tuple[str, str], Row], arm: Arm, loss: str) -> dict[str, str]:
    row = rows[arm.name, loss]
    # The loss's training twin shows memorising. Other twins are left to JSON and CSV.
    twins = {f"{kind}_{x}" for kind in ("train", "seen") for x in arm.pretraining_metrics} - {f"train_{loss}"}
    others = [x for x in arm.pretraining_metrics[1:] if x != FLOOR and x not in twins]
    return {
        "arm": arm.name,
        "n": str(row.n),
        loss: number(row.mean),
        "sd": number(row.sd),
        **_difference(table.contrast(row)),
        **{x: number(rows[arm.name, x].mean) for x in others},
        "reading": "" if table.downstream or len(table.arms) == 1 else row.reading,
    }


_SIZES: dict[str, Callable[[Run], float]] = {
    "steps": lambda run: run.config["train"]["steps"],
    "tokens seen": lambda run: run.result["provenance"]["tokens_seen"],
    "tokens per epoch": lambda run: run.result["data"]["epoch_tokens"],
    "epochs": lambda run: run.result["data"]["epochs"],
}
_TIMES: dict[str, Callable[[Run], float]] = {
    "seconds": lambda run: run.result["provenance"]["train_seconds"],
    "tokens/s": lambda run: run.result["metrics"]["tokens_per_second"],
}


def _differs(arms: list[Arm], size: Callable[[Run], float]) -> bool:
    means = [fmean(map(size, arm.pretrained)) for arm in arms]
    return max(means) > 1.05 * min(means)


def _cost(arm: Arm, timing: bool) -> dict[str, str]:
    means = {
        name: fmean(map(x, arm.pretrained)) for name, x in (_SIZES | _TIMES if timing else _SIZES).items()
    }
    return {"arm": arm.name} | {x: number(means[x], ".2f" if x == "epochs" else ",.0f") for x in means}


def _differing_settings(table: Table) -> list[Block]:
    arms = _baseline_first(table)
    return bullets([f"{name}: {', '.join(changes)}" for name, changes in settings.differences(arms).items()])


def _paper_figures(table: Table) -> list[Block]:
    """The figures that have no place beside ours."""
    blocks: list[Block] = []
    beside = {(row.arm, row.metric) for row in table.rows if row.paper is not None}
    for manifest, arms in table.sources:
        records = [
            {"arm": name}
            | {
                metric: f"{figure:.3f}"
                for metric, figure in figures.items()
                if name not in arms or (arms[name].name, metric) not in beside
            }
            for name, figures in manifest["paper"].items()
        ]
        if records := [record for record in records if len(record) > 1]:
            source = f"{manifest['paper_source']}. " if manifest["paper_source"] else ""
            blocks += [
                f"{source}Not measured here on the same task and split, so shown apart.",
                grid(records),
            ]
    return blocks


def _notes(table: Table) -> list[str]:
    downstream = [row for rows in table.downstream.values() for row in rows]
    method = wording.method(table)
    if any(row.detectable is not None for row in downstream):
        method.append('"detectable" is the smallest true difference that would pass four times in five.')
    notes = [" ".join(method)] if method else []
    notes += wording.checkpoint_notes(table) + wording.grid_choices(table) + wording.shared_runs(table)
    if len(loss_groups(table)) < len(_pretrained_arms(table)):
        notes.append(
            "Held-out loss favours arms trained on similar input: it is a diagnostic, not a verdict."
        )
    notes += wording.paper_sources(table) + [note for x in table.sources for note in x.manifest["notes"]]
    return list(dict.fromkeys(notes))
