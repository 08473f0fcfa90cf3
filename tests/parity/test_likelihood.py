"""`score` against a plain loop over transformers, one masked copy at a time."""

import dataclasses

import pytest

from bert_jax.hub.load import load_model
from bert_jax.inference import Model

pytestmark = pytest.mark.parity

TEXTS = [
    "The unbelievably quick fox, jumping, isn't lazy.",
    "Café déjà vu: naïve Ångström 😀 東京",
    "a",
    " spaces  at both ends ",
]


def masked_reference(torch, model, tokenizer, text, each_piece):
    encoded = tokenizer(text)
    ids, words, values = encoded["input_ids"], encoded.word_ids(), []
    for at in range(1, len(ids) - 1):
        hidden = [at] if each_piece else [i for i in range(at, len(ids)) if words[i] == words[at]]
        row = [tokenizer.mask_token_id if i in hidden else x for i, x in enumerate(ids)]
        with torch.inference_mode():
            values.append(model(torch.tensor([row])).logits[0, at].log_softmax(-1)[ids[at]].item())
    return values


def assert_equal(found, expected):
    assert [each["tokens"] for each in found] == list(map(len, expected))
    for each, values in zip(found, expected, strict=True):
        assert each["pll"] == pytest.approx(sum(values), abs=1e-3 * len(values))


@pytest.mark.parametrize("each_piece", [False, True])
@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "RobertaForMaskedLM"])
def test_pseudo_log_likelihood(reference, name, each_piece):
    source = name if "/" in name else reference.random_model(name)[1]
    model, tokenizer = reference.open(source)
    expected = [masked_reference(reference.torch, model, tokenizer, text, each_piece) for text in TEXTS]
    assert_equal(Model(load_model(str(source)), "float32").score(TEXTS, each_piece), expected)


def test_a_causal_models_log_likelihood(reference):
    torch, folder = reference.torch, reference.random_model("BertForMaskedLM")[1]
    model = reference.transformers.BertLMHeadModel.from_pretrained(folder, is_decoder=True).eval()
    expected = []
    for ids in reference.open(folder)[1](TEXTS)["input_ids"]:
        chances = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        expected.append([chances[at - 1, ids[at]].item() for at in range(1, len(ids) - 1)])
    bundle = load_model(str(folder))
    spec = dataclasses.replace(bundle.spec, causal=True, pooling="mean")
    causal = dataclasses.replace(bundle, spec=spec, task="next-token")
    assert_equal(Model(causal, "float32").score(TEXTS), expected)
