import numpy as np
import pytest

import bert_jax
from bert_jax.config.sections import TrainConfig
from bert_jax.data.examples import NO_TARGET
from bert_jax.hub.load import load_model
from tests.batches import masked_lm, random_examples, train_alone
from tests.corpora import TINY_RUN, write_stories

pytestmark = pytest.mark.parity

STEPS = 20
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


@pytest.mark.parametrize(
    ("class_name", "fields"),
    [
        ("BertForPreTraining", NO_DROPOUT),
        ("RobertaForMaskedLM", NO_DROPOUT),
        ("DistilBertForMaskedLM", {"dropout": 0.0, "attention_dropout": 0.0}),
        ("ModernBertForMaskedLM", {}),
    ],
)
def test_twenty_packed_steps_match_pytorchs_padded_ones(reference, tmp_path, class_name, fields):
    torch = reference.torch
    theirs, folder = reference.random_model(class_name, **fields)
    bundle = load_model(str(folder))

    def source(step, seed):
        return random_examples(np.random.default_rng(step).integers(4, 25, 8), step)

    config = TrainConfig(
        batch_size=8, learning_rate=3e-3, warmup=0.25, weight_decay=0.1, eps=1e-4, clip_norm=1.0
    )
    objective = masked_lm(bundle)
    ours = train_alone(objective, source, 24, STEPS, config, tmp_path, bundle.params)

    groups = [
        {"params": [x for x in theirs.parameters() if x.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0), (2, 0.1))
    ]
    optimizer = torch.optim.AdamW(groups, eps=1e-4)
    for step in range(STEPS):
        examples = source(step, 0)
        real = np.arange(24) < examples.lengths[:, None]
        tokens, segments, targets = (
            np.ones((3, *real.shape), np.int64) * np.array([1, 0, -100])[:, None, None]
        )
        tokens[real], segments[real] = examples.tokens, examples.segments
        targets[real] = np.where(examples.targets == NO_TARGET, -100, examples.targets)
        batch = {"input_ids": tokens, "attention_mask": real, "labels": targets}
        batch |= {"token_type_ids": segments} if bundle.spec.segment_vocab_size > 1 else {}
        batch |= {"next_sentence_label": examples.labels} if bundle.heads.nsp else {}
        optimizer.zero_grad()
        reference.run(theirs, batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = 3e-3 * min((step + 1) / 5, (STEPS - step) / 15)
        optimizer.step()

    trained = reference.as_params({name: x.clone() for name, x in theirs.state_dict().items()}, folder)
    assert np.abs(trained["decoder_bias"] - bundle.params["decoder_bias"]).max() > 0.01
    reference.assert_params_close(ours, trained)


@pytest.mark.parametrize(
    ("preset", "kind"), [("bert-tiny", "wordpiece"), ("fast-tiny", "sentencepiece"), ("roberta-tiny", "bpe")]
)
def test_a_model_pretrained_here_gives_the_same_ids_and_logits_in_transformers(
    reference, tmp_path, preset, kind
):
    settings = TINY_RUN | {
        "train.steps": 2,
        "train.learning_rate": 0.05,
        "tokenizer.kind": kind,
        "tokenizer.vocab_size": 300,
    }
    bert_jax.pretrain(write_stories(tmp_path / "stories.jsonl"), preset, tmp_path / "run", settings=settings)
    bert_jax.load(tmp_path / "run").export(tmp_path / "exported")
    reference.assert_exported(load_model(str(tmp_path / "run")), tmp_path / "exported")
