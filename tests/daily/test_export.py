"""Models that leave a study, and that come into one."""

import jax
import pytest

import bert_jax
from bert_jax.studies.loading import study_config
from tests.commands import output_of
from tests.daily.study import pretraining


def same_weights(one, other):
    leaves = (jax.tree.leaves(bert_jax.load(x).params["encoder"]) for x in (one, other))
    return all((a == b).all() for a, b in zip(*leaves, strict=True))


def test_export_takes_an_arm_and_writes_its_card(home, results, tmp_path):
    pretrained, runs = (
        pretraining(results),
        results.runs().query("arm == 'high' and stage == 'animal' and chosen"),
    )
    tuned = runs.set_index("seed")
    output_of("export", "first", "--arm", "high", "--task", "animal", "--out", tmp_path / "tuned")
    assert same_weights(tmp_path / "tuned", tuned.path[0]) and not same_weights(
        tmp_path / "tuned", tuned.path[1]
    )
    card = (tmp_path / "tuned/README.md").read_text()
    assert card.startswith("---\nlibrary_name: transformers") and str(home) not in card
    for fact in (
        r"Does \<more\> masking help?",
        "masking.rate=0.4",
        "model.positions=rotary",
        f"train.learning_rate={tuned['finetune.train.learning_rate'][0]}",
        f"| mlm_loss | {pretrained.mlm_loss['high', 0]:.4f} |",
        f"| accuracy | {tuned.accuracy[0]:.4f} |",
        f"| animal/accuracy | 2 | {100 * tuned.accuracy.mean():.1f} |",
        "The grid point was chosen by the reported score",
    ):
        assert fact in card

    out = tmp_path / "pretrained"
    bert_jax.export("first", out, arm="low", seed=1)
    assert (
        same_weights(out, pretrained.path["low", 1]) and "Fine-tuning" not in (out / "README.md").read_text()
    )
    bert_jax.export(tuned.path[1], out)  # a run's folder gets a card too, in place of the other
    assert "Fine-tuning" in (out / "README.md").read_text()
    (out / "README.md").write_text(mine := "Mine.\n" + (out / "README.md").read_text())
    bert_jax.export("first", out, arm="low", overwrite=True)
    assert (out / "README.md").read_text() == mine


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, "Name an arm with --arm: low, high"),
        ({"arm": "hihg"}, "Did you mean 'high'"),
        ({"arm": "high", "task": "probe"}, "only scores a model"),
        ({"arm": "high", "seed": 7}, "Unknown seed 7"),
    ],
)
def test_export_refuses_what_the_study_lacks(results, tmp_path, choice, message):
    with pytest.raises(bert_jax.UserError, match=message):
        bert_jax.export("first", tmp_path / "out", **choice)
    assert not any(tmp_path.iterdir())


def test_weights_from_ones_own_loop_become_an_arm(results, tmp_path):
    for seed in (0, 1):
        model = bert_jax.load(pretraining(results).path["low", seed])
        model.params = jax.tree.map(lambda weight: weight / 2, model.params)
        model.save(tmp_path / f"mine-{seed}")
    saved = bert_jax.load(tmp_path / "mine-1")
    assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), saved.params, model.params))
    with pytest.raises(bert_jax.UserError, match="already exists"):
        model.save(pretraining(results).path["low", 0])
    study = study_config("mine.py", "demo")
    study.arms = {"low": study.arms["low"], "halved": {"checkpoint": str(tmp_path / "mine-{seed}")}}
    found = bert_jax.run(study, tmp_path / "out", tasks="probe")
    (row,) = (row for row in found.rows if (row.arm, row.metric) == ("halved", "probe/accuracy"))
    assert row.n == 2 and row.ci_covers == "pretraining seeds"
    bert_jax.export(tmp_path / "out", tmp_path / "exported", arm="halved", seed=1)
    assert same_weights(tmp_path / "exported", tmp_path / "mine-1")
