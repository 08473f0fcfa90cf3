"""Sends a run's settings and log to Weights & Biases or MLflow. Each reads its own environment variables."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from bert_jax.config.overrides import flatten
from bert_jax.errors import UserError
from bert_jax.storage import read_json, read_versioned, write_json

FORMAT_VERSION = 1
_PROJECT = "bert_jax"


class Tracker(Protocol):
    id: str

    def log(self, step: int, values: dict[str, float]) -> None: ...
    def close(self, finished: bool) -> None: ...


class Wandb:
    def __init__(self, folder: Path, name: str, settings: dict[str, Any], id: str | None) -> None:
        import wandb

        # A process trains many runs, so its console and its machine's load belong to none of them.
        own = wandb.Settings(
            console="off", quiet=True, x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True
        )
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=os.environ.get("WANDB_DIR", folder),
            name=name,
            job_type=settings["kind"],
            config=settings,
            id=id,
            resume="allow" if id else None,
            reinit="create_new",
            settings=own,
        )
        self.id = self._run.id
        # Its own step can't go back, as ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: dict[str, float]) -> None:
        self._run.log({"step": step} | values)

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class Mlflow:
    def __init__(self, folder: Path, name: str, settings: dict[str, Any], id: str | None) -> None:
        import mlflow
        from filelock import FileLock

        from bert_jax.cache import cache_dir

        # Workers that start together would all create the database and the experiment.
        with FileLock(cache_dir() / ".mlflow.lock"):
            self._client = mlflow.MlflowClient()
            title = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            found = self._client.get_experiment_by_name(title)
            experiment = found.experiment_id if found else self._client.create_experiment(title)
        self.id = id or self._client.create_run(experiment, run_name=name).info.run_id
        self._client.update_run(self.id, "RUNNING")
        if id is None:
            params = [mlflow.entities.Param(_plain(key), str(x)[:6000]) for key, x in settings.items()]
            self._client.log_batch(self.id, params=params)

    def log(self, step: int, values: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(_plain(name), value, now, step) for name, value in values.items()]
        # In the background, so that a slow or absent server neither delays nor ends the training.
        self._client.log_batch(self.id, metrics, synchronous=False)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self.id, "FINISHED" if finished else "KILLED")


_TRACKERS: dict[str, Callable[..., Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}


def _plain(name: str) -> str:
    """MLflow refuses names such as ndcg@10."""
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


def open_tracker(kind: str, folder: Path, title: str) -> Tracker:
    """A resumed run carries on under the id that `trackers.json` has for it."""
    config, record = read_json(folder / "config.json"), folder / "trackers.json"
    known = read_versioned(record, FORMAT_VERSION) if record.is_file() else {}
    ids = known["ids"] if known.get("identity") == config["identity"] else {}
    settings = flatten({key: x for key, x in config.items() if key not in ("requested", "format_version")})
    name = folder.resolve().name if title in ("pretrain", config.get("task")) else title
    try:
        tracker = _TRACKERS[kind](folder, name, settings | {"folder": str(folder.resolve())}, ids.get(kind))
    except Exception as error:  # the libraries and their HTTP clients share no narrower class
        raise UserError(
            f"{kind} can't track {title} ({error}). Set it up, or drop train.trackers."
        ) from error
    head = {"format_version": FORMAT_VERSION, "identity": config["identity"]}
    write_json(record, head | {"ids": ids | {kind: tracker.id}})
    return tracker
