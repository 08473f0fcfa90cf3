"""Runs what a study still lacks."""

import logging
import math
import time
from pathlib import Path

from bert_jax.data.hub_text import HubText
from bert_jax.data.labelled.typed_tables import HUB_PREFIX
from bert_jax.data.pretraining import PretrainingData
from bert_jax.errors import DivergedError, UserError
from bert_jax.runs.execute import execute, on_one_cpu, rehearse_finetuning, rehearse_pretraining
from bert_jax.runs.finetune_plan import FinetunePlan
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import PretrainPlan
from bert_jax.studies.definition import Study
from bert_jax.studies.planning import Cell
from bert_jax.studies.workers import default_workers, run_in_workers

logger = logging.getLogger(__name__)

_TINY_WEIGHTS = 1_000_000

Run = tuple[str, PretrainPlan | FinetunePlan, Path]


def pending(cells: list[Cell]) -> list[Run]:
    """The title, plan and folder of each run that has not ended, after the run that it starts from."""
    runs: dict[Path, Run] = {}
    for cell in cells:
        if not RunFolder(cell.folder).failure():
            title = f"{cell.arm}, seed {cell.seed}"
            runs.setdefault(cell.folder, (title, cell.pretrain, cell.folder))
            for name, repeats in cell.finetunes.items():
                for plan, folder in repeats:
                    runs.setdefault(folder, (f"{title}, {name}", plan, folder))
    return [run for folder, run in runs.items() if RunFolder(folder).state() in ("waiting", "started")]


def rehearse(study: Study, cells: list[Cell], download: bool) -> list[list[str]]:
    """Refuses all that can be refused before any training. Returns each arm's steps, tokens and epochs."""
    if not download and (remote := [path for path in study.corpus if HubText.parse(path)]):
        logger.warning(f"Not checked, as it is on the hub: {', '.join(remote)}, and all that depends on it.")
        return []
    rows = []
    compares_masks = any(arm.keys() & {"masking.mode", "masking.copies"} for arm in study.arms.values())
    for cell in {cell.arm: cell for cell in cells}.values():
        corpus, data = rehearse_pretraining(cell.pretrain)
        for name, ((plan, _), *_) in cell.finetunes.items():
            if not download and any(source.startswith(HUB_PREFIX) for source in plan.sources.values()):
                logger.warning(f"Not checked, as it is on the hub: the data of the task {name}.")
            else:
                rehearse_finetuning(plan, cell.pretrain.config.model, corpus.tokenizer)
        if not cell.pretrain.untrained:
            if compares_masks:
                _require_repeats(cell.arm, data)
            rows.append(
                [cell.arm, f"{data.steps:,}", f"{data.steps * data.tokens_per_step:,}", f"{data.epochs:.2f}"]
            )
    return rows


def _require_repeats(arm: str, data: PretrainingData) -> None:
    masking = data.config.masking
    if masking.mode == "static" and data.epochs <= masking.copies:
        short_by = (masking.copies + 1) / data.epochs
        raise UserError(
            f"In {data.epochs:.2g} epochs, no mask of the arm {arm} repeats (it has {masking.copies}), so it "
            f"is dynamic masking by another name. Set train.steps to {math.ceil(data.steps * short_by)} or "
            f"more, or data.max_tokens to {int(data.num_tokens / short_by)} or less."
        )


def run_all(runs: list[Run], cells: list[Cell], workers: int | None) -> None:
    """Tiny models on a CPU train side by side. Others train one after another, each on all devices."""
    chains: dict[Path, list[Run]] = {}
    for number, (title, plan, folder) in enumerate(runs, 1):
        start = Path(plan.model) if isinstance(plan, FinetunePlan) else folder
        chains.setdefault(start, []).append((f"[{number}/{len(runs)}] {title}", plan, folder))
    tiny = all(cell.pretrain.config.model.block_weights < _TINY_WEIGHTS for cell in cells)
    if runs and (tiny or (workers or 1) > 1) and on_one_cpu():
        run_in_workers(_run_chain, list(chains.values()), min(workers or default_workers(), len(chains)))
    else:
        for chain in chains.values():
            _run_chain(chain)


def _run_chain(runs: list[Run]) -> None:
    """A pretraining run and those that start from it. If one diverges, the study goes on."""
    for title, plan, folder in runs:
        began = time.monotonic()
        try:
            result = execute(plan, folder, title)
        except DivergedError as error:
            logger.warning(str(error))
            if isinstance(plan, PretrainPlan):
                return
        else:
            shown = result.get("headline", "mlm_loss")
            score = f"{shown} {result['metrics'][shown]:.3f}, " if shown in result["metrics"] else ""
            logger.info(f"{title}: {score}{time.monotonic() - began:.0f} s")
