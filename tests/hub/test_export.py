import dataclasses
import json
import logging
import resource

import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_equal

from bert_jax.config.presets import PRESETS
from bert_jax.config.spec import DenseSpec, EmbeddingSpec, HeadSpec
from bert_jax.errors import UserError
from bert_jax.hub.export import export
from bert_jax.hub.load import load_model
from bert_jax.tokenization import Tokenizer

CLASSES = {
    "": "Model",
    "mlm": "ForMaskedLM",
    "classify": "ForSequenceClassification",
    "multilabel": "ForSequenceClassification",
    "regress": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
    "choice": "ForMultipleChoice",
}
FAMILIES = {
    "bert-tiny": "Bert",
    "roberta-tiny": "Roberta",
    "distilbert": "DistilBert",
    "electra": "Electra",
    "modernbert-tiny": "ModernBert",
    "fast-tiny": "ModernBert",
}


def round_trip(bundle, folder):
    export(bundle, folder)
    return load_model(str(folder)), json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("task", CLASSES)
@pytest.mark.parametrize("preset", FAMILIES)
def test_round_trip(toy_bundle, tmp_path, caplog, preset, task):
    bundle = toy_bundle(preset, task)
    loaded, config = round_trip(bundle, tmp_path / "out")
    assert config["architectures"] == [FAMILIES[preset] + CLASSES[task]]
    assert_equal(loaded.params, bundle.params)
    assert (loaded.task, loaded.heads, loaded.labels) == (task, bundle.heads, bundle.labels)
    assert loaded.spec == dataclasses.replace(bundle.spec, head_dropout=loaded.spec.head_dropout)
    assert loaded.tokenizer.digest == bundle.tokenizer.digest
    assert loaded.settings == {}
    assert not caplog.records


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_exports(toy_bundle, tmp_path, preset):
    bundle = toy_bundle(preset)
    assert round_trip(bundle, tmp_path / "out")[0].spec == bundle.spec


@pytest.mark.parametrize("preset", FAMILIES)
def test_untied_decoder(toy_bundle, tmp_path, preset):
    bundle = toy_bundle(preset, tie_embeddings=False, num_layers=1)
    assert_equal(round_trip(bundle, tmp_path / "out")[0].params, bundle.params)


def test_bert_keeps_its_nsp_head(toy_bundle, tmp_path):
    bundle = toy_bundle(heads={"nsp": True})
    loaded, config = round_trip(bundle, tmp_path / "out")
    assert config["architectures"] == ["BertForPreTraining"]
    assert_equal(loaded.params, bundle.params)


@pytest.mark.parametrize(
    ("preset", "switches", "pooler"),
    [("fast-tiny", {}, False), ("roberta-tiny", {}, True), ("bert-tiny", {"pooling": "mean"}, False)],
)
def test_an_nsp_head_that_has_no_place_is_dropped(toy_bundle, tmp_path, caplog, preset, switches, pooler):
    loaded, _ = round_trip(toy_bundle(preset, heads={"nsp": True}, **switches), tmp_path / "out")
    assert loaded.heads == HeadSpec(mlm=True, pooler=pooler)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "NSP head is left out" in caplog.text


@pytest.mark.parametrize(
    ("preset", "architecture"),
    [
        *((x, "ElectraForPreTraining") for x in ("bert-tiny", "electra")),
        ("modernbert-tiny", "ModernBertModel"),
    ],
)
def test_a_discriminator_keeps_its_head_where_it_can(toy_bundle, tmp_path, caplog, preset, architecture):
    bundle, kept = toy_bundle(preset, "", heads={"rtd": True}), architecture != "ModernBertModel"
    loaded, config = round_trip(bundle, tmp_path / "out")
    assert (config["architectures"], loaded.task, loaded.heads) == ([architecture], "", HeadSpec(rtd=kept))
    assert_equal(loaded.params, bundle.params if kept else {"encoder": bundle.params["encoder"]})
    assert ("replaced-token head is left out" in caplog.text) != kept


