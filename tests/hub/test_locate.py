import json
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from bert_jax.config.spec import DenseSpec, EmbeddingSpec
from bert_jax.errors import UserError
from bert_jax.hub.locate import locate, locate_tokenizer, model_digest
from bert_jax.models.bundle import save_bundle

NAME = "someone/model"
SMALL_FILES = {"config.json", "tokenizer.json", "tokenizer_config.json"}


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


class FakeHub:
    """Serves the folder `source` as NAME, into a cache with the real one's layout."""

    def __init__(self, cache):
        self.repository = cache / "models--someone--model"
        self.snapshot = self.repository / "snapshots" / ("a" * 40)
        self.source, self.error, self.revisions = None, None, set()

    def model_info(self, name, revision="main", **options):
        self.revisions.add((name, revision))
        if self.error:
            raise self.error
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in files(self.source)])

    def snapshot_download(self, name, allow_patterns, revision="main", local_files_only=False):
        self.revisions.add((name, revision))
        missing = files(self.source) & set(allow_patterns) - self.fetched()
        if local_files_only and missing:
            raise errors.LocalEntryNotFoundError("incomplete")
        self.snapshot.mkdir(parents=True, exist_ok=True)
        (self.repository / "refs").mkdir(exist_ok=True)
        if revision != self.snapshot.name:
            (self.repository / "refs" / revision).write_text(self.snapshot.name)
        for file in missing:
            (self.snapshot / file).parent.mkdir(exist_ok=True)
            shutil.copy(self.source / file, self.snapshot / file)
        return str(self.snapshot)

    def fetched(self):
        return files(self.snapshot)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path / "cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "model_info", fake.model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake.snapshot_download)
    return fake


@pytest.fixture
def model(published, hub):
    model = published()
    hub.source = model.folder
    for name in ("pytorch_model.bin", "model.onnx", "other.safetensors", "README.md"):
        (model.folder / name).write_text("not needed")
    return model


def test_locating_does_not_import_jax():
    script = "import sys, bert_jax.hub.locate; sys.exit(bool({'jax', 'huggingface_hub'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_downloads_only_what_is_needed_then_works_offline(model, hub):
    assert locate_tokenizer(NAME) == hub.snapshot
    assert hub.fetched() == SMALL_FILES
    assert locate(NAME) == hub.snapshot
    assert hub.fetched() == SMALL_FILES | {"model.safetensors"}
    hub.error = AssertionError("asked the network")
    assert locate(NAME) == locate_tokenizer(NAME) == hub.snapshot


@pytest.mark.parametrize("revision", ["v1.0", "b" * 40])
def test_a_revision_is_kept_apart_from_the_newest(model, hub, revision):
    newest, hub.snapshot, hub.revisions = locate(NAME), hub.snapshot.with_name("b" * 40), set()
    assert locate(f"{NAME}@{revision}") == hub.snapshot and hub.revisions == {(NAME, revision)}
    hub.error = AssertionError("asked the network")
    assert locate(f"{NAME}@{revision}") == locate_tokenizer(f"{NAME}@{revision}") == hub.snapshot
    assert locate(NAME) == newest != hub.snapshot


@pytest.mark.parametrize(
    "lost", [*sorted(SMALL_FILES), "model-1.safetensors", "model.safetensors.index.json"]
)
def test_a_half_downloaded_snapshot_is_completed(model, hub, lost):
    model.shard()
    complete = model_digest(locate(NAME))
    (hub.snapshot / lost).unlink()
    assert model_digest(locate(NAME)) == complete == model_digest(model.folder)


@pytest.mark.parametrize("embedding", [None, EmbeddingSpec(("cls",), dense=(DenseSpec(4),))])
def test_a_bi_encoder_that_transformers_cached_gets_its_modules(published, hub, embedding):
    hub.source = published(task="", heads={"embedding": embedding}).folder
    hub.snapshot_download(NAME, [*SMALL_FILES, "model.safetensors"])
    assert model_digest(locate(NAME)) == model_digest(hub.source)
    hub.error = AssertionError("asked the network")
    assert locate(NAME) == hub.snapshot


def test_an_unknown_architecture_is_refused_before_its_weights(model, hub):
    model.configure(model_type="gpt2")
    for name in (NAME, model.name):
        with pytest.raises(UserError, match=r"'gpt2' is not supported\. Use one of: bert"):
            locate(name)
    assert "model.safetensors" not in hub.fetched()


def test_pickles_are_refused(model, hub):
    (model.folder / "model.safetensors").unlink()
    for name in (NAME, model.name):
        with pytest.raises(UserError, match=r"pytorch_model\.bin but no model\.safetensors.*save_pretrained"):
            locate(name)
    assert "pytorch_model.bin" not in hub.fetched()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.RepositoryNotFoundError("404", response=Mock(headers={})), "Check the spelling"),
        (errors.RevisionNotFoundError("404", response=Mock(headers={})), "has no revision"),
        (errors.GatedRepoError("403", response=Mock(headers={})), "Accept its terms"),
        (errors.OfflineModeIsEnabled("offline"), "Check the name and the network"),
        (errors.HTTPError("No route\nto host"), r"failed \(No route\)"),
    ],
)
def test_hub_errors(hub, error, message):
    hub.error = error
    with pytest.raises(UserError, match=message):
        locate(NAME)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bert-base", "preset.*google-bert/bert-base-uncased"),
        ("roberta-base", "preset.*FacebookAI/roberta-base"),
        ("./runs/none", "no folder"),
        ("runs/none/model", "no folder"),
        ("", "not a folder"),
        (__file__, "not a folder"),
    ],
)
def test_wrong_names(name, message):
    with pytest.raises(UserError, match=message):
        locate(name)


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_truncated_file(model, kept):
    path = model.folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"model\.safetensors is truncated"):
        locate(model.name)


def test_shards_must_all_lie_in_the_folder(model):
    model.shard()
    (model.folder / "model-1.safetensors").unlink()
    with pytest.raises(UserError, match=r"model-1\.safetensors is truncated, damaged or missing"):
        locate(model.name)
    model.configure(file="model.safetensors.index.json", weight_map={"x": "../model.safetensors"})
    with pytest.raises(UserError, match="weight_map"):
        locate(model.name)


def test_a_run_folder(toy_bundle, tmp_path):
    with pytest.raises(UserError, match=r"has no config\.json"):
        locate(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 1, "train": {"steps": 5}}))
    for find in (locate, locate_tokenizer):
        with pytest.raises(UserError, match="not finished"):
            find(str(tmp_path))
    save_bundle(toy_bundle(), tmp_path / "model")
    assert locate(str(tmp_path)) == locate(str(tmp_path / "model")) == tmp_path / "model"
    assert locate_tokenizer(str(tmp_path)) == tmp_path / "model"


def test_a_tokenizer_needs_no_model(toy_bundle, tmp_path):
    toy_bundle().tokenizer.save(tmp_path)
    assert locate_tokenizer(str(tmp_path)) == tmp_path


def test_the_digest_follows_config_weights_and_tokenizer_alone(model):
    digests = [model_digest(model.folder)]
    (model.folder / "README.md").write_text("edited")
    assert model_digest(model.folder) == digests[0]
    for change in (
        lambda: model.configure(hidden_act="relu"),
        lambda: model.configure(file="tokenizer_config.json", do_lower_case=False),
        lambda: model.store({name: -x for name, x in model.weights.items()}),
    ):
        change()
        digests.append(model_digest(model.folder))
    assert len(set(digests)) == 4
