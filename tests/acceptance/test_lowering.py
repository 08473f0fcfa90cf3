"""The papers' steps lower for 8 GPUs and 8 TPUs."""

import pytest

from tests.lowered import lower_and_check

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("thrifty", [False, True], ids=["plain", "shard-remat"])
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    ("preset", "batch_size", "millions"), [("bert-large", 256, 336), ("roberta-base", 8192, 125)]
)
def test_the_papers_step_lowers(preset, batch_size, millions, platform, thrifty):
    settings = {"data.max_length": 512, "train.batch_size": batch_size}
    weights = lower_and_check(preset, platform, settings | {"train.shard": thrifty, "train.remat": thrifty})
    assert round(weights / 1e6) == millions
