from bert_jax.studies.definition import new_study


def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.control = "stories.jsonl", 2, False
    study.pretrain = {
        "precision": "float32",
        "train.batch_size": 4,
        "train.steps": 6,
        "train.checkpoint_every": 3,
        "model.hidden_size": 8,
        "model.num_heads": 1,
        "model.mlp_size": 8,
        "model.num_layers": 1,
        "model.max_positions": 32,
        "data.max_length": 32,
        "heldout.max_tokens": 256,
        "train.learning_rate": 0.02,
        "tokenizer.vocab_size": 80,
        "train.optimizer": "adamw",
    }
    study.finetune = {
        "precision": "float32",
        "train.batch_size": 4,
        "train.steps": 6,
        "train.checkpoint_every": 3,
        "train.learning_rate": 0.02,
    }
    study.arms = {"slow": {"train.learning_rate": 0.001}, "fast": {}}
    study.tasks = {"animal": {"task": "classify", "train": "train.csv", "dev": "dev.csv"}}
    return study
