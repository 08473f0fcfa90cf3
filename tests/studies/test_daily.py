"""A researcher's day with one toy study, through the public names."""

import fcntl
import json
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import bert_jax
from bert_jax.config.references import run_file
from bert_jax.studies.loading import given_study, load_study, study_config
from bert_jax.studies.scales import base_study
from tests.commands import environment, launch, output_of
from tests.corpora import TINY_RUN, write_stories
from tests.results import fakes
from tests.toy_study import write_animals

PRETRAIN = TINY_RUN | {
    "model.num_layers": 1,
    "train.optimizer": "adamw",
    "train.steps": 6,
    "train.decay": 0.5,
}
STUDY = f"""'''Does <more> masking help?'''
from bert_jax.studies.definition import new_study
from numbers_of_mine import RATES

def get_config(scale):
    study = new_study()
    study.corpus, study.seeds, study.control = "stories.jsonl", 2, False
    study.pretrain = {PRETRAIN}
    study.arms = {{"low": {{"masking.rate": 0.2}}, "high": {{"masking.rate": 0.4}}}}
    study.tasks = {{
        "animal": {{"task": "classify", "train": "animals.csv", "grid": {{"train.learning_rate": RATES}}}},
        "probe": {{"task": "probe/classify", "train": "animals.csv"}},
    }}
    study.finetune.train.update(steps=4, batch_size=8, learning_rate=0.5)
    return study
"""
BRANCHED = {"branch_at": "decay", "settings": {"train.snapshot_every": 2}, "tasks": ["probe"]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_stories(home / "stories.jsonl")
    write_animals(home / "animals.csv")
    (home / "mine.py").write_text(STUDY)
    (home / "numbers_of_mine.py").write_text("RATES = [1e-3, 1e-2]\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        yield home


@pytest.fixture(scope="module")
def results(home):
    return bert_jax.run("mine.py", out="first")


@pytest.fixture(scope="module")
def branched(home):
    return bert_jax.run("mine.py", out="branched", **BRANCHED)


@pytest.fixture
def copy(results, tmp_path):
    return shutil.copytree("first", tmp_path / "first")


def weights(run, part="model"):
    return Path(run, part, "model.safetensors").read_bytes()


def pretraining(results):
    return results.runs().query("stage == 'pretrain'").set_index(["arm", "seed"])


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/result.json")}


def test_run_returns_the_table_which_displays_in_a_notebook(results):
    assert results.rows == bert_jax.table("first").rows and {row.n for row in results.rows} == {2}
    page = results._repr_html_()
    assert "<td>high</td>" in page and "Does &lt;more&gt; masking" in page
    assert results.figures()["differences"]._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(bert_jax.UserError, match="Did you mean 'seeds'"):
        bert_jax.run("mine.py", out="first", seed=3)
    with pytest.raises(bert_jax.UserError, match="settings must be a dict"):
        bert_jax.run("mine.py", out="first", settings=["train.steps=3"])
    assert "8 runs to do" in bert_jax.dry_run("mine.py", out="first", seeds=3)


def test_a_tilde_is_the_home_folder(results, copy, monkeypatch):
    monkeypatch.setenv("HOME", str(copy.parent))
    assert bert_jax.run("mine.py", "~/first").rows == bert_jax.table("~/first").rows == results.rows
    assert not Path("~").exists()


def test_runs_have_their_settings_and_metrics(results):
    runs = results.runs()
    assert len(runs) == 16 == len(stamps("first")) and set(runs.state) == {"finished"}
    assert [x for x in runs if "." in x] == ["masking.rate", "finetune.train.learning_rate"]
    assert runs.groupby("arm")["masking.rate"].agg(set).to_dict() == {"low": {0.2}, "high": {0.4}}
    for run in runs.to_dict("records"):
        metrics = json.loads(Path(run["path"], "result.json").read_text())["metrics"]
        assert {name: run[name] for name in metrics} == pytest.approx(metrics, nan_ok=True)
    chosen = runs.query("stage == 'animal' and chosen")
    means = {row.arm: row.mean for row in results.rows if row.metric == "animal/accuracy"}
    assert len(chosen) == 4 and chosen.groupby("arm").accuracy.mean().to_dict() == pytest.approx(means)


def test_status_shows_settings_and_scores(results):
    rate = "finetune.train.learning_rate"
    lines = {line.split()[-1]: " ".join(line.split()) for line in output_of("status", "first").splitlines()}
    for run in results.runs().to_dict("records"):
        expected = {
            "pretrain": f"mlm_loss {run['mlm_loss']:.3f} masking.rate={run['masking.rate']}",
            "animal": f"accuracy {100 * run['accuracy']:.1f} {rate}={run[rate]}",
            "probe": f"accuracy {100 * run['accuracy']:.1f}",
        }
        assert expected[run["stage"]] in lines[run["path"]]


def test_a_subset_hides_nothing_unless_its_settings_differ(results, copy, caplog):
    for subset in ({"arms": ["high"]}, {"tasks": "probe"}, {"arms": "low", "tasks": "animal", "seeds": 1}):
        assert bert_jax.run("mine.py", out=copy, **subset).rows == results.rows == bert_jax.table(copy).rows
    guide = (copy / "definition/HOW_TO_RERUN.txt").read_text()
    assert "run mine.py --out first\n" in guide and "--arms high\n" in guide
    more = bert_jax.run("mine.py", out=copy, arms="high", tasks="probe", seeds=3)
    sizes = {(row.arm, row.metric): row.n for row in more.rows}
    assert [sizes["low", "probe/accuracy"], sizes["high", "probe/accuracy"], sizes["high", "average"]] == [
        2,
        3,
        2,
    ]
    with caplog.at_level("WARNING", "bert_jax"):
        other = bert_jax.run(
            "mine.py", copy, arms="high", tasks="probe", seeds=1, settings={"train.steps": 2}
        )
    assert {row.arm for row in other.rows} == {"high"} and "runs of low, animal had other" in caplog.text


def test_a_setting_that_a_task_overrides_is_named(results, caplog):
    sentence = "On animal, study.finetune's train.learning_rate=0.5 gives way to the task's grid"
    assert sentence in results.format("markdown")
    study = study_config("mine.py", "demo")
    study.tasks["animal"].update(settings={"train.epochs": 1})
    with caplog.at_level("WARNING", "bert_jax"):
        bert_jax.dry_run(study, "unused")
        del study.tasks["animal"]
        bert_jax.dry_run(study, "unused", settings={"finetune.train.warmup": 0})
    assert "train.steps=4 gives way to the task's own train.epochs=1" in caplog.text
    assert "On probe, finetune.train.warmup has no effect" in caplog.text


def test_a_coauthor_reruns_the_study_from_its_folder(home, results, tmp_path):
    theirs = shutil.copytree("first/definition", tmp_path / "theirs")
    assert {path.name for path in theirs.iterdir()} == {"mine.py", "numbers_of_mine.py", "HOW_TO_RERUN.txt"}
    command, *data = (
        x.strip() for x in (theirs / "HOW_TO_RERUN.txt").read_text().splitlines() if x[:1] == " "
    )
    for name in data:
        shutil.copy(name, theirs)
    # Their command asks for the very runs that exist, so it trains none.
    before = stamps(shutil.copytree("first", theirs / "first"))
    assert output_of(*shlex.split(command)[1:], folder=theirs) == f"{results}\n"
    assert stamps(theirs / "first") == before


def test_a_study_made_in_python_leaves_a_file_and_an_edit_loses_none(results, copy):
    study = study_config("mine.py", "demo")
    study.seeds = 1
    made = bert_jax.run(study, copy.with_name("made"), tasks="probe")
    file = copy.with_name("made") / "definition/from_python/made.py"
    first, before = file.read_text(), stamps(file.parents[2])
    assert bert_jax.run(file, file.parents[2], tasks="probe").rows == made.rows
    assert stamps(file.parents[2]) == before
    study.question = "Why?"
    bert_jax.run(study, file.parents[2], tasks="probe")
    assert "Why?" in file.read_text()
    assert [path.read_text() for path in file.parents[2].glob("history/*-made.py")] == [first]


def test_branches_take_over_their_own_seeds_trunk(results, branched):
    plain, runs = pretraining(results), pretraining(branched)
    for seed in (0, 1):
        trunk, branch = runs.path["low", seed], runs.path["high", seed]
        assert weights(trunk) == weights(plain.path["low", seed])
        assert weights(branch) not in (weights(trunk), weights(plain.path["high", seed]))
        assert sorted(x.name for x in Path(branch, "snapshots").iterdir()) == ["4", "6"]
        logs = [Path(run, "metrics.jsonl").read_text().splitlines() for run in (trunk, branch)]
        assert [[line for line in log if json.loads(line)["step"] <= 3] for log in logs] == [logs[0][:2]] * 2
    late = {
        row.arm for row in branched.rows if any("late switch: the first 3 of 6" in x for x in row.caveats)
    }
    assert late == {"high"} and "late switch" in str(branched)


def test_a_branch_that_changes_nothing_ends_as_its_trunk(branched, tmp_path):
    """It would not without the trunk's optimiser and place in the data, or with another seed's."""
    study = study_config("mine.py", "demo")
    study.arms, study.tasks = (
        {"low": study.arms["low"], "same": study.arms["low"] | {"masking.copies": 3}},
        {},
    )
    runs = pretraining(bert_jax.run(study, tmp_path / "out", **BRANCHED | {"tasks": None}))
    for seed in (0, 1):
        trunk, branch = runs.path["low", seed], runs.path["same", seed]
        assert trunk != branch and weights(trunk) == weights(branch)


def test_a_study_ends_if_its_trunk_diverges(home, tmp_path):
    settings = {"train.learning_rate": 1e30}
    found = bert_jax.run("mine.py", tmp_path / "out", seeds=1, branch_at=0.5, settings=settings)
    assert list(pretraining(found).state) == ["diverged", "waiting"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.mlp_size": 64}, "changes model.mlp_size"),
        ({"train.optimizer": "muon"}, "changes train.optimizer"),
        ({"corpus": "mine.txt"}, "would not have the trunk's tokenizer"),
        ({"train.steps": 3}, "can't branch after 3 of its 3 steps"),
    ],
)
def test_an_arm_that_cannot_take_over_is_refused(home, change, message):
    Path("mine.txt").write_text("Some other text. And more of it.")
    study = study_config("mine.py", "demo")
    study.arms["high"], study.branch_at = change, "decay"
    with pytest.raises(bert_jax.UserError, match=message):
        bert_jax.run(study, "refused")
    assert not Path("refused").exists()


def test_snapshots_are_scored_and_plotted_against_tokens(branched, tmp_path):
    runs = branched.runs().query("stage == 'probe'").fillna({"snapshot": 6})
    assert runs.groupby("snapshot").path.nunique().to_dict() == {2: 2, 4: 4, 6: 4}  # step 2 is the trunk's
    for run in runs.query("snapshot < 6").itertuples():
        start = json.loads(Path(run.path, "config.json").read_text())["start"]
        assert start.endswith(f"snapshots/{run.snapshot:.0f}") and f"seed{run.seed}" in start
    (axes,) = branched.figures()["snapshots"].axes
    for line, arm in zip(axes.lines, ("low", "high"), strict=True):
        means = runs[runs.arm == arm].groupby("snapshot")[["tokens", "accuracy"]].mean()
        assert line.get_xdata() == pytest.approx(means.tokens.to_numpy())
        assert line.get_ydata() == pytest.approx(100 * means.accuracy.to_numpy())
    branched.report(tmp_path / "report.html")
    assert any({"tokens seen", "probe/accuracy (points)"} <= x for x in fakes.plots(tmp_path / "report.html"))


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


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("[!.]*") if path.is_file()}


