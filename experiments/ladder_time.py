"""What does each step from BERT to ModernBERT to the fast recipe give, at equal time?"""

from ml_collections import ConfigDict

from bert_jax.studies.loading import study_config


def get_config(scale: str) -> ConfigDict:
    study = study_config("ladder", scale)
    study.equal = "time"
    study.notes += (
        "Each arm takes as many steps as fit in the first arm's time, at speeds measured beforehand. "
        "`table --timing` shows the time that each took.",
    )
    return study
