import json

import jax
import numpy as np
import pytest

from bert_jax.config.spec import DenseSpec, EmbeddingSpec
from bert_jax.errors import UserError
from bert_jax.hub.load import load_model
from bert_jax.hub.locate import model_digest
from bert_jax.models.bundle import save_bundle

SPEC = EmbeddingSpec(("mean", "cls"), False, (DenseSpec(8), DenseSpec(6, False, "identity")), True, 5)
GENERAL = "config_sentence_transformers.json"


@pytest.fixture
def model(published):
    return published(task="", heads={"embedding": SPEC, "num_outputs": 5}, num_layers=1)


def test_a_bi_encoder_survives_export_and_our_own_format(model, tmp_path):
    model.configure(file=GENERAL, prompts={"query": "q: ", "passage": "p: "}, default_prompt_name="query")
    save_bundle(load_model(model.name), tmp_path / "ours")
    found = load_model(str(tmp_path / "ours"))
    assert (found.task, found.heads) == ("embed", model.bundle.heads)
    assert [found.settings[f"{role}prompt"] for role in ("", "query_", "document_")] == ["q: ", "q: ", "p: "]
    jax.tree.map(np.testing.assert_array_equal, found.params, model.bundle.params)


@pytest.mark.parametrize(
    ("file", "fields", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling 'median'"),
        ("1_Pooling/config.json", {"pooling_mode_new_tokens": True}, "pooling_mode_new_tokens"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Softplus"}, "Softplus"),
        ("2_Dense/config.json", {"out_features": 9}, "has shape"),
        ("4_Normalize/config.json", {"module_input_name": "token_embeddings"}, "token_embeddings"),
        ("sentence_bert_config.json", {"query_length": 32}, "query_length"),
        (GENERAL, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        (GENERAL, {"similarity_fn_name": "manhattan"}, "manhattan"),
    ],
)
def test_what_we_would_not_compute_is_refused(model, file, fields, message):
    before = model_digest(model.folder)
    model.configure(file=file, **fields)
    assert model_digest(model.folder) != before
    with pytest.raises(UserError, match=message):
        load_model(model.name)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "sentence_transformers.models.LayerNorm"}, "LayerNorm is not supported"),
        ({"type": "custom.Dense"}, "custom.Dense is not supported"),
        ({"type": "sentence_transformers.models.Normalize", "path": "4_Normalize"}, "at that place"),
        ({"path": "../2_Dense"}, "outside"),
    ],
)
def test_other_modules_are_refused(model, fields, message):
    modules = json.loads((model.folder / "modules.json").read_text())
    modules[2] |= fields
    (model.folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UserError, match=message):
        load_model(model.name)


def test_pickled_dense_weights_are_refused(model):
    (model.folder / "2_Dense/model.safetensors").rename(model.folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(UserError, match="a pickle can run code"):
        load_model(model.name)
