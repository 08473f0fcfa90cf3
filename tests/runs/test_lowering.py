import pytest

from bert_jax.errors import UserError
from tests.corpora import TINY_MODEL
from tests.lowered import lower_and_check

TOY = TINY_MODEL | {"tokenizer.vocab_size": 96, "data.max_length": 32, "train.batch_size": 16}


@pytest.mark.parametrize(("platform", "thrifty"), [("cuda", False), ("tpu", True)])
def test_the_step_lowers_for_8_absent_devices(platform, thrifty):
    lower_and_check("bert-tiny", platform, TOY | {"train.shard": thrifty, "train.remat": thrifty})


def test_an_objective_that_needs_more_than_shapes_is_refused():
    with pytest.raises(UserError, match="mlm, overlap, next-token"):
        lower_and_check("bert-tiny", "tpu", TOY | {"objective": "electra"})


def test_a_fast_preset_lowers():
    lower_and_check("fast-tiny", "cuda", TOY | {"train.optimizer": "adamw"})  # Muon multiplies in float32
