import pytest

from bert_jax.errors import UserError
from bert_jax.studies.loading import load_study, with_seed_rule


def study_of(folder, body, top=""):
    path = folder / "mine.py"
    path.write_text(
        f"from bert_jax.studies.definition import Claim, new_study\n{top}\n"
        f"def get_config(scale):\n  study = new_study()\n  {body}\n  return study"
    )
    return load_study(str(path), "demo")


def test_named_arms_are_tuned_over_a_pretraining_grid_and_multiplied_by_another(tmp_path):
    arms = "study.arms = {'a': {'seed': 1}, 'b': {}}"
    study = study_of(
        tmp_path, f"{arms}; study.grid = {{'masking.rate': [0.15, 0.3], 'model.windows': [(2, 0)]}}"
    )
    assert list(study.arms) == ["a", "b"] and len(study.points) == 2
    assert study.points["rate=0.3 windows=2+0"] == {"masking.rate": 0.3, "model.windows": (2, 0)}
    study = study_of(tmp_path, f"{arms}; study.grid = {{'finetune.freeze': [False, True]}}")
    assert study.arms["a freeze=True"] == {"seed": 1, "finetune.freeze": True}
    assert len(study.arms) == 4 and not study.points


def test_the_command_may_change_the_seed_rule(tmp_path):
    study = study_of(tmp_path, "study.arms = {'a': {}}; study.seeds = 'auto'")
    assert (study.seeds, study.looks) == (3, (3, 5, 10))
    looks = [with_seed_rule(study, None, most).looks for most in (2, 4, 6, 30)]
    assert looks == [(2,), (3, 4), (3, 6), (3, 5, 10, 20, 30)]
    fixed = with_seed_rule(study, "4")
    assert (fixed.seeds, fixed.looks) == (4, ())
    with pytest.raises(UserError, match="--seeds auto"):
        with_seed_rule(fixed, None, 8)


def test_own_functions_become_references(tmp_path):
    body = "study.grid = {'masking.function': [None, odd]}; study.tasks = {'t': {'task': Own, 'train': 'x'}}"
    study = study_of(tmp_path, body, top="def odd(): ...\nclass Own:\n  def read(self): ...")
    assert study.arms["function=odd"] == {"masking.function": f"{tmp_path}/mine.py:odd"}
    assert study.tasks["t"].task == f"{tmp_path}/mine.py:Own"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("study.arm = {}", "Did you mean 'arms'"),
        ("study.arms = ['a', 'b']", "must be a dict of dicts"),
        ("study.arms = {'a': {}}; study.seeds = 'many'", "auto or a whole number"),
        ("study.margin = 1; study.tasks = {'t': {}}", "write 0.01 for 1 point"),
        ("pass", "declares no arms"),
        ("return", "must end with `return study`"),
        ("study.arms = {'a': {}}; study.tasks = {'t': {'task': 'qa', 'trian': 'x'}}", "Did you mean 'train'"),
        ("study.arms = {'a': {}}; study.claims = [Claim('', 'b', 'better', 'a', 1)]", "arm in study.claims"),
        ("study.arms = {'a': {}}; study.claims = [Claim('', 'a', 'beter', 'a', 1)]", "Did you mean 'better'"),
        (
            "study.arms = {'a': {}}; study.claims = [Claim('', 'a', 'equal', 'a', 0)]",
            "margin must be a number",
        ),
        ("study.arms = {'a': {'masking.function': lambda: 1}}", "defined at the top level"),
        ("study.grid = {'seed': 3}", "needs a list of values for seed"),
        ("study.grid = {'seed': [1, 1]}", "lists a value twice"),
        ("study.grid = {'a': range(100), 'b': range(10**9)}", "1,000 points at most"),
        ("study.grid = {'seed': [1]}; study.arms = {'a': {'seed': 2}}", "both set seed"),
        ("study.grid = {'seed': [1]}; study.equal = 'token'", "Did you mean 'tokens'"),
        ("study.arms = {'a': {}}; study.tasks = {'t': {'task': 'qa', 'train': ['a']}}", "one file, folder"),
        ("study.arms = {'a': {}}; study.claims = 'a'", "must be a list of Claim"),
        ("1 / 0", r"mine.py:5: ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_study_file_is_named(tmp_path, body, message):
    with pytest.raises(UserError, match=message):
        study_of(tmp_path, body)
