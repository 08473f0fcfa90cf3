"""The corpus, model, recipe and downstream tasks that a study starts from at each scale."""

from typing import Any

from bert_jax.data.demo import demo_folder
from bert_jax.studies.definition import new_study
from bert_jax.studies.public_data import WIKIPEDIA, WIKITEXT, public_task

UNTUNED = "Unlike the paper, which tunes them for each setting: all arms have BERT's rate and warm-up."

# BERT's fine-tuning recipes. It has none for RACE, which takes RoBERTa's.
_GLUE_RECIPE = {
    "settings": {"data.max_length": 128, "train.epochs": 3},
    "grid": {"train.learning_rate": [2e-5, 3e-5, 4e-5, 5e-5]},
}
_PAPER_RECIPES: dict[str, dict[str, Any]] = {
    "squad": {"settings": {"train.epochs": 3, "train.learning_rate": 5e-5}},
    "squad2": {"settings": {"train.epochs": 2, "train.learning_rate": 5e-5, "train.batch_size": 48}},
    "race": {
        "settings": {
            "train.epochs": 4,
            "train.learning_rate": 1e-5,
            "train.batch_size": 16,
            "train.warmup": 0.06,
            "train.weight_decay": 0.1,
        },
        "note": "RACE is fine-tuned as in RoBERTa's Table 10, but with BERT's beta2 and gradient clipping.",
    },
    "ner": {"settings": {"train.epochs": 3}, "grid": {"train.learning_rate": [2e-5, 3e-5, 5e-5]}},
}
# Steps where the training set is large, so that the cost is the same for a subset.
_SMALL_DURATIONS = {"sst2": {"train.steps": 1000}, "mnli": {"train.steps": 560}}


def base_study(scale: str) -> Any:
    """A `ConfigDict` that lacks only arms."""
    study = new_study()
    {"demo": _demo, "small": _small, "paper": _paper}[scale](study)
    return study


def scaled_tasks(scale: str, *names: str) -> dict[str, Any]:
    """Public tasks with the scale's recipe: the papers' at "paper", else a short one."""
    if scale == "paper":
        return {name: public_task(name, **_PAPER_RECIPES.get(name, _GLUE_RECIPE)) for name in names}
    return {
        name: public_task(
            name,
            settings={"data.max_length": 128} | _SMALL_DURATIONS.get(name, {"train.epochs": 4}),
            as_paper=name != "mnli",  # its steps cover a twentieth of the training set
        )
        for name in names
    }


def roberta_ablation(scale: str, *paper_tasks: str) -> Any:
    """The base of the RoBERTa paper's ablations, which keep BERT's recipe but for the length."""
    study = base_study(scale)
    study.pretrain.objective = "mlm"  # the papers', whatever the preset's
    if scale == "paper":
        study.tasks = scaled_tasks(scale, *paper_tasks)
    return study


def bert_ablation(scale: str, *paper_tasks: str) -> Any:
    """The base of the BERT paper's ablations: pairs with NSP, and at its own scale a short first phase."""
    study = roberta_ablation(scale, *paper_tasks)
    study.pretrain.data.format, study.pretrain.nsp = "segment-pair", True
    if scale == "paper":
        study.pretrain.data.update(short_length=128, short_share=0.9)
        study.pretrain.model.activation = "gelu_tanh"
        study.notes += (
            "Unlike BERT's own code: Adam corrects its bias, and no pair is cut short at random.",
        )
    return study


def _demo(study: Any) -> None:
    folder = demo_folder()
    study.model, study.corpus = "fast-demo", folder / "corpus.jsonl"
    study.pretrain.data.update(max_length=64, heldout_fraction=0.06)
    study.pretrain.train.update(batch_size=16, steps=450)
    study.pretrain.heldout.max_tokens = 32_768
    study.seeds = 5
    eras = {"train": folder / "era-train.jsonl", "dev": folder / "era-test.jsonl"}
    study.tasks = {
        "swaps": {"task": "swapped-words"},
        "next": {"task": "next-sentence"},
        "moved": {"task": "probe/swapped-words"},
        "era": {"task": "probe/classify", **eras},
    }


def _small(study: Any) -> None:
    study.model, study.corpus = "fast-mini", WIKITEXT
    study.pretrain.data.max_length = 128
    study.pretrain.train.update(batch_size=32, steps=2000)
    study.tasks = scaled_tasks("small", "sst2", "mrpc", "stsb", "mnli")
    study.notes = (
        "At this scale the text is Wikipedia alone, and the default models have no segment embeddings: "
        "they tell a pair's texts apart by [SEP].",
    )


def _paper(study: Any) -> None:
    study.model, study.corpus = "bert-base", WIKIPEDIA
    study.pretrain.tokenizer.kind = "google-bert/bert-base-uncased"
    study.pretrain.data.max_length = 512
    study.pretrain.train.update(batch_size=256, steps=1_000_000, warmup=0.01)
    study.seeds, study.finetune_seeds = 1, 5
    study.tasks = scaled_tasks("paper", "mnli", "sst2")
    study.notes = (
        "One pretraining seed can't show how much two pretrainings of one arm differ, and that may be more "
        "than the paper's effect. For that, give --seeds 3 or more.",
        "Unlike the papers: Wikipedia without books, and each pair is drawn once, not in each epoch.",
        "Pairs are fine-tuned with segment ids 0 and 1. For an arm that was not pretrained on pairs, "
        "the second embedding starts untrained.",
    )
