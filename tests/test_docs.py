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
    printed = bert_jax.table(folder).format("markdown").splitlines()
    rows = [line for line in printed if line.startswith(("| sst2/", "| stsb/"))]
    assert rows and set(rows) <= set((ROOT / "docs/wikipedia.md").read_text().splitlines())
