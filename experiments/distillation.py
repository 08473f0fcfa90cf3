"""Does a published teacher's distribution teach more than the masked token alone?

Hinton et al. 2015, arXiv 1503.02531; in pretraining, Sanh et al. 2019, arXiv 1910.01108.
"""

from ml_collections import ConfigDict

from bert_jax.studies.scales import roberta_ablation

TEACHERS = {
    "demo": "google/bert_uncased_L-2_H-128_A-2",
    "small": "distilbert/distilbert-base-uncased",
    "paper": "google-bert/bert-base-uncased",
}


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "mnli", "sst2", "squad")
    study.pretrain.data.format, study.pretrain.nsp = "doc-sentences", False
    study.pretrain.tokenizer.kind = TEACHERS[scale]
    if scale == "paper":
        study.pretrain.model.num_layers = 6
    study.arms = {
        "mlm": {"objective": "mlm"},
        "distilled": {"objective": "distillation", "teacher": TEACHERS[scale]},
    }
    study.notes += (
        "Both arms have the teacher's tokenizer and take the same steps. The teacher's own cost is not "
        "counted, and it may have been trained on the held-out text.",
        "Unlike DistilBERT, the student starts from random weights and has no loss on its hidden states, "
        "so the study tests no claim of that paper's.",
    )
    return study
