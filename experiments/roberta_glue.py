"""What do the released RoBERTa models score on GLUE? (RoBERTa, Tables 5 and 8)"""

from ml_collections import ConfigDict

from bert_jax.errors import UserError
from bert_jax.studies.definition import Claim, new_study
from bert_jax.studies.public_data import public_task
from bert_jax.studies.scales import scaled_tasks

# Metric -> the dev scores of the base and the large model.
PUBLISHED = {
    "mnli/accuracy": (0.876, 0.902),
    "qnli/accuracy": (0.928, 0.947),
    "qqp/accuracy": (0.919, 0.922),
    "rte/accuracy": (0.787, 0.866),
    "sst2/accuracy": (0.948, 0.964),
    "mrpc/accuracy": (0.902, 0.909),
    "cola/matthews": (0.636, 0.680),
    "stsb/pearson": (0.912, 0.924),
}
GRID = {"train.learning_rate": [1e-5, 2e-5, 3e-5], "train.batch_size": [16, 32]}


def get_config(scale: str) -> ConfigDict:
    if scale == "demo":
        raise UserError("roberta-glue has no demo: it needs the released models. Use --scale small or paper.")
    study, sizes = new_study(), ("base", "large")[: 1 + (scale == "paper")]
    study.arms = {f"roberta-{size}": {"checkpoint": f"FacebookAI/roberta-{size}"} for size in sizes}
    study.finetune.train.update(warmup=0.06, weight_decay=0.1, beta2=0.98, clip_norm=0.0)
    study.notes = (
        "Assumed: Adam's beta2 is 0.98 and gradients are not clipped, as in pretraining; the paper's MRPC "
        "and QQP scores are accuracies, and STS-B's is Pearson's.",
    )
    if scale == "paper":
        study.finetune.train.epochs, study.finetune_seeds = 10, 5
        tasks = (metric.split("/") for metric in PUBLISHED)
        study.tasks = {task: public_task(task, metrics=metric, grid=GRID) for task, metric in tasks}
        study.claims = [Claim("The large model is better", "roberta-large", "better", "roberta-base", 0.026)]
        study.notes += (
            "Unlike the paper: the last epoch is scored, not the best on dev, and no task starts from MNLI.",
        )
    else:
        study.finetune.train.learning_rate, study.finetune_seeds = 2e-5, 3
        study.tasks = scaled_tasks(scale, "sst2", "mrpc", "stsb", "mnli")
        study.tasks["stsb"]["metrics"] = "pearson"
        study.notes += ("Unlike the paper: one learning rate, and far fewer steps.",)
    study.paper_source = "Liu et al. 2019, Tables 5 and 8: dev sets, median of 5 seeds"
    study.paper = {
        arm: {key: row[index] for key, row in PUBLISHED.items()} for index, arm in enumerate(study.arms)
    }
    return study
