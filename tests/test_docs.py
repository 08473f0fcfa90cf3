import re
from pathlib import Path

import pytest

import bert_jax
from bert_jax.config.overrides import flatten
from bert_jax.config.sections import FinetuneConfig, PretrainConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_setting_is_documented():
    settings, switches = ((ROOT / "docs" / name).read_text() for name in ("configuration.md", "models.md"))
    for key in flatten(PretrainConfig()) | flatten(FinetuneConfig()):
        assert f"`{key}`" in settings or f"`{key.removeprefix('model.')}`" in switches, key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize("folder", sorted(ROOT.glob("results/*-small")), ids=lambda folder: folder.name)
def test_the_kept_results_reprint_the_documented_table(folder):
    results, page = bert_jax.table(folder), (ROOT / "docs/wikipedia.md").read_text()
    assert results.format("markdown") + "\n" == (folder / "table.md").read_text()
    averages = results.to_dataframe().query("metric == 'average'")
    assert len(averages) > 1
    for row in averages.itertuples():
        difference = f"{100 * row.delta:+.1f} [{100 * row.ci_low:+.1f}, {100 * row.ci_high:+.1f}] "
        assert f"| {row.arm} | {100 * row.mean:.1f} | {difference * (row.reading != 'baseline')}|" in page
