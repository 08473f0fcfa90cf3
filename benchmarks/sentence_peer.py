"""sentence-transformers' trainers, with our optimiser's settings, on the work that `compare.py` gives us."""

import json
import sys
from typing import Any

from datasets import Dataset

from benchmarks.sentence_data import read_lines, sts


def _recipe(epochs: int, batch_size: int, learning_rate: float) -> dict[str, Any]:
    ours = {"warmup_steps": 0.1, "weight_decay": 0.01, "adam_epsilon": 1e-6, "save_strategy": "no"}
    return ours | {
        "num_train_epochs": epochs,
        "per_device_train_batch_size": batch_size,
        "learning_rate": learning_rate,
    }


def embed(name: str, train: str, dev: str, out: str, recipe: dict[str, Any]) -> dict[str, float]:
    import sentence_transformers as library
    from scipy.stats import spearmanr
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = library.SentenceTransformer(name)
    trainer = library.SentenceTransformerTrainer(
        model,
        library.SentenceTransformerTrainingArguments(out, **_recipe(**recipe)),
        Dataset.from_list(read_lines(train)),
        loss=MultipleNegativesRankingLoss(model),
    )
    seconds = trainer.train().metrics["train_runtime"]
    first, second, gold = sts(dev)
    cosines = model.similarity_pairwise(model.encode(first), model.encode(second))
    model.save(out, create_model_card=False)
    return {"score": float(spearmanr(gold, cosines).statistic), "train_seconds": seconds}


def rerank(name: str, train: str, dev: str, out: str, recipe: dict[str, Any]) -> dict[str, float]:
    from sentence_transformers import cross_encoder as library
    from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
    from sklearn.metrics import average_precision_score

    model = library.CrossEncoder(name, num_labels=1)
    trainer = library.CrossEncoderTrainer(
        model,
        library.CrossEncoderTrainingArguments(out, **_recipe(**recipe)),
        Dataset.from_list(read_lines(train)),
        loss=BinaryCrossEntropyLoss(model),
    )
    seconds = trainer.train().metrics["train_runtime"]
    rows = read_lines(dev)
    scores = model.predict([(row["query"], row["passage"]) for row in rows])
    model.save(out, create_model_card=False)
    return {
        "score": float(average_precision_score([row["label"] for row in rows], scores)),
        "train_seconds": seconds,
    }


if __name__ == "__main__":
    task, *paths, settings = sys.argv[1:]
    print("\n" + json.dumps({"embed": embed, "rerank": rerank}[task](*paths, json.loads(settings))))
