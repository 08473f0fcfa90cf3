"""The model card of an export: how the model was made, and what it scored."""

import re
from pathlib import Path
from typing import Any

from bert_jax.config.overrides import BOOKKEEPING, flatten
from bert_jax.config.sections import FinetuneConfig, PretrainConfig
from bert_jax.errors import printable
from bert_jax.results import scores, settings
from bert_jax.results.arms import PRETRAINING, Run
from bert_jax.results.document import Block, Section, as_printable, bullets, grid
from bert_jax.results.models import Choice
from bert_jax.results.render import escape, markdown
from bert_jax.results.table import Table
from bert_jax.results.wording import number
from bert_jax.runs.folder import caveats_of, requested_settings

_HEAD = "---\nlibrary_name: transformers\ntags:\n- bert_jax\n---"


def model_card(table: Table, choice: Choice) -> str:
    """Paths are cut to their last part, as the card may be published."""
    manifest, (arm, seed, model, pretraining, task, finetuning) = table.sources[0].manifest, choice
    name, opening = manifest["name"], list[Block]()
    if manifest["scale"]:
        name = " ".join(filter(None, [name, arm.name, task and f"for {task}"]))
        opening = [
            f"Seed {seed} of the arm {arm.name} in the study {manifest['name']}. {manifest['question']}"
        ]
    if not (pretraining or finetuning):
        opening.append(f"This is the checkpoint {_public(model)}, unchanged.")
    runs = [run for run in (pretraining, finetuning) if run]
    caveats = [x.text for x in table.caveats if x.arm == arm.name and x.stage in (PRETRAINING, task)]
    parts = [
        Section("", opening),
        Section("Pretraining", _pretraining(pretraining) if pretraining else []),
        Section("Fine-tuning", _finetuning(finetuning) if finetuning else []),
        Section("The arm's scores in the study", _arm_scores(table, choice) if manifest["scale"] else []),
        Section(
            "Caveats", bullets(list(dict.fromkeys(caveats + [x for y in runs for x in caveats_of(y.result)])))
        ),
        Section("Made with", [_made_with(run) for run in runs[-1:]]),
    ]
    body = markdown([Section(title, [*map(as_printable, x)]) for title, x in parts if x], "## {}")
    return f"{_HEAD}\n\n# {escape(printable(name))}\n\n{body}\n"


def _pretraining(run: Run) -> list[Block]:
    start = _public(run.config["preset_or_model"])
    if not run.config["train"]["steps"]:
        return [f"None: this is {start} before the study's pretraining."]
    recipe = settings.recipe(run._replace(config=run.config | {"preset_or_model": start}))
    corpus = ", ".join(map(_public, run.config["corpus"]))
    heldout = {
        x: value for x, value in scores.pretraining_metrics(run.result).items() if scores.is_heldout(x)
    }
    return [f"{recipe}. The text is {corpus}.", _settings(run), "Scores on held-out text:", _metrics(heldout)]


def _finetuning(run: Run) -> list[Block]:
    config, result = run.config, run.result
    data = "; ".join(f"{split}: {_public(source)}" for split, source in config["sources"].items())
    return [
        f"{_public(config['start'])} was trained for the task {_public(config['task'])}, on "
        f"{result['data']['train']:,} examples ({data}).",
        _settings(run),
        result["notes"][0],
        _metrics({name: x for name, x in result["metrics"].items() if not name.endswith("_per_second")}),
    ]


def _settings(run: Run) -> Block:
    """As they were resolved. Those of the optimiser and the masking are all given."""
    values = flatten({key: x for key, x in run.config.items() if key != "requested"})
    usual = requested_settings(FinetuneConfig() if "task" in run.config else PretrainConfig())
    requested, always = run.config["requested"], ("train.", "masking.", "data.max_length", "seed")
    shown = [
        f"{key}={_public(settings.spelled(value))}"
        for key, value in values.items()
        if key not in BOOKKEEPING and value not in (None, [])
        if key.startswith(always) or (key in usual and requested.get(key, usual[key]) != usual[key])
    ]
    return f"Settings (all others have their defaults): {', '.join(shown)}."


def _metrics(metrics: dict[str, Any]) -> Block:
    return grid(
        [
            {"metric": name, "value": f"{x:,}" if isinstance(x, int) else f"{x:.4f}"}
            for name, x in metrics.items()
        ]
    )


def _arm_scores(table: Table, choice: Choice) -> list[Block]:
    records = [
        {"metric": row.metric, "seeds": str(row.n)}
        | {name: number(x, row.metric in table.in_points) for name, x in [("mean", row.mean), ("sd", row.sd)]}
        for rows in table.downstream.values()
        for row in rows
        if row.arm == choice.arm.name and row.n
    ]
    return ["Over all the arm's pretraining seeds, with scores in points:", grid(records)] if records else []


def _made_with(run: Run) -> str:
    made = run.result["provenance"]
    version = made["versions"]["bert_jax"]
    return f"bert_jax {version} (code {run.code}) on {made['device']}, in {made['precision']}."


def _public(name: str) -> str:
    """A hub's name stays whole."""
    on_hub = name.startswith("hf:") or (re.fullmatch(r"\w[\w.-]*/[\w.@-]+", name) and not Path(name).exists())
    return name if on_hub or "/" not in name else Path(name).name
