"""GLUE's official average, and the archive for its leaderboard."""

import zipfile
from statistics import fmean

import pytest

import bert_jax
from bert_jax.studies.definition import new_study
from tests.commands import output_of
from tests.results import fakes
from tests.tasks.planted import COLOURS, SETTINGS, encoder, rows

# The test scores of BERT-Small and BERT-Mini in the README of google-research/bert, with their "Score".
PUBLISHED = {
    "small": ([27.8], [89.7], [83.4, 76.2], [78.8, 77.0], [68.1, 87.0], [77.6, 77.0], [86.4], [61.8], [62.3]),
    "mini": ([0.0], [85.9], [81.1, 71.8], [75.4, 73.3], [66.4, 86.2], [74.8, 74.3], [84.1], [57.9], [62.3]),
}
SCORES = {"small": 71.2, "mini": 65.8}
METRICS = {
    "cola": ["matthews"],
    "sst2": ["accuracy"],
    "mrpc": ["f1", "accuracy"],
    "stsb": ["pearson", "spearman"],
    "qqp": ["f1", "accuracy"],
    "mnli": ["accuracy", "mismatched_accuracy"],
    "qnli": ["accuracy"],
    "rte": ["accuracy"],
    "wnli": ["accuracy"],
}


def published(folder, metrics=METRICS):
    tasks = {
        task: {
            arm: [dict(zip(metrics[task], [x / 100 for x in row[i]], strict=False))] * 2
            for arm, row in PUBLISHED.items()
        }
        for i, task in enumerate(METRICS)
        if task in metrics
    }
    fakes.study(folder, tasks=tasks)
    for path in folder.glob("*-*-*/config.json"):
        path.write_text(path.read_text().replace('"task": "', '"task": "glue/'))
    return {(row.arm, row.metric): row for row in bert_jax.table(folder).rows if "glue" in row.metric}


def test_the_average_is_the_published_one(tmp_path):
    found = published(tmp_path)
    for arm, score in SCORES.items():
        assert round(100 * found[arm, "glue"].mean, 1) == score
        without = fmean(map(fmean, PUBLISHED[arm][:-1]))
        assert 100 * found[arm, "glue-without-wnli"].mean == pytest.approx(without)
    assert all("glue-without-wnli" in bert_jax.table(tmp_path).format(x) for x in ("text", "latex", "csv"))


def test_no_average_passes_for_the_official_one(tmp_path):
    eight = {task: x for task, x in METRICS.items() if task != "wnli"} | {"mnli": ["accuracy"]}
    found = published(tmp_path / "eight", eight)
    assert {metric for _, metric in found} == {"glue-without-wnli"}
    assert all(any("lacks the mismatched set" in x for x in row.caveats) for row in found.values())
    del eight["rte"]
    assert not published(tmp_path / "seven", eight)


# For each task: its folder, the columns of its texts and label, and the label of each of the planted colours.
LAYOUTS = {
    "sst2": ("SST-2", ["sentence"], "label", ["0", "1", "1"]),
    "stsb": ("STS-B", ["sentence1", "sentence2"], "score", ["0", "2.5", "5"]),
    "mnli": ("MNLI", ["sentence1", "sentence2"], "gold_label", ["neutral", "contradiction", "entailment"]),
}


def write_split(path, task, count, labelled=True, shift=0):
    """Returns the right answers."""
    _, texts, label, answers = LAYOUTS[task]
    found = rows("classify", count, seed=count)
    right = [answers[(COLOURS.index(row["label"]) + shift) % 3] for row in found]
    lines = [["index", *texts, label]]
    lines += [[str(i), row["text"], *["it is"] * (len(texts) - 1), right[i]] for i, row in enumerate(found)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(line if labelled else line[:-1]) + "\n" for line in lines))
    return right


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode().splitlines() for name in archive.namelist()}
    for header, *lines in files.values():
        assert header == "index\tprediction"
        assert [line.split("\t")[0] for line in lines] == list(map(str, range(len(lines))))
    return {name: [line.split("\t")[1] for line in lines[1:]] for name, lines in files.items()}


@pytest.mark.system
def test_a_study_gives_a_submission(tmp_path, caplog):
    glue, expected, study = tmp_path / "glue", {}, new_study()
    for task, (name, *_) in LAYOUTS.items():
        matched = "_matched" * (task == "mnli")
        write_split(glue / name / "train.tsv", task, 64)
        write_split(glue / name / f"dev{matched}.tsv", task, 20)
        expected[f"{name}{matched[:2].replace('_', '-')}.tsv"] = write_split(
            glue / name / f"test{matched}.tsv", task, 11, False
        )
        study.tasks[task] = {"task": f"glue/{task}", "train": str(glue)}
    write_split(glue / "MNLI/dev_mismatched.tsv", "mnli", 21, shift=1)  # all wrong
    expected["MNLI-mm.tsv"] = write_split(glue / "MNLI/test_mismatched.tsv", "mnli", 12, False)
    expected["AX.tsv"] = write_split(glue / "diagnostic/diagnostic.tsv", "mnli", 13, False)
    study.arms, study.finetune = {"toy": {"checkpoint": str(encoder())}}, SETTINGS
    runs = bert_jax.run(study, tmp_path / "out").runs().set_index("stage")
    assert (runs.accuracy["mnli"], runs.mismatched_accuracy["mnli"]) == (1, 0)

    with caplog.at_level("WARNING", "bert_jax"):
        bert_jax.glue_submission(tmp_path / "out", tmp_path / "study.zip", arm="toy")
    assert "also needs CoLA.tsv, MRPC.tsv, QQP.tsv, QNLI.tsv, RTE.tsv, WNLI.tsv" in caplog.text
    assert "SST-2.tsv has 11 rows, but the leaderboard expects 1,821" in caplog.text
    found = read_archive(tmp_path / "study.zip")
    scores, right = (list(map(float, x.pop("STS-B.tsv"))) for x in (found, expected))
    assert found == expected
    assert scores == pytest.approx(right, abs=0.5) and 0 <= min(scores) <= max(scores) <= 5

    output_of("glue-submission", runs.path["sst2"], "--fill", "--out", tmp_path / "run.zip")
    filled = read_archive(tmp_path / "run.zip")
    assert (
        len(filled) == 11
        and filled["SST-2.tsv"] == expected["SST-2.tsv"]
        and filled["WNLI.tsv"] == ["0"] * 146
    )
    (glue / "SST-2/test.tsv").unlink()
    with pytest.raises(bert_jax.UserError, match="has no test set of sst2"):
        bert_jax.glue_submission(tmp_path / "out", tmp_path / "study.zip")
    assert read_archive(tmp_path / "study.zip")["SST-2.tsv"] == expected["SST-2.tsv"]
