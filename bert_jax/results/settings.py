"""The settings in which arms differ, and the recipe in a sentence."""

import json
from typing import Any

from bert_jax.config.overrides import flatten
from bert_jax.config.sections import FinetuneConfig, PretrainConfig
from bert_jax.results.arms import PRETRAINING, Arm, Run
from bert_jax.runs.folder import requested_settings

_BOOKKEEPING = ("format_version", "identity", "kind", "requested", "seed")
Settings = dict[str, dict[str, Any]]  # by stage: pretraining, or a task


def recipe(run: Run) -> str:
    config, data = run.config, run.result["data"]
    model, train = config["model"], config["train"]
    size = f"{model['num_layers']}×{model['hidden_size']}, vocabulary {model['vocab_size']:,}"
    sample = "" if config["data"]["max_tokens"] is None else f"a {data['epoch_tokens']:,}-token sample of "
    return (
        f"{config['preset_or_model']} ({size}), {train['optimizer']} at {train['learning_rate']:g}, "
        f"{masking(run)}, {run.result['provenance']['precision']}; "
        f"{train['steps']:,} steps of {train['batch_size']}×{config['data']['max_length']} tokens, "
        f"{data['epochs']:.2f} epochs of {sample}a corpus of {data['corpus_tokens']:,} tokens"
    )


def masking(run: Run) -> str:
    """A user's function need not follow `masking.rate`, so its share is the measured one."""
    settings, share = run.config["masking"], run.result["data"].get("target_share")
    if settings.get("function"):
        return "own masking" if share is None else f"{share:.0%} masking (measured)"
    return "no masks" if "lm_loss" in run.result["metrics"] else f"{settings['rate']:.0%} masking"


def differences(arms: list[Arm]) -> dict[str, list[str]]:
    """By arm, as `key=value`. Each stage's first arm lists all that varies, and the others their changes."""
    settings = {arm.name: _settings(arm) for arm in arms if not arm.is_control}
    shown: dict[str, dict[str, None]] = {name: {} for name in settings}
    for stage in dict.fromkeys(stage for stages in settings.values() for stage in stages):
        having = {name: stages[stage] for name, stages in settings.items() if stage in stages}
        first = next(iter(having.values()))
        for key in dict.fromkeys(key for values in having.values() for key in values):
            if any(values.get(key) != first.get(key) for values in having.values()):
                for name, values in having.items():
                    if values is first or values.get(key) != first.get(key):
                        shown[name][f"{key}={spelled(values.get(key))}"] = None
    return {name: list(changes) for name, changes in shown.items() if changes}


def _settings(arm: Arm) -> Settings:
    found: Settings = {}
    if configs := [run.config for run in arm.pretraining if run.config]:
        found[PRETRAINING] = of_pretraining(configs[0]) | {"seed": sorted(arm.seeds)}
    for task, runs in arm.finetuning.items():
        if config := next((run.config for run in runs if run.config), None):
            found[task] = of_finetuning(config, with_model=not arm.pretraining)
            if arm.pretraining:
                del found[task]["finetune.seed"]  # follows the pretraining seed
    return found


def of_pretraining(config: dict[str, Any]) -> dict[str, Any]:
    """Without the seed. A setting that is newer than the run had its default."""
    stored = flatten({key: value for key, value in config.items() if key not in _BOOKKEEPING})
    values = stored | requested_settings(PretrainConfig()) | stored
    return {key: value for key, value in values.items() if key != "seed"}


def of_finetuning(config: dict[str, Any], with_model: bool) -> dict[str, Any]:
    """As requested: the resolved settings would repeat the architecture."""
    values = requested_settings(FinetuneConfig()) | config["requested"] | config["sources"]
    values |= {"model": config["start"]} if with_model else {}
    return {f"finetune.{key}": value for key, value in values.items()}


def spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(spelled, value))
    return value if isinstance(value, str) else json.dumps(value)
