import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file, save_file

from bert_jax.errors import UserError
from bert_jax.hub.export import export
from bert_jax.hub.load import load_model
from bert_jax.models.bundle import save_bundle
from bert_jax.tensor_files import save_tensors
from tests.hub.toys import make_bundle


@pytest.mark.parametrize("save", [save_bundle, export])
@pytest.mark.parametrize("place", [0.3, 0.6, 0.99])
def test_a_zeroed_stretch_is_found(tmp_path, save, place):
    save(make_bundle(), tmp_path)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.seek(int(place * len(file.read())))
        file.write(bytes(16))
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        load_model(str(tmp_path))


def test_a_model_without_a_checksum_opens(tmp_path):
    save_bundle(bundle := make_bundle(), tmp_path)
    save_file(flatten_dict(bundle.params, sep="/"), tmp_path / "model.safetensors")
    np.testing.assert_equal(load_model(str(tmp_path)).params, bundle.params)


def test_equal_tensors_give_equal_files(tmp_path):
    tensors, contents = {"größe": np.arange(6, dtype=np.float32).reshape(2, 3).T}, set()
    for _ in range(20):
        save_tensors(tensors, tmp_path / "a", format="pt")
        contents.add((tmp_path / "a").read_bytes())
    assert len(contents) == 1
    np.testing.assert_equal(load_file(tmp_path / "a"), tensors)
