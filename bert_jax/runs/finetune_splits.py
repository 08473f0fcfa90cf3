"""Which examples of a fine-tuning run train the model, choose its epoch and score it."""

from bert_jax.data.labelled import audit, split_records
from bert_jax.data.labelled.splits import apart_from, content_hashes, refuse_shared_file, seen_before
from bert_jax.data.seen import Seen
from bert_jax.errors import UserError
from bert_jax.runs.folder import RunFolder
from bert_jax.storage import digest
from bert_jax.tasks.base import Records
from bert_jax.training import hosts

Splits = dict[str, Records]

_MOST_HELD_OUT = 5000


def separate(given: Splits, fraction: float, seen: Seen) -> Splits:
    """The splits with a dev part, if they lack one, and with nothing in dev that is in test."""
    splits = dict(given)
    for name in ("dev", "test"):
        if name in given:
            refuse_shared_file(given["train"], given[name], name)
    if "dev" not in given and fraction:
        # What the model knows matters where the held-out part is the one that is reported.
        known = None if "test" in given else seen
        splits["train"], splits["dev"] = split_records(given["train"], fraction, 0, _MOST_HELD_OUT, known)
    if len(splits) == 1:
        raise UserError(
            "Nothing is left to score the model on. Give --dev or --test, or a data.heldout_fraction."
        )
    if splits.keys() >= {"dev", "test"}:
        dev = splits.pop("dev")
        own = apart_from(dev, splits["test"])
        if 2 * len(own) > len(dev):  # or else it is the test data again, and the rest is too little to go by
            splits = {"train": splits["train"], "dev": own, "test": splits["test"]}
    return splits


def data_caveats(splits: Splits, seen: Seen, heldout: bool) -> list[str]:
    """Why the scores may be too high. `heldout` says that the reported split comes from the training data."""
    scored = {name: records for name, records in splits.items() if name != "train"}
    reported = "test" if "test" in scored else "dev"
    caveats = audit(splits.get("train", ()), scored) + seen_before(scored[reported], seen, reported)
    if heldout and not seen.complete:
        caveats.append(
            "The starting model has no record of the examples that it was fine-tuned on. If they are in this "
            "training data, the held-out score is too high: give --test with new examples, or start from "
            "the pretrained model."
        )
    return caveats


def same_heldout(folder: RunFolder, splits: Splits) -> str:
    """A hash of the held-out part. Other code may have held out others, and trained the run on these."""
    heldout = digest(content_hashes(splits["dev"]).tolist())
    checkpoints = folder.path / "checkpoints"

    def differs() -> bool:
        resumes = any(checkpoints.glob("*")) and not (folder.path / "result.json").exists()
        return resumes and (folder.config() or {}).get("heldout_digest") != heldout

    if hosts.ask_writer(differs):
        raise UserError(
            f"The run in {folder.path} began with other held-out examples, so it may have been trained on "
            f"these. Delete {checkpoints} to start it again, or choose another --out."
        )
    return heldout


def seen_after(splits: Splits, seen: Seen) -> Seen:
    chosen_on = splits.get("dev", ()) if "test" in splits else ()
    return seen.adding(content_hashes(splits["train"]), content_hashes(chosen_on))
