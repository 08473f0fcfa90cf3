"""Assigning to `model.params`, or editing it, against a model that was made with those weights."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax.errors import UserError
from bert_jax.hub.load import load_model
from tests.hub.toys import make_bundle

TEXTS = ["the quick fox", "the lazy dog"]


def model_of(task, params=None):
    bundle = make_bundle(task=task, num_layers=1)
    return bert_jax.Model(replace(bundle, params=params or bundle.params), "float32")


def exported(model, folder):
    model.export(folder / "out")
    return load_model(str(folder / "out")).params


def evaluated(model, folder):
    (folder / "a.csv").write_text("text,label\nthe fox,0.5\nthe lazy dog,2.5\nParis,1.5\n")
    return bert_jax.evaluate("regress", model, folder / "a.csv")


USES = {
    "export": ("mlm", exported),
    "fill_mask": ("mlm", lambda model, _: model.fill_mask("the [MASK] fox")),
    "encode": ("mlm", lambda model, _: model.encode(TEXTS).last_hidden_state),
    "embed": ("mlm", lambda model, _: model.embed(TEXTS)),
    "search": ("mlm", lambda model, _: model.search("fox", TEXTS)),
    "predict": ("regress", lambda model, _: model.predict(TEXTS)),
    "rerank": ("regress", lambda model, _: model.rerank("fox", TEXTS)),
    "evaluate": ("regress", evaluated),
}


@pytest.mark.parametrize("name", USES)
def test_assigned_and_edited_weights_are_used(name, tmp_path):
    task, use = USES[name]
    model = model_of(task)
    original, before = jax.device_get(model.params), use(model, tmp_path)
    model.params = trained = jax.tree.map(lambda x: x * 0.5, original)
    np.testing.assert_equal(after := use(model, tmp_path), use(model_of(task, trained), tmp_path))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(after, before)
    model.params.update(original)
    np.testing.assert_equal(use(model, tmp_path), before)


def test_an_inner_dict_stays_the_models_own_and_an_array_is_copied():
    model = model_of("regress")
    head = model.params["classifier"]
    head["kernel"] = np.zeros(head["kernel"].shape)
    for value in (3, 4):
        head["bias"] = bias = np.full(1, value, np.float32)
        assert model.predict(["fox"])[0]["score"] == value
        bias += 10
        assert model.params["classifier"]["bias"] == model.predict(["fox"])[0]["score"] == value


def test_weights_that_do_not_fit_are_refused():
    model = model_of("regress")
    own, before = model.params, model.predict(TEXTS)
    for wrong, message in [
        (
            own | {"classifier": own["classifier"] | {"bias": np.zeros(2)}},
            r"classifier/bias is \(2,\).*\(1,\)",
        ),
        ({"params": own}, "is absent"),
        (own | {"extra": np.zeros(1)}, "extra.*should be absent"),
        (None, "tree of dicts"),
    ]:
        with pytest.raises(UserError, match=message):
            model.params = wrong
    assert model.predict(TEXTS) == before
    del own["classifier"]
    with pytest.raises(UserError, match=r"classifier/.* is absent"):
        model.predict(TEXTS)


def test_weights_first_read_under_jit_serve_outside_it():
    model = model_of("regress")
    inside = jax.jit(lambda: model.params["classifier"]["bias"])()
    assert model.params["classifier"]["bias"] == inside
