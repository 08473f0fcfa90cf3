"""Exported models give the same ids and outputs in transformers."""

import numpy as np
import pytest

from bert_jax.hub.export import export
from bert_jax.hub.load import load_model
from bert_jax.tokenization import KINDS
from tests.hub.toys import make_bundle

pytestmark = pytest.mark.parity

PRESETS = ["bert-tiny", "roberta-tiny", "modernbert-tiny", "fast-tiny"]
AUTO_CLASSES = {
    "classify": "AutoModelForSequenceClassification",
    "multilabel": "AutoModelForSequenceClassification",
    "regress": "AutoModelForSequenceClassification",
    "tag": "AutoModelForTokenClassification",
    "qa": "AutoModelForQuestionAnswering",
    "choice": "AutoModelForMultipleChoice",
}
NO_BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "head_bias"], False)


@pytest.fixture
def check(reference, tmp_path):
    def export_and_compare(bundle, auto_class="AutoModelForMaskedLM"):
        export(bundle, tmp_path)
        return reference.assert_exported(bundle, tmp_path, auto_class)

    return export_and_compare


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_with_each_tokenizer(check, preset, kind):
    model = check(make_bundle(preset, kind=kind))
    assert model.config.architectures == [type(model).__name__]
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight


@pytest.mark.parametrize("task", AUTO_CLASSES)
@pytest.mark.parametrize("preset", ["bert-tiny", "roberta-tiny", "distilbert", "electra", "fast-tiny"])
def test_each_head(check, preset, task):
    bundle = make_bundle(preset, task, num_layers=1)
    model = check(bundle, AUTO_CLASSES[task])
    assert model.config.architectures == [type(model).__name__]
    if bundle.labels:
        assert model.config.id2label == dict(enumerate(bundle.labels))


@pytest.mark.parametrize("auto_class", ["AutoModelForPreTraining", "AutoModelForMaskedLM", "AutoModel"])
def test_bert_with_nsp(check, auto_class):
    check(make_bundle(heads={"nsp": True}), auto_class)


@pytest.mark.parametrize("preset", ["bert-tiny", "roberta-tiny", "fast-tiny"])
def test_a_bare_encoder(check, preset):
    check(make_bundle(preset, "", heads={"pooler": preset != "fast-tiny"}), "AutoModel")


@pytest.mark.parametrize(
    ("preset", "switches"),
    [
        *(
            (preset, {"tie_embeddings": False})
            for preset in ("bert-tiny", "roberta-tiny", "distilbert", "electra", "fast-tiny")
        ),
        ("bert-tiny", {"positions": "none", "segment_vocab_size": 0, **NO_BIASES}),
        ("electra", {"positions": "sinusoidal"}),
        ("roberta-tiny", {"positions": "sinusoidal"}),
        ("roberta-tiny", {"activation": "gelu_tanh"}),
        ("roberta-tiny", {"segment_vocab_size": 2}),
        ("fast-tiny", {"activation": "silu", "windows": (0,), "mlp_bias": True, "norm_bias": True}),
    ],
)
def test_ablation_switches(check, preset, switches):
    check(make_bundle(preset, **switches))


@pytest.mark.parametrize("preset", ["bert-tiny", "roberta-tiny", "electra"])
def test_a_discriminator(check, preset):
    model = check(make_bundle(preset, "", heads={"rtd": True}), "AutoModelForPreTraining")
    assert type(model).__name__ == "ElectraForPreTraining"


def test_a_full_length_roberta_row(reference, check):
    bundle = make_bundle("roberta-tiny", kind="wordpiece")
    ids = np.random.default_rng(0).integers(5, bundle.spec.vocab_size, (1, bundle.spec.max_positions))
    reference.compare(bundle, check(bundle), {"input_ids": ids, "attention_mask": np.ones_like(ids)})


def test_a_published_model_goes_out_again(check):
    check(load_model("google/bert_uncased_L-2_H-128_A-2"), "AutoModelForPreTraining")
