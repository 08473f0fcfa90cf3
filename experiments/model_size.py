"""Are larger models better on every task? (BERT, Table 6)"""

from ml_collections import ConfigDict

from bert_jax.studies.definition import Claim
from bert_jax.studies.scales import bert_ablation

METRICS = ("mlm_perplexity", "mnli/accuracy", "mrpc/accuracy", "sst2/accuracy")
TABLE_6 = {  # by layers, width and heads
    (3, 768, 12): (5.84, 0.779, 0.798, 0.884),
    (6, 768, 3): (5.24, 0.806, 0.822, 0.907),
    (6, 768, 12): (4.68, 0.819, 0.848, 0.913),
    (12, 768, 12): (3.99, 0.844, 0.867, 0.929),
    (12, 1024, 16): (3.54, 0.857, 0.869, 0.933),
    (24, 1024, 16): (3.23, 0.866, 0.878, 0.937),
}
DIVISORS = {"demo": (3, 16, 3), "small": (3, 4, 3), "paper": (1, 1, 1)}
NAME = "L{}-H{}-A{}".format


def get_config(scale: str) -> ConfigDict:
    study = bert_ablation(scale, "mnli", "mrpc", "sst2")
    for shape in TABLE_6:
        layers, width, heads = (size // by for size, by in zip(shape, DIVISORS[scale], strict=True))
        if scale != "paper":
            layers, heads = layers + 1, min(heads, 4)
        sizes = {"num_layers": layers, "hidden_size": width, "num_heads": heads}
        sizes["mlp_size"] = width * (4 if scale == "paper" else 2)  # the smaller scales' MLP is gated
        study.arms[NAME(layers, width, heads)] = {"model": sizes}
    if scale != "paper":
        study.pretrain.model.windows = (2, *[0] * 8)
        study.notes += (
            "Each size has a third of the paper's layers, after a first one with a narrow window.",
        )
    study.notes += ("All sizes share one learning rate. The control has the smallest size.",)
    study.paper_source = "Devlin et al. 2019, Table 6: dev sets"
    study.paper = {NAME(*shape): dict(zip(METRICS, row, strict=True)) for shape, row in TABLE_6.items()}
    smallest, _, _, base, _, largest = study.arms
    study.claims = [
        Claim("More layers are better", base, "better", smallest, 0.06),
        Claim("The largest model is better still", largest, "better", base, 0.014),
    ]
    return study
