"""Writes a study's archive: its list of runs, their records, its table and the files that defined it."""

import shutil
from pathlib import Path

from bert_jax.errors import UserError
from bert_jax.outputs import writing_output
from bert_jax.results.api import table
from bert_jax.storage import atomic, remove, write_json
from bert_jax.studies.archives import is_archive, pack_runs
from bert_jax.studies.keeping import DEFINITION
from bert_jax.studies.manifest import MANIFEST, read_manifest
from bert_jax.studies.status import entries, state_of


def write_archive(study: Path, out: Path, overwrite: bool) -> None:
    if not (study / MANIFEST).is_file():
        raise UserError(f"{study} is not a study's folder. Give the folder that --out named.")
    if out.is_dir() and any(out.iterdir()) and not is_archive(out):  # not even with --overwrite
        raise UserError(f"{out} is in use and is not an archive. Choose another --out.")
    manifest, root = read_manifest(study)
    folders = [entry.path for entry in entries(manifest, root)]
    if open_runs := sum(state_of(folder) not in ("finished", "diverged") for folder in folders):
        raise UserError(f"{study} has {open_runs} run(s) that have not ended. Finish the study first.")
    with writing_output(out, str(study), overwrite), atomic(out) as draft:
        draft.mkdir()
        write_json(draft / MANIFEST, manifest)
        pack_runs(folders, root, draft)
        (draft / "table.md").write_text(table(study).format("markdown") + "\n", encoding="utf-8")
        if (study / DEFINITION).is_dir():
            shutil.copytree(study / DEFINITION, draft / DEFINITION)
        remove(out)
