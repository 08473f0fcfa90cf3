"""Our side of the training rows, through the Python API with the command line's process settings."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import bert_jax
from benchmarks import worker
from benchmarks.files import read_json, read_lines
from benchmarks.worker import Figures, Steps
from bert_jax.config.spec import EncoderSpec, HeadSpec
from bert_jax.data.corpus import Corpus
from bert_jax.data.labelled import Columns
from bert_jax.runs.pretrain_plan import plan_pretraining
from bert_jax.studies.forecast import matmul_rate

_RUN = Path("run")
_LOG = _RUN / "metrics.jsonl"
_SLOW_LOWERING = 0.1  # seconds: only a whole model takes so long


class Compilations:
    """Counts and times XLA's compilations, or their loading from the cache."""

    def __init__(self, after_model: Callable[[], None] = lambda: None) -> None:
        bert_jax.tune_process()
        import jax

        self.count, self.seconds, self._is_model, self._after_model = 0, 0.0, False, after_model
        jax.monitoring.register_event_duration_secs_listener(self._hear)

    def _hear(self, event: str, seconds: float, **details: Any) -> None:
        if event.endswith("jaxpr_to_mlir_module_duration"):
            self._is_model = seconds > _SLOW_LOWERING
        elif event.endswith("backend_compile_duration"):
            self.count, self.seconds = self.count + 1, self.seconds + seconds
            if self._is_model:
                self._after_model()

    def start(self, working: float) -> Figures:
        """Divides the process's time so far, less that spent `working`."""
        return {"compilation": self.seconds, "startup": worker.age() - self.seconds - working}


def matrix_rate() -> Figures:
    matmul_rate()
    worker.take_turn()
    devices, rates = zip(*(matmul_rate() for _ in range(3)), strict=True)
    return {"values": np.divide(rates, 1e9), "value": max(rates) / 1e9, "note": devices[0]}


def export_untrained(preset: str, corpus: str, settings: dict[str, Any], out: str) -> Figures:
    from bert_jax.models.bundle import Bundle
    from bert_jax.models.initialization import init_params
    from bert_jax.models.model import Transformer

    config, tokenizer = (
        plan_pretraining([corpus], preset, [settings], Columns()).config,
        Corpus.open(corpus).tokenizer,
    )
    spec, heads = replace(config.model, vocab_size=tokenizer.vocab_size), HeadSpec(mlm=True, nsp=config.nsp)
    params = init_params(Transformer(spec, heads), config.seed)
    bert_jax.Model(Bundle(spec, heads, params, tokenizer, task="mlm")).export(out)
    return {}


def pretrain(preset: str, corpus: str, settings: dict[str, Any], steps: Steps, cold: bool = False) -> None:
    spec = plan_pretraining([corpus], preset, [settings], Columns()).config.model

    def describe(tokens_per_step: float) -> Figures:
        from bert_jax.backend.hardware import detect_backend

        backend = detect_backend(spec)
        return {"note": f"{backend.precision}, {backend.attention} attention"}

    def train(settings: dict[str, Any]) -> None:
        bert_jax.pretrain(corpus, preset, _RUN, settings=settings)

    _time_steps(train, settings, steps, cold, describe)


def finetune(
    task: str, start: str, train: str, settings: dict[str, Any], steps: Steps, cold: bool = False
) -> None:
    def describe(tokens_per_step: float) -> Figures:
        spec = EncoderSpec(**read_json(_RUN / "config.json")["model"])
        return {"flops_per_unit": spec.token_flops(tokens_per_step / settings["train.batch_size"])}

    def run(settings: dict[str, Any]) -> None:
        bert_jax.finetune(task, start, train, _RUN, settings=settings)

    _time_steps(run, settings, steps, cold, describe)


def time_to_loss(corpus: str, settings: dict[str, Any], gain: float) -> Figures:
    """Seconds in steps until the held-out loss is first `gain` under that of the word frequencies."""
    bert_jax.tune_process()
    bert_jax.pretrain(corpus, "fast-tiny", _RUN, settings=settings | {"train.log_every": 1})
    lines, weights = read_lines(_LOG), bert_jax.load(_RUN).params
    seconds = {line["step"]: _seconds_so_far(line) for line in lines if "train/tokens" in line}
    for line in filter(lambda line: "heldout/mlm_loss" in line, lines):
        step, reached = line["step"], line["heldout/unigram_loss"] - line["heldout/mlm_loss"]
        if reached >= gain:
            note = f"{reached:.2f} nats under at step {step:,}, {_count(weights):,} weights"
            return {"values": [seconds[step]], "note": note}
    return {"error": f"only {reached:.2f} nats under after {seconds[step]:.0f} s"}


def _count(weights: Any) -> int:
    return sum(map(_count, weights.values())) if isinstance(weights, dict) else weights.size


def _seconds_so_far(line: dict[str, float]) -> float:
    return line["train/tokens"] / line["train/tokens_per_second"]


def _time_steps(
    train: Callable[[dict[str, Any]], None],
    settings: dict[str, Any],
    steps: Steps,
    cold: bool,
    describe: Callable[[float], Figures],
) -> None:
    """Reads the run's log, and ends the process at the last timed step."""
    # The turn begins once the step has compiled and before it runs, when it holds little memory.
    compilations = Compilations(after_model=lambda: worker.take_turn() if _LOG.exists() else None)

    def logged(steps: int) -> list[dict[str, float]]:
        while not _LOG.exists() or (text := _LOG.read_text()).count("\n") < steps:
            time.sleep(0.1)
        return [json.loads(line) for line in text.split("\n")[:steps]]

    def watch() -> None:
        start = compilations.start(working=_seconds_so_far(logged(1)[0]))
        if not Path("go").exists():
            worker.finish({"error": "began its steps out of turn", "again": True})
        lines = logged(sum(steps))
        start["compilation"] = compilations.seconds  # later steps may have had other shapes
        if cold:
            worker.finish(start | {"values": []})
        tokens = np.diff([0, *(line["train/tokens"] for line in lines)])
        seconds = np.diff([0, *map(_seconds_so_far, lines)])
        losses = [sum(x for name, x in line.items() if name.endswith("loss")) for line in lines]
        figures = worker.step_figures(tokens, seconds, losses, steps[0])
        flops = lines[-1].get("train/model_flops_per_second", 0) / lines[-1]["train/tokens_per_second"]
        worker.finish(figures | start | {"flops_per_unit": flops} | describe(tokens.mean()))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    train(settings | {"train.log_every": 1})
    watcher.join(5)
    raise RuntimeError(f"{_LOG} lacks some steps.")
