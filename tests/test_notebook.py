"""The notebook, in a real kernel and at toy size."""

import nbclient
import nbformat
import pytest

from tests.commands import ROOT, environment
from tests.corpora import TINY_RUN, write_stories

SETTINGS = TINY_RUN | {"train.optimizer": "adamw", "corpus": "stories.jsonl", "data.heldout_fraction": 0.2}


@pytest.mark.system
def test_the_notebook_goes_from_a_study_to_a_figure(tmp_path):
    write_stories(tmp_path / "stories.jsonl")
    notebook = nbformat.read(ROOT / "notebooks/study_to_figure.ipynb", 4)
    (sizes,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    sizes.source += f"\nSEEDS, STEPS, MORE_SETTINGS = 1, 4, {SETTINGS}"
    own = environment(PYTHONPATH=ROOT, IPYTHONDIR=tmp_path / "ipython")
    own.pop("MPLBACKEND", None)
    nbclient.NotebookClient(notebook, timeout=None).execute(cwd=str(tmp_path), env=own)

    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 2
    assert any("<td>40%</td>" in (x := data.get("text/html", "")) and "Against 15%" in x for data in shown)
    assert (tmp_path / "runs/notebook/swaps.pdf").read_bytes().startswith(b"%PDF")
