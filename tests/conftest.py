import os
from pathlib import Path

import pytest

# Before JAX starts: the tests of data parallelism need several devices.
os.environ["JAX_PLATFORMS"] = os.environ.get("BERT_JAX_TEST_PLATFORM", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# XLA's threads. With one for each device, those that wait in an all-reduce can starve the last to arrive.
os.environ["NPROC"] = "8"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BERT_JAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets that can't ship with the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BERT_JAX_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"no data sets at {folder}")
    return folder
