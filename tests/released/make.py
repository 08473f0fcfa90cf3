"""Made files/, with a checkout of commit 1d3844b: `python -m tests.released.make CHECKOUT/launch.py`.

They stand for what users have stored, so never make them again with later code.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.commands import launch
from tests.corpora import write_stories

FILES = Path(__file__).parent / "files"
TEXTS = ["the cat licks the milk", "the dog gnaws the bones at night", "the cow chews by the river"]
MASKED = "the cat licks the [MASK]"

_TRAIN = {"precision": "float32", "train.batch_size": 4, "train.steps": 6, "train.checkpoint_every": 3}
_PRETRAIN = _TRAIN | {
    "model.hidden_size": 8,
    "model.num_heads": 1,
    "model.mlp_size": 8,
    "model.num_layers": 1,
    "model.max_positions": 32,
    "data.max_length": 32,
    "heldout.max_tokens": 256,
    "train.learning_rate": 0.02,
}
_FINETUNE = _TRAIN | {"train.learning_rate": 0.02}
# Each folder, with the function of `bert_jax` that makes it and its arguments.
RUNS = {
    "adamw": ("pretrain", {"corpus": "corpus", "model": "bert-tiny", "settings": _PRETRAIN}),
    "muon": ("pretrain", {"corpus": "corpus", "model": "fast-tiny", "settings": _PRETRAIN}),
    "tuned": (
        "finetune",
        {"task": "classify", "model": "adamw", "train": "train.csv", "dev": "dev.csv", "settings": _FINETUNE},
    ),
}
_STUDY = """from bert_jax.studies.definition import new_study


def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.control = "stories.jsonl", 2, False
    study.pretrain = {pretrain}
    study.finetune = {finetune}
    study.arms = {{"slow": {{"train.learning_rate": 0.001}}, "fast": {{}}}}
    study.tasks = {{"animal": {{"task": "classify", "train": "train.csv", "dev": "dev.csv"}}}}
    return study
"""
_PREDICT = f"""import json, sys
sys.path.insert(0, sys.argv[1])
import bert_jax
load = lambda name: bert_jax.load(name, "float32")
masks = {{name: load(name).fill_mask({MASKED!r}) for name in ("adamw", "muon")}}
print(json.dumps(masks | {{"tuned": load("tuned").predict({TEXTS!r})}}))
"""


def make(launcher, cache):
    def run(*words, program=(sys.executable, launcher)):
        done = launch(FILES, *words, program=program, BERT_JAX_CACHE=cache)
        assert done.returncode == 0, done.stderr
        return done.stdout

    FILES.mkdir()
    write_stories(FILES / "stories.jsonl", 12)
    for name, place in (("train", "at home"), ("dev", "by the river")):
        rows = (f"the {x} {f'{place} ' * count},{x}\n" for count in range(1, 5) for x in ("cat", "dog"))
        (FILES / f"{name}.csv").write_text("text,label\n" + "".join(rows))
    run("prepare", "stories.jsonl", "--out", "corpus", "--vocab-size", 80, "--heldout-fraction", 0.2)
    for out, (command, given) in RUNS.items():
        options = [f"--{key}={value}" for key, value in given.items() if key not in ("task", "settings")]
        options += [f"--set={key}={value}" for key, value in given["settings"].items()]
        run(command, *[given["task"]] if "task" in given else [], "--out", out, *options)
    pretrain = _PRETRAIN | {"tokenizer.vocab_size": 80, "train.optimizer": "adamw"}
    (FILES / "rates.py").write_text(_STUDY.format(pretrain=pretrain, finetune=_FINETUNE))
    run("run", "rates.py", "--out", "study", "--workers", 1)
    figures = {
        "predictions": json.loads(run("-c", _PREDICT, Path(launcher).parent, program=[sys.executable])),
        "tables": {out: json.loads(run("table", out, "--format", "json")) for out in ("study", *RUNS)},
    }
    (FILES / "figures.json").write_text(json.dumps(figures))
    for pattern in ("**/.*", "**/events.*", "*/checkpoints/6", "study/*/*/checkpoints"):
        for path in list(FILES.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for checkpoint in FILES.glob("*/checkpoints/3"):
        _forget_path(checkpoint)


def _forget_path(checkpoint):
    """The one edit: Orbax notes where on the machine it wrote."""
    note, record = "state/commit_success.txt", json.loads((checkpoint / "progress.json").read_text())
    (checkpoint / note).write_text((checkpoint / note).read_text().replace(f"{FILES}/", ""))
    record["files"][note] = hashlib.sha256((checkpoint / note).read_bytes()).hexdigest()[:16]
    del record["checksum"]
    record["checksum"] = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]
    (checkpoint / "progress.json").write_text(json.dumps(record))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(sys.argv[1]).resolve(), folder)
