import pytest
from ml_collections import ConfigDict

from bert_jax.config.overrides import identity_settings, override, parse_assignments
from bert_jax.config.presets import PRESETS
from bert_jax.config.sections import FinetuneConfig, PretrainConfig
from bert_jax.errors import UserError


def resolve(*assignments):
    return override(PretrainConfig(), parse_assignments(assignments))


def test_command_line_spellings_become_the_fields_types():
    config = resolve(
        "train.steps=1e3", "nsp=False", "model.windows=(2, 0)", "train.learning_rate=1", "train.parallel=PMAP"
    )
    assert (config.train.steps, config.nsp, config.model.windows, config.train.parallel) == (
        1000,
        False,
        (2, 0),
        "pmap",
    )
    assert isinstance(config.train.steps, int) and isinstance(config.train.learning_rate, float)


def test_steps_and_epochs_replace_each_other():
    train = override(PretrainConfig(), {"train.steps": 5}, {"train.epochs": 2}).train
    assert (train.steps, train.epochs) == (None, 2)
    train = override(PretrainConfig(), {"train.epochs": 2}, ConfigDict({"train": {"steps": 5}})).train
    assert (train.steps, train.epochs) == (5, None)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["train.lerning_rate=1"], "Did you mean 'train.learning_rate'"),
        (["steps=1"], "Did you mean 'train.steps'"),
        (["data.batch_size=1"], "Did you mean 'train.batch_size'"),
        (["data.format=full_sentence"], "Did you mean 'full-sentences'"),
        (["data.max_length=600"], "nearest valid length is 512"),
        (["model.hidden_size=100"], "nearest valid size is 96"),
        (["data.format=doc-sentences"], "Set nsp=false"),
        (["train.steps=1.5"], "whole number"),
        (["train.steps=0"], "at least 1"),
        (["train.learning_rate=nan"], "must be a number"),
        (["masking.rate=15"], "0.15 is 15%"),
        (["masking.mask=1"], "must be 1, not 1.2"),
        (["train.steps=1", "train.epochs=1"], "not both"),
        (["train.steps"], "key=value"),
    ],
)
def test_mistakes_are_named_with_a_remedy(assignments, message):
    with pytest.raises(UserError, match=message):
        resolve(*assignments)


def test_a_boolean_is_no_number():
    with pytest.raises(UserError, match="whole number"):
        override(FinetuneConfig(), {"train.steps": True})


def test_only_what_can_change_a_result_is_in_the_identity():
    assert identity_settings(resolve("train.checkpoint_every=7")) == identity_settings(resolve())
    assert identity_settings(resolve("train.beta2=0.9")) != identity_settings(resolve())


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_valid(name):
    assert override(PretrainConfig(), PRESETS[name]).model.head_size == (32 if name == "fast-tiny" else 64)
