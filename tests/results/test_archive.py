import json

import pytest

import bert_jax
from bert_jax.cache import cache_dir
from bert_jax.errors import UserError
from bert_jax.results.api import table
from bert_jax.results.archive import write_archive
from tests.commands import ROOT, output_of
from tests.results import fakes

SCORES = {"base": [0.7, 0.72, 0.71], "other": [0.75, fakes.DIVERGED, 0.77]}


@pytest.fixture
def study(tmp_path):
    return fakes.study(tmp_path / "study", SCORES)


def test_an_archive_gives_the_studys_table_and_plots(study, tmp_path):
    for run in (path.parent for path in study.rglob("config.json")):
        lines = ({"step": n, "train/tokens": 8 * n, "train/mlm_loss": 1 + n % 2} for n in range(1, 401))
        (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for _ in range(2):  # the second replaces the first
        write_archive(study, out := tmp_path / "kept", overwrite=False)
    assert sorted(path.name for path in out.iterdir()) == ["runs.jsonl", "study.json", "table.md"]
    assert table(out).format("json") == table(study).format("json")
    assert "curves.png" in [path.name for path in table(out).report(tmp_path / "a.html", tmp_path / "plots")]
    log = json.loads((out / "runs.jsonl").read_text().splitlines()[0])["log"]
    assert len(log) == 100 and log[0] == {"step": 2.5, "train/tokens": 20, "train/mlm_loss": 1.5}


def test_a_kept_study_lists_its_runs_and_has_nothing_to_clean_or_export(tmp_path):
    kept = ROOT / "results/nsp-small"
    results = bert_jax.table(kept)
    runs = results.runs()
    means = {row.arm: row.mean for row in results.rows if row.metric == "sst2/accuracy"}
    assert runs.query("stage == 'sst2'").groupby("arm").accuracy.mean().to_dict() == pytest.approx(means)
    _, *lines = map(str.split, output_of("status", kept).splitlines())
    assert len(lines) == len(runs) and {line[3] for line in lines} == {"finished"}
    assert {line[-1].split("/")[0] for line in lines} == {"pretrain", "finetune"}
    assert bert_jax.clean(kept) == bert_jax.clean(kept.parent) == ([], [])
    for command in (bert_jax.export, bert_jax.glue_submission):
        with pytest.raises(UserError, match="is an archive, which keeps no models"):
            command(kept, tmp_path / "out.zip", arm=runs.arm[0])


def test_other_folders_and_unfinished_studies_are_refused(study, tmp_path):
    other = fakes.study(tmp_path / "other", SCORES)
    with pytest.raises(UserError, match="not an archive"):
        write_archive(study, other, overwrite=True)
    next(other.rglob("result.json")).unlink()
    with pytest.raises(UserError, match="1 run"):
        write_archive(other, tmp_path / "kept", overwrite=False)


@pytest.mark.parametrize("line", ['{"format_version": 1, "folder": "pretrain/../../x"}', "{", "[]"])
def test_a_damaged_archive_is_refused_by_its_line(study, tmp_path, line):
    write_archive(study, out := tmp_path / "kept", overwrite=False)
    (out / "runs.jsonl").write_text(line)
    with pytest.raises(UserError, match=r"runs\.jsonl:1"):
        table(out)


def test_an_archive_does_not_give_away_the_machines_folders(study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    paths = [
        f"{study}/0-0/model",
        f"{tmp_path}/texts/a.txt",
        f"{cache_dir()}/demo/b.txt",
        f"/mnt{tmp_path}/c",
    ]
    fakes.amend(study, "0-0", caveats=[" and ".join(paths)])
    write_archive(study, out := tmp_path / "kept", overwrite=False)
    short = f"study/0-0/model and ~/texts/a.txt and cache/demo/b.txt and /mnt{tmp_path}/c"
    assert short in (out / "runs.jsonl").read_text()


def test_an_archive_calls_the_data_folder_data(study, tmp_path):
    manifest = json.loads((study / "study.json").read_text())
    manifest["command"] = "bert-jax run nsp --data-dir /mnt/lab/sets --seeds 2"
    (study / "study.json").write_text(json.dumps(manifest))
    fakes.amend(study, "0-0", caveats=["/mnt/lab/sets/a.txt and /mnt/lab/sets-old/a.txt"])
    write_archive(study, out := tmp_path / "kept", overwrite=False)
    assert "nsp --data-dir data --seeds 2" in (out / "study.json").read_text()
    assert "data/a.txt and /mnt/lab/sets-old/a.txt" in (out / "runs.jsonl").read_text()