def test_clean_lists_and_then_removes_what_nothing_needs(results, copy, tmp_path):
    before, made = files(copy), stamps(copy)
    listed = output_of("clean", copy)
    assert listed.count("fine-tuned models") == 6 and listed.count("checkpoints of finished runs") == 4
    assert "Add --yes" in listed and files(copy) == before
    size = bert_jax.clean(copy).size
    assert "Deleted" in output_of("clean", copy.parent, "--yes")
    assert sum(before[path] for path in before.keys() - files(copy).keys()) == size > 0
    assert len(list(copy.glob("finetune/*/model"))) == 2 and len(list(copy.glob("pretrain/*/model"))) == 4
    assert not list(copy.glob("*/*/checkpoints")) and not bert_jax.clean(copy).items

    assert bert_jax.run("mine.py", copy).rows == results.rows and stamps(copy) == made
    bert_jax.export(copy, tmp_path / "kept", arm="high", task="animal")
    with pytest.raises(bert_jax.UserError, match=r"was removed\. Delete that folder"):
        bert_jax.export(copy, tmp_path / "gone", arm="high", task="animal", seed=1)
    assert len(bert_jax.clean(copy, yes=True, all_models=True).items) == 2
    assert bert_jax.table(copy).rows == results.rows


def test_clean_spares_what_is_running_unfinished_or_still_needed(results, branched, copy, tmp_path):
    runs = bert_jax.table(copy).runs().groupby(["arm", "seed", "stage"]).path.agg(lambda x: [*map(Path, x)])
    (running,), (unfinished,) = runs["low", 0, "pretrain"], runs["low", 1, "pretrain"]
    (unfinished / "result.json").unlink()
    undecided, waiting = runs["high", 1, "animal"]
    (waiting / "result.json").unlink()
    start = next(x.path.parent for x in bert_jax.clean(copy).items if x.path.match("high-seed0-*/model"))
    bert_jax.finetune("classify", start, "animals.csv", tmp_path / "further", settings={"train.steps": 1})
    shutil.copytree("branched", tmp_path / "branched")
    spared = [running, unfinished, undecided, waiting, start, tmp_path / "further"]
    spared += [*tmp_path.glob("branched/*/*/trunk"), *tmp_path.glob("branched/*/*/snapshots")]
    before = [files(x) for x in spared]
    with (running / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        found = bert_jax.clean(tmp_path, yes=True)
    assert found.items and found.in_use == [running]
    assert len(spared) == 12 and [files(x) for x in spared] == before


def spare_models(folder):
    return [item.path.parent for item in bert_jax.clean(folder).items if item.path.name == "model"]


def test_clean_spares_the_models_that_work_elsewhere_starts_from(results, copy, tmp_path, monkeypatch):
    linked, queued, *others = spare_models(copy)
    (tmp_path / "best").symlink_to(linked)
    bert_jax.finetune("probe/classify", tmp_path / "best", "animals.csv", tmp_path / "further")
    study = study_config("mine.py", "demo")
    study.arms = {"onward": {"checkpoint": str(queued / "model")}}
    monkeypatch.setattr("bert_jax.studies.launcher.run_locally", lambda *_: None)  # as if it were queued
    assert set(bert_jax.run(study, tmp_path / "waiting", tasks="probe").runs().state) == {"waiting"}
    assert spare_models(copy) == others
    shutil.rmtree(tmp_path / "further")
    assert spare_models(copy) == [linked, *others]


def test_clean_spares_earlier_commands_models_ones_own_runs_and_last_copies(results, copy, tmp_path):
    before, (earlier,) = spare_models(copy), copy.glob("history/*.json")
    bert_jax.run("mine.py", copy, tasks="probe", seeds=1, settings={"seed": 1})
    assert "animal" not in set(bert_jax.table(copy).runs().stage)
    own = shutil.copytree(before[0], copy / "finetune/by-hand")
    assert spare_models(copy) == before
    damaged = next(copy.glob("pretrain/low-seed1-*"))
    (damaged / "model/model.safetensors").write_bytes(weights(damaged)[:-1])
    bert_jax.clean(copy, yes=True)
    assert [x.parent for x in copy.glob("*/*/checkpoints")] == [damaged] and weights(own)
    bert_jax.export(earlier, tmp_path / "exported", arm="high", task="animal")


def test_a_cleaned_run_is_not_lent_to_another_study(results, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(tmp_path / "cache"))
    gone = bert_jax.table(copy).runs().query("arm == 'low' and stage == 'animal' and seed == 0").path
    shutil.rmtree(next(copy.glob("finetune/low-seed0-probe-*")))
    bert_jax.run("mine.py", copy)  # a study that has trained something becomes a lender
    bert_jax.clean(copy, yes=True, all_models=True)
    bert_jax.run(study_config("mine.py", "demo"), other := tmp_path / "other", arms="low", seeds=1)
    assert [x.parent.name for x in sorted(other.glob("finetune/*/model"))] == sorted(
        Path(x).name for x in gone
    )
    assert not list(other.glob("pretrain/*/checkpoints"))  # so the pretraining was lent


def test_clean_covers_the_cache_unless_a_process_uses_it(home, tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_JAX_CACHE", str(cache := tmp_path / "cache"))
    bert_jax.pretrain("stories.jsonl", "fast-tiny", tmp_path / "run", settings=PRETRAIN)
    (cache / "corpora/notes.txt").write_text("Mine.")
    (corpus,), before = cache.glob("corpora/*-*"), files(cache)
    user = "from bert_jax.cache import cache_dir; print(cache_dir(), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(bert_jax.__file__).parents[1]}
    with subprocess.Popen([sys.executable, "-c", user], env=environment(), **pipes) as process:
        process.stdout.readline()
        assert bert_jax.clean(cache=True, yes=True) == ([], [cache]) and files(cache) == before
        process.communicate(b"\n")

    # An unfinished run of other code could not make its corpus again.
    needed = shutil.copytree(corpus, corpus.with_name(f"{corpus.name[:16]}-{'0' * 16}"))
    (tmp_path / "run/result.json").unlink()
    code = json.loads((tmp_path / "run/code.json").read_text())
    (tmp_path / "run/code.json").write_text(json.dumps(code | {"corpus": "0" * 16}))
    found = bert_jax.clean(cache=True, yes=True)
    assert {item.path.parent.name for item in found.items} == {"corpora", "examples"}
    assert set(cache.glob("corpora/*")) == {needed, cache / "corpora/notes.txt"}
    shutil.rmtree(tmp_path / "run")
    assert [item.path for item in bert_jax.clean(cache).items] == [needed]


def test_a_file_made_for_the_demo_holds_no_path_of_this_machine(home, tmp_path):
    study = base_study("demo")
    Path("own.py").write_text("def choose(tokens, rng, tokenizer):\n    return tokens % 2 == 0\n")
    study.arms = {"own": {"masking.function": run_file(Path("own.py"))["choose"]}}
    made = given_study(study, "made", "demo")
    (tmp_path / "made.py").write_bytes(source := made.files[made.file])
    again = load_study(str(tmp_path / "made.py"), "demo")
    assert b"'/" not in source and again.arms == {"own": {"masking.function": "own.py:choose"}}
    assert (again.corpus, again.tasks, again.pretrain) == (made.corpus, made.tasks, made.pretrain)


def test_a_script_with_its_own_function_is_told_to_guard_the_call(home):
    Path("unguarded.py").write_text(
        "import bert_jax\ndef choose(tokens, rng, tokenizer):\n    return tokens % 2 == 0\n"
        "bert_jax.run('mine.py', 'unguarded', settings={'masking.function': choose})"
    )
    with pytest.raises(bert_jax.UserError, match="put the call under `if __name__"):
        runpy.run_path("unguarded.py")


@pytest.mark.system
def test_a_script_needs_no_guard_for_its_workers(home):
    Path("script.py").write_text(
        "import bert_jax\nprint('once')\n"
        "print(bert_jax.run('mine.py', 'scripted', seeds=1, workers=2, tasks='probe', branch_at=0.5))"
    )
    done = launch(home, "script.py", program=[sys.executable], PYTHONPATH=Path(bert_jax.__file__).parents[1])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("once") == 1 and "late switch" in done.stdout
