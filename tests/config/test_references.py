import optax
import pytest

from bert_jax.code.reach import changed_files
from bert_jax.config.references import load_reference, pinned, reference_code, reference_to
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


PROJECT = {
    "own.py": """
import numpy as np
import patches
import tools.scale
from helper import RATE
from star import *

def own(x):
    from late import shift
    return tools.scale.double(x) * RATE + shift + OFFSET + TABLE["one"]() + np.int64(0)
""",
    "helper.py": '"""Rates."""\nRATE = 3\nUNUSED = 4\nif __name__ == "__main__":\n    print(5)\n',
    "late.py": "shift = 10\n",
    "patches.py": "import helper\nhelper.OTHER = 40\n",
    "star.py": """
OFFSET, TABLE = 100, {}
def register(function):
    TABLE[function.__name__] = function
@register
def one():
    return 1000
""",
    "tools/__init__.py": "",
    "tools/scale.py": "from .base import TWO\ndouble = lambda x: TWO * x\nhalf = lambda x: x / 2\n",
    "tools/base.py": "TWO = 2\n",
}


def write_project(folder):
    for name, source in PROJECT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


@pytest.mark.parametrize("reference", ["own.py:own", "own:own"])
@pytest.mark.parametrize(
    ("file", "old", "new", "value"),
    [
        ("helper.py", "RATE = 3", "RATE = 4", 1118),
        ("late.py", "10", "20", 1126),
        ("star.py", "100,", "200,", 1216),
        ("star.py", "1000", "2000", 2116),
        ("tools/base.py", "2", "3", 1119),
        ("patches.py", "OTHER", "RATE", 1190),
        ("helper.py", "UNUSED = 4", "UNUSED = 5", 1116),
        ("helper.py", "Rates", "Words", 1116),
        ("helper.py", "print(5)", "print(6)", 1116),
        ("tools/scale.py", "x / 2", "x / 3", 1116),
    ],
)
def test_the_hash_changes_with_what_imported_modules_compute(
    tmp_path, monkeypatch, reference, file, old, new, value
):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = reference_code(reference)
    assert load_reference(reference)(1) == 1116
    (tmp_path / file).write_text(PROJECT[file].replace(old, new))
    assert load_reference(reference)(1) == value
    assert changed_files((before, reference_code(reference))) == (file if value != 1116 else "")


def test_two_folders_each_have_their_own_helpers(tmp_path):
    for name in "ab":
        write_project(tmp_path / name)
    (tmp_path / "b/late.py").write_text("shift = 20\n")
    assert [load_reference(f"{tmp_path}/{name}/own.py:own")(1) for name in "aba"] == [1116, 1126, 1116]
    assert load_reference(f"{tmp_path}/a/tools/scale.py:double")(4) == 8


def test_two_references_work_side_by_side(tmp_path):
    write_project(tmp_path)
    references = f"{tmp_path}/own.py:own", f"{tmp_path}/star.py:register"
    own, _ = loaded = list(map(load_reference, references))
    assert own(1) == 1116 and list(map(load_reference, references)) == loaded


def test_a_running_reference_misses_an_edit_and_a_later_one_is_refused(tmp_path):
    write_project(tmp_path)
    planned = [(reference := f"{tmp_path}/own.py:own", reference_code(reference))]
    with pinned(planned):
        (tmp_path / "late.py").write_text("shift = 20\n")
        assert load_reference(reference)(1) == 1116
    with pytest.raises(UserError, match="has changed since the run was planned"), pinned(planned):
        pass


def test_a_change_to_an_imported_module_that_workers_would_miss_is_refused(tmp_path):
    write_project(tmp_path)
    (tmp_path / "a.py").write_text(
        "import helper\ndef own():\n    return helper.RATE\ndef get_config():\n    helper.RATE = 9\n"
    )
    with pytest.raises(UserError, match="own would never see this change to helper"):
        reference_code(f"{tmp_path}/a.py:own")


@pytest.mark.parametrize(("origin", "counted"), [("direct_url.json", "mine.py"), ("", "the library mine")])
def test_an_installed_module_counts_by_its_source_unless_an_index_gave_it(
    tmp_path, monkeypatch, origin, counted
):
    (notes := tmp_path / "site-packages/my_tools-1.0.dist-info").mkdir(parents=True)
    files = {"METADATA": "Name: my-tools\nVersion: 1.0\n", "RECORD": "mine.py,,\n", "INSTALLER": "pip\n"}
    for name, content in (files | ({origin: "{}"} if origin else {})).items():
        (notes / name).write_text(content)
    (notes.parent / "mine.py").write_text("def own():\n    return 7\n")
    monkeypatch.syspath_prepend(notes.parent)
    assert list(reference_code("mine:own")) == [counted]
    assert load_reference("mine:own")() == 7


def test_a_library_function_counts_by_its_version():
    assert reference_to(optax.lion).endswith(":lion") and load_reference("optax:lion") is optax.lion
    assert reference_code("optax:lion") == {"the library optax": optax.__version__}
