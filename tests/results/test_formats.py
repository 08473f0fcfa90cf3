import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

from bert_jax.errors import UserError
from bert_jax.results.api import table
from bert_jax.results.latex import escape
from tests.results import fakes

NAMES = [*fakes.AWKWARD_NAMES[:5], "# one", "1. two"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    scores = {name: [0.7, 0.72 + number / 100] for number, name in enumerate(["base", *NAMES])}
    scores |= {name: [0.7, fakes.DIVERGED] for name in NAMES[-2:]}
    return table(fakes.study(tmp_path_factory.mktemp("study"), scores))


def test_csv_holds_no_formula(results):
    rows = list(csv.DictReader(io.StringIO(results.format("csv"))))
    assert [row["arm"] for row in rows[1:6]] == [name.replace("=", "'=") for name in NAMES[:5]]
    assert float(rows[1]["delta"]) == pytest.approx(0.005) and rows[0]["delta"] == ""


def test_markdown_gives_the_names_back(results):
    tokens = MarkdownIt().enable("table").parse(results.format("markdown"))
    texts = [
        "".join(x.content for x in token.children if x.type == "text") for token in tokens if token.children
    ]
    assert set(NAMES) <= set(texts)
    assert any(text.startswith("# one and 1. two, on sst2: 1 diverged run.") for text in texts)


def test_latex(results):
    assert escape(r"=<b>|a_b 5%\x") == r"=\textless{}b\textgreater{}\textbar{}a\_b 5\%\textbackslash{}x"
    assert escape("größe--λ") == r"größe-{}-$\lambda$" and "U+65E5" in escape("日")
    assert r"=1+2 & 2 & $73.0 \pm 4.2$ \\" in results.format("latex")


def test_the_report_is_self_contained_and_names_stay_text(results, tmp_path):
    files = results.report(tmp_path / "report.html", figures=tmp_path / "plots")
    assert {file.name: file.read_bytes()[1:4] for file in files[1:]} == {
        f"{name}.{kind.lower()}": kind.encode()
        for name in ("differences", "curves")
        for kind in ("PNG", "PDF")
    }
    page = files[0].read_text(encoding="utf-8")
    assert "&lt;b&gt;bold" in page and "bert-jax run test" in page
    assert not re.search(r"<b>|<script|<link|href=|url\(|src=\"(?!data:)", page)
    assert [set(NAMES) <= texts for texts in fakes.plots(files[0])] == [True, True]


def test_reports_of_unfinished_and_single_runs(tmp_path):
    live = fakes.pretraining(tmp_path / "live", state=fakes.UNFINISHED)
    with (live / "metrics.jsonl").open("a") as log:
        log.write('{"step": 11')
    page = table(live).report(tmp_path / "a.html")[0].read_text()
    assert "No run has finished yet" in page and page.count("<img") == 1
    assert "1 unfinished run" in table(live).format("latex")

    page = table(fakes.finetuning(tmp_path / "tuned", 0.75)).report(tmp_path / "b.html")[0].read_text()
    assert ">75.0<" in page and "<img" not in page


def test_a_report_replaces_nothing_but_a_page(results, tmp_path):
    with pytest.raises(UserError, match="one HTML file"):
        results.report(tmp_path / "study.json")
