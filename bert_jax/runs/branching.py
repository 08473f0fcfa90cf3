"""A run that takes over another's weights, optimiser state and place in the data, at one step."""

import shutil

from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.runs.pretrain_plan import Branch
from bert_jax.storage import atomic
from bert_jax.training import hosts
from bert_jax.training.checkpoints import Checkpoints
from bert_jax.training.run import TRUNK


def start_from_trunk(branch: Branch, folder: RunFolder) -> None:
    """Unless it has a checkpoint of its own, it gets the trunk's, and so resumes the trunk's run."""

    def has_checkpoint() -> bool:
        own, kept = Checkpoints(folder.path), Checkpoints(branch.trunk / TRUNK)
        if own.newest_sound() is None and kept.newest_sound() == branch.step:
            # The loop drops the lines after the step.
            shutil.copyfile(branch.trunk / "metrics.jsonl", folder.path / "metrics.jsonl")
            with atomic(own.folder / str(branch.step)) as draft:
                shutil.copytree(kept.folder / str(branch.step), draft)
        return own.newest_sound() is not None

    if not hosts.ask_writer(has_checkpoint):
        raise UserError(
            f"The trunk {branch.trunk} has lost its checkpoint of step {branch.step}. "
            "Delete that folder and repeat the command, which trains it again."
        )


def late_switch(branch: Branch | None, steps: int) -> list[str]:
    if branch is None:
        return []
    return [
        f"This tests a late switch: the first {branch.step:,} of {steps:,} steps are those of the first arm "
        "under the same seed. Settings that hold from the start may do otherwise."
    ]
