"""One HTML page that needs no other file, with a table, its plots and where they came from."""

import base64
import collections
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from bert_jax.errors import UserError, naming_a_full_disk, printable
from bert_jax.outputs import mark_as_ours, refuse_overwrite
from bert_jax.results import document, plots
from bert_jax.results.caveats import counted, listed
from bert_jax.results.document import Section
from bert_jax.results.render import as_html
from bert_jax.results.table import Table
from bert_jax.storage import atomic


def write_report(table: Table, out: Path, folder: Path | None = None, overwrite: bool = False) -> list[Path]:
    """Also writes each plot into `folder`, as PNG and PDF. Returns all that it wrote."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"The report is one HTML file, and {out} is not one. Give a name like report.html.")
    table, drawn = replace(table, timing=True), {}
    with plots.style():
        by_section = plots.by_section(table)
        images = {title: [(plot.caption, _svg(plot)) for plot in some] for title, some in by_section.items()}
        for plot in [plot for some in by_section.values() for plot in some] if folder else []:
            for suffix in ("png", "pdf"):
                drawn[Path(folder or "", f"{plot.name}.{suffix}")] = _drawn(plot, format=suffix, dpi=200)
    title = ", ".join(source.manifest["name"] for source in table.sources)
    page = as_html("report.html", title=printable(title), sections=_sections(table), images=images)
    contents = {out: page.encode()} | drawn
    for path in contents:
        refuse_overwrite(path, overwrite)
    for path, content in contents.items():
        with naming_a_full_disk(path), atomic(path) as draft:
            draft.write_bytes(content)
        mark_as_ours(path)
    return list(contents)


def _drawn(plot: plots.Plot, **options: Any) -> bytes:
    content = io.BytesIO()
    plot.figure.savefig(content, **options)
    return content.getvalue()


def _svg(plot: plots.Plot) -> str:
    return base64.b64encode(_drawn(plot, format="svg", metadata={"Date": None})).decode()


def _sections(table: Table) -> list[Section]:
    found = dict(document.sections(table, settings_too=True))
    found.setdefault("Pretraining", [])  # unfinished runs have only their curves
    found["Provenance"] = document.bullets([*map(printable, _provenance(table))])
    return [*map(Section._make, found.items())]


def _provenance(table: Table) -> list[str]:
    facts: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for manifest, _ in table.sources:
        if manifest["command"]:
            facts["Command"][manifest["command"]] = None
    runs = {run.path: run for arm in table.arms.values() for run in arm.runs}.values()
    for run in runs:
        if not run.result:
            continue
        made, inputs = run.result["provenance"], run.result["provenance"]["inputs"]
        facts["Device"][f"{made['device']}, {made['precision']}, {made['attention_backend']} attention"] = (
            None
        )
        facts["Versions"][", ".join(f"{name} {version}" for name, version in made["versions"].items())] = None
        if "code" in made:
            facts[f"Code ({run.config['kind']})"][run.code] = None
        facts["Tokenizer hash"][inputs["tokenizer"]] = None
        if "corpus" in inputs:
            facts["Corpus"][f"{', '.join(run.config['corpus'])} (hash {inputs['corpus']})"] = None
        for split, source in run.config.get("sources", {}).items():
            facts[f"Data ({split})"][f"{source} (hash {inputs[split]})"] = None
    states = collections.Counter(run.state for run in runs)
    counts = listed(counted(count, f"{state} run") for state, count in states.items())
    return [f"{counts}.", *(f"{name}: {value}" for name, values in facts.items() for value in values)]
