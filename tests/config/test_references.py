import pytest

from bert_jax.config.references import load_reference, reference_code
from bert_jax.errors import UserError

SOURCE = """
from math import floor
LIMIT = 3
TABLE = {}
TABLE["a"] = 1
ARMS = ["x"]

def helper(x):
    return floor(x) + TABLE["a"]

def fill():
    TABLE["b"] = 5

fill()

def other():
    return 1

def own(x):
    return min(helper(x), LIMIT)

def get_config(scale):
    return own, ARMS
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("min(", "max(", True),
        ("LIMIT = 3", "LIMIT = 4", True),
        ("floor(x) +", "floor(x) -", True),
        ('TABLE["a"] = 1', 'TABLE["a"] = 2', True),
        ("import floor", "import ceil as floor", True),
        ("import floor", "import ceil, floor", False),
        ("= 5", "= 6", True),
        ("return 1", "return 2", False),
        ('["x"]', '["x", LIMIT]', False),
        ("return own, ARMS", "return own, other", False),
        ("def own(x):", "def own( x ):  # why", False),
    ],
)
def test_the_identity_follows_only_what_the_function_uses(tmp_path, old, new, matters):
    (tmp_path / "a.py").write_text(SOURCE)
    (tmp_path / "b.py").write_text(SOURCE.replace(old, new))
    before, after = (list(reference_code(f"{tmp_path}/{name}.py:own").values()) for name in "ab")
    assert (before != after) == matters


@pytest.mark.parametrize("change", ["global LIMIT; LIMIT = 9", "TABLE['a'] = 9"])
def test_a_change_that_workers_would_miss_is_refused(tmp_path, change):
    (tmp_path / "a.py").write_text(SOURCE.replace("return own, ARMS", change))
    with pytest.raises(UserError, match="own would never see this change"):
        reference_code(f"{tmp_path}/a.py:own")


def test_an_edited_file_is_loaded_again(tmp_path):
    for limit in (3, 2):
        (tmp_path / "a.py").write_text(SOURCE.replace("LIMIT = 3", f"LIMIT = {limit}"))
        assert load_reference(f"{tmp_path}/a.py:own")(9) == limit


@pytest.mark.parametrize(
    ("name", "message"), [("a.py:onw", "Did you mean 'own'"), ("b.py:own", "names nothing")]
)
def test_a_wrong_reference_is_named(tmp_path, name, message):
    (tmp_path / "a.py").write_text(SOURCE)
    with pytest.raises(UserError, match=message):
        load_reference(f"{tmp_path}/{name}")
