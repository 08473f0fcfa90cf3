"""Do large batches help, at equal tokens? (RoBERTa, Table 3)"""

from ml_collections import ConfigDict

from bert_jax.config.presets import preset
from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import roberta_ablation

METRICS = ("mlm_perplexity", "mnli/accuracy", "sst2/accuracy")
TABLE_3 = {
    "batch-1x": (3.99, 0.847, 0.927),
    "batch-8x": (3.68, 0.852, 0.929),
    "batch-32x": (3.77, 0.846, 0.928),
}


def get_config(scale: str) -> ConfigDict:
    study = roberta_ablation(scale, "mnli", "sst2")
    study.pretrain.data.format, study.pretrain.nsp, study.equal = "doc-sentences", False, "tokens"
    train, rates = study.pretrain.train, [1e-4, 7e-4, 1e-3]
    if scale == "paper":
        study.notes += (
            "Assumed: doc-sentences, whose scores in Table 2 are those of this table's first row.",
            "The paper tunes each arm's warm-up and does not give it: here all have BERT's 10,000 steps. "
            "Assumed: both large batches have Adam's beta2 at 0.98, as the paper advises for stability.",
        )
    else:
        train.update(batch_size=train.batch_size // 4, steps=train.steps * 4)
        rates = [preset(study.model)["train.learning_rate"] * factor for factor in (0.5, 1, 1.5)]
        study.notes += ("The batches keep the paper's ratios. Their learning rates are untuned guesses.",)
    study.arms = {
        f"batch-{factor}x": {"train.batch_size": train.batch_size * factor, "train.learning_rate": rate}
        for factor, rate in zip((1, 8, 32), rates, strict=True)
    }
    if scale == "paper":
        for factor in (8, 32):
            study.arms[f"batch-{factor}x"] |= {"train.beta2": 0.98, "train.warmup": train.warmup * factor}
    study.paper_source = "Liu et al. 2019, Table 3: BERT-base at batch 256, 2K and 8K, dev sets"
    study.paper = {arm: dict(zip(METRICS, row, strict=True)) for arm, row in TABLE_3.items()}
    study.claims = [Claim("A batch 8 times as large is better", "batch-8x", "better", "batch-1x", 0.004)]
    return study
