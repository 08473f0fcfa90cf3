"""Writes a study's archive: its list of runs, their records, its table and the files that defined it."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

from bert_jax.cache import cache_dir
from bert_jax.errors import UserError
from bert_jax.outputs import writing_output
from bert_jax.results.api import table
from bert_jax.storage import atomic, remove, write_json
from bert_jax.studies.archives import RUNS, is_archive, pack_runs
from bert_jax.studies.keeping import DEFINITION, GUIDE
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
        for name in (MANIFEST, RUNS, "table.md", f"{DEFINITION}/{GUIDE}"):
            if (path := draft / name).is_file():
                text = _portable(path.read_text(encoding="utf-8"), study, manifest["command"])
                path.write_text(text, encoding="utf-8")
        remove(out)


def _portable(text: str, study: Path, command: str) -> str:
    """Without this machine's layout, or its user's name: an archive is made to be published."""
    for option, value in itertools.pairwise(shlex.split(command)):
        if option == "--data-dir" and Path(value).is_absolute():
            text = re.sub(rf"(?<![\w/.~-]){re.escape(str(Path(value)))}(?![\w.-])", "data", text)
    study = study.resolve()
    short = {Path.home(): "~/", Path.cwd(): "", cache_dir().resolve(): "cache/", study: f"{study.name}/"}
    for folder in sorted(short.keys() - {Path("/")}, key=lambda folder: -len(folder.parts)):
        text = re.sub(rf"(?<![\w/.~-]){re.escape(str(folder))}/", short[folder].replace("\\", r"\\"), text)
    return text
