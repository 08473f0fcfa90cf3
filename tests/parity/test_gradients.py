"""Small random models made by transformers: outputs and gradients of every family and head."""

import dataclasses

import jax
import numpy as np
import pytest

from bert_jax.hub.load import load_model
from bert_jax.models.model import Transformer

pytestmark = pytest.mark.parity

FAMILIES = ["Bert", "Roberta", "XLMRoberta", "DistilBert", "ModernBert", "Electra"]
HEADS = {
    "Model": "",
    "ForMaskedLM": "mlm",
    "ForSequenceClassification": "classify",
    "ForTokenClassification": "tag",
    "ForQuestionAnswering": "qa",
    "ForMultipleChoice": "choice",
}
BIASES = {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "classifier_bias": True}
CASES = [
    *((family + head, task, {}) for family in FAMILIES for head, task in HEADS.items()),
    *((family + "ForMaskedLM", "mlm", {"tie_word_embeddings": False}) for family in FAMILIES),
    ("BertForPreTraining", "mlm", {}),
    ("ElectraForPreTraining", "", {}),
    ("ElectraForPreTraining", "", {"embedding_size": 16, "hidden_act": "relu"}),
    ("BertForSequenceClassification", "regress", {"num_labels": 1}),
    ("RobertaForSequenceClassification", "multilabel", {"problem_type": "multi_label_classification"}),
    ("ModernBertForSequenceClassification", "classify", {"classifier_pooling": "mean", **BIASES}),
    ("ModernBertForTokenClassification", "tag", {"layer_types": ["sliding_attention", "full_attention"]}),
]


@pytest.mark.parametrize(("class_name", "task", "fields"), CASES)
def test_outputs_and_gradients(reference, random_batch, class_name, task, fields):
    model, folder = reference.random_model(class_name, **fields)
    bundle = load_model(str(folder))
    assert bundle.task == task
    batch, random = random_batch(bundle), np.random.default_rng(0)
    expected = reference.their_outputs(reference.run(model, batch))
    # The loss is a random weighting of all outputs, padding aside.
    masks = {name: batch["attention_mask"][..., None] if y.ndim == 3 else 1 for name, y in expected.items()}
    masks |= {"rtd_logits": batch["attention_mask"]}
    weights = {name: np.float32(random.normal(size=y.shape) * masks[name]) for name, y in expected.items()}
    sum((y * reference.torch.from_numpy(weights[name])).sum() for name, y in expected.items()).backward()

    def loss(params):
        outputs = Transformer(bundle.spec, bundle.heads).apply({"params": params}, **batch)
        return sum((getattr(outputs, name) * weights[name]).sum() for name in expected), outputs

    gradients, outputs = jax.jit(jax.grad(loss, has_aux=True))(bundle.params)
    for name, y in expected.items():
        reference.assert_close(getattr(outputs, name) * masks[name], y.detach().numpy() * masks[name])
    their_gradients = {name: x.grad for name, x in model.named_parameters() if x.grad is not None}
    reference.assert_params_close(gradients, reference.as_params(their_gradients, folder))


@pytest.mark.parametrize(
    "activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "relu", "swish"]
)
def test_activation_is_the_one_in_the_config(reference, random_batch, activation):
    model, folder = reference.random_model("BertForMaskedLM", hidden_act=activation)
    bundle = load_model(str(folder))
    reference.compare(bundle, model, random_batch(bundle))
    other = "gelu_tanh" if activation == "gelu" else "gelu"
    wrong = dataclasses.replace(bundle, spec=dataclasses.replace(bundle.spec, activation=other))
    with pytest.raises(AssertionError, match="relative error"):
        reference.compare(wrong, model, random_batch(bundle))


def test_a_decoder_without_bias(reference, random_batch):
    model, folder = reference.random_model("ModernBertForMaskedLM", decoder_bias=False)
    bundle = load_model(str(folder))
    reference.compare(bundle, model, random_batch(bundle))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_shards(reference, random_batch, dtype):
    model, folder = reference.random_model("RobertaForMaskedLM")
    (folder / "model.safetensors").unlink()
    model.to(getattr(reference.torch, dtype)).save_pretrained(folder, max_shard_size="10KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    bundle = load_model(str(folder))
    reference.compare(bundle, model.float(), random_batch(bundle))
