"""What the short studies share. They score on none of the splits that the record reports."""

from ml_collections import ConfigDict

from bert_jax.studies.definition import new_study
from bert_jax.studies.public_data import DATA_DIR

TEXT = f"{DATA_DIR}/wikipedia_en", f"{DATA_DIR}/gutenberg_books"
_EWT, _QNLI = f"{DATA_DIR}/ud_english_ewt/en_ewt-ud", f"{DATA_DIR}/pair_subsets/QNLI"
TASKS = {
    "swaps": {"task": "swapped-words"},
    "pos": {"task": "probe/tag", "train": f"{_EWT}-dev.conllu.gz", "dev": f"{_EWT}-test.conllu.gz"},
    "names": {
        "task": "probe/tag",
        "train": f"{DATA_DIR}/conll2003/eng.testa",
        "settings": {"data.heldout_fraction": 0.4},
    },
    "qnli": {
        "task": "glue/qnli",
        "train": f"{_QNLI}/train.json.gz",
        "dev": f"{_QNLI}/dev.json",
        "settings": {"train.epochs": 1, "train.learning_rate": 5e-4, "data.max_length": 128},
    },
}


def short_study(*tasks: str) -> ConfigDict:
    study = new_study()
    study.model, study.corpus, study.control = "fast-tiny", TEXT, False
    study.pretrain.train.update(batch_size=16, steps=300)
    study.pretrain.heldout.max_tokens = 32_768
    study.tasks = {name: TASKS[name] for name in tasks}
    return study