def test_roberta_positions_start_after_the_pad_id(toy_bundle, tmp_path):
    bundle = toy_bundle("roberta-tiny", kind="wordpiece")
    loaded, config = round_trip(bundle, tmp_path / "out")
    assert (config["pad_token_id"], config["max_position_embeddings"]) == (0, 96 + 1)
    tables = [flatten_dict(each.params, sep="/")["encoder/embeddings/positions"] for each in (loaded, bundle)]
    assert_equal(tables[0][1:], tables[1][2:])


def test_length_and_columns_carry_over_and_other_settings_are_reported(toy_bundle, tmp_path, caplog):
    kept = {"max_length": 32, "columns": {"text": "frage"}}
    bundle = dataclasses.replace(toy_bundle(task="qa"), settings=kept | {"stride": 8})
    assert round_trip(bundle, tmp_path / "out")[0].settings == kept
    assert "stride" in caplog.text


@pytest.mark.parametrize(
    ("preset", "task", "switch", "value"),
    [
        ("bert-tiny", "mlm", "norm_placement", "pre"),
        ("bert-tiny", "mlm", "positions", "rotary"),
        ("bert-tiny", "mlm", "gated_mlp", True),
        ("bert-tiny", "mlm", "causal", True),
        ("bert-tiny", "mlm", "embedding_norm", False),
        ("bert-tiny", "mlm", "windows", (4, 0)),
        ("bert-tiny", "classify", "pooling", "mean"),
        ("bert-tiny", "tag", "head", "transform"),
        ("bert-tiny", "classify", "embedding_size", 8),
        ("modernbert-tiny", "mlm", "embedding_size", 8),
        ("fast-tiny", "mlm", "positions", "learned"),
        ("fast-tiny", "mlm", "segment_vocab_size", 2),
        ("fast-tiny", "mlm", "windows", (2, 8, 0)),
        ("fast-tiny", "classify", "head", "tanh"),
    ],
)
def test_a_switch_without_equivalent_is_named(toy_bundle, tmp_path, preset, task, switch, value):
    bundle = toy_bundle(preset, task)
    bundle = dataclasses.replace(bundle, spec=dataclasses.replace(bundle.spec, **{switch: value}))
    with pytest.raises(UserError, match="no equivalent") as error:
        export(bundle, tmp_path / "out")
    assert f"can't have model.{switch}={value}. " in str(error.value)
    assert not any(tmp_path.iterdir())


def test_electras_decoder_has_no_activation_but_gelu(toy_bundle, tmp_path):
    with pytest.raises(UserError, match="no equivalent"):
        export(toy_bundle("electra", activation="relu"), tmp_path / "out")


def test_frozen_feature_heads_are_refused(toy_bundle, tmp_path):
    bundle = toy_bundle(task="tag")
    bundle = dataclasses.replace(bundle, heads=dataclasses.replace(bundle.heads, features="concat4"))
    with pytest.raises(UserError, match=r"heads\.features=concat4"):
        export(bundle, tmp_path / "out")


def test_only_an_empty_folder_is_replaced(toy_bundle, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for occupied in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UserError, match="already exists"):
            export(toy_bundle(), occupied)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / "empty").mkdir()
    assert round_trip(toy_bundle(), tmp_path / "empty")[0].task == "mlm"


def test_an_earlier_export_is_replaced_and_overwriting_spares_other_files(toy_bundle, tmp_path):
    out, tagger = tmp_path / "out", toy_bundle(task="tag")
    export(toy_bundle(task="", heads={"embedding": EmbeddingSpec(("cls",), dense=(DenseSpec(4),))}), out)
    assert round_trip(tagger, out)[0].heads == tagger.heads and not (out / "modules.json").exists()
    (out / "README.md").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        export(toy_bundle(), out)
    export(toy_bundle(), out, overwrite=True)
    assert (load_model(str(out)).task, (out / "README.md").read_text()) == ("mlm", "mine")
    assert list(tmp_path.iterdir()) == [out]


def test_a_full_disk_is_named(toy_bundle, tmp_path):
    bundle, limits = toy_bundle(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"is full.*Free some space"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            export(bundle, tmp_path / "out")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())


def test_an_interrupted_export_leaves_nothing(toy_bundle, tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(Tokenizer, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        export(toy_bundle(), tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_weights_are_as_readable_as_the_other_files(toy_bundle, tmp_path):
    export(toy_bundle(), tmp_path)
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
