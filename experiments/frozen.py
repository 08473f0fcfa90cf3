"""Are frozen features nearly as good as fine-tuning? (BERT, Table 7)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import bert_ablation, scaled_tasks

FROZEN_F1 = {
    "embeddings": 0.910,
    "second-last": 0.956,
    "last": 0.949,
    "weighted4": 0.959,
    "concat4": 0.961,
    "weighted": 0.955,
}


def get_config(scale: str) -> ConfigDict:
    study = bert_ablation(scale)
    head = {"finetune.freeze": True, "finetune.features.head": "linear" if scale == "demo" else "bilstm"}
    study.arms = {"fine-tuned": {"finetune.freeze": False}}
    study.arms |= {layers: head | {"finetune.features.layers": layers} for layers in FROZEN_F1}
    if scale == "demo":
        study.tasks = {"era": study.tasks["era"] | {"task": "classify", "settings": {"train.epochs": 3}}}
    else:
        # No grid: each arm takes the default learning rate for its kind of training.
        study.tasks = {"ner": scaled_tasks("small", "ner")["ner"]}
        length = 512 if scale == "paper" else 128
        # About as many words in a step as 32 sentences have, or twice that.
        sizes = {"data.max_length": length, "train.batch_size": 4}
        study.tasks["ner"]["settings"] |= {"data.context": "document"} | sizes
        study.pretrain.tokenizer.lowercase = False
        study.notes = ("Unlike the paper: each kind of training has one learning rate.",)
    if scale == "paper":
        study.arms = {
            name: arm | {"checkpoint": "google-bert/bert-base-cased"} for name, arm in study.arms.items()
        }
        study.arms["fine-tuned-large"] = {"checkpoint": "google-bert/bert-large-cased"}
    study.paper_source = "Devlin et al. 2019, Table 7: CoNLL-2003 dev"
    scores = {"fine-tuned": 0.964, "fine-tuned-large": 0.966} | FROZEN_F1
    study.paper = {arm: {"ner/f1": f1} for arm, f1 in scores.items()}
    study.claims = [
        Claim("The last four layers come close to fine-tuning", "concat4", "no-worse", "fine-tuned", 0.005),
        Claim("They beat the last layer alone", "concat4", "better", "last", 0.012),
    ]
    return study
