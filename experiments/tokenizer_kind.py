"""Does the kind of tokenizer matter, at one vocabulary size?"""

from ml_collections import ConfigDict

from bert_jax.studies.scales import roberta_ablation


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "mnli", "sst2", "squad")
    study.pretrain.data.format, study.pretrain.nsp = "doc-sentences", False
    study.arms = {kind: {"tokenizer.kind": kind} for kind in ("wordpiece", "sentencepiece", "bpe")}
    study.notes += (
        "Each tokenizer is trained on the corpus, in lower case. The arms see equal numbers of tokens, "
        "so one with longer tokens sees more text.",
    )
    return study
