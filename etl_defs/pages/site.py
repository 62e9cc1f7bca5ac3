"""Writes the pages. Each holds its own styles and scripts, and tells the browser to load nothing else."""

import base64
import hashlib
import inspect
import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader
from markdown_it import MarkdownIt
from markupsafe import Markup

from etl_defs.errors import ConfigError, blaming
from etl_defs.pages import wording
from etl_defs.pages.page import Page
from etl_defs.report.model import GraphRunReport
from etl_defs.report.text import health_of
from etl_defs.scratch import translating_write_errors, write_atomically
from etl_defs.versions.difference import facts_of, is_sql
from etl_defs.versions.subject import Subject

PROGRESS_SCRIPT = "progress.js"

_STYLES = ("page.css", "graph.css")
_SCRIPTS = ("dom.js", "graph.js", "layout.js", "camera.js", "diagram.js", "journey.js", "run.js", "feeds.js", "main.js")
_LAYOUT_LIBRARY = "dagre/dagre-3.1.5.min.js"


def write_site(
    subjects: Sequence[Subject], out: Path, reports: Sequence[GraphRunReport] = (), *, follow: bool = False
) -> Path:
    """Returns the index. A report is shown on its pipeline's page. With `follow`, pages look for `relay`'s script."""
    pages = {subject.name: Page(subject) for subject in subjects}
    runs = {report.pipeline: report for report in sorted(reports, key=lambda report: report.started_at)}
    for name in runs.keys() - pages.keys():
        raise ConfigError(f'There is a report of "{name}", but no page of that name.')

    templates = _templates(pages)
    texts = {}
    for name, page in pages.items():
        with blaming(name):
            data = {**page.graph, "follow": follow and PROGRESS_SCRIPT}
            if run := runs.get(name):
                data |= {"run": run.model_dump(mode="json"), "editedSinceRun": page.edited_since(run)}
            template = templates.get_template("contract.html" if page.delivery else "pipeline.html")
            texts[page.file] = template.render(
                page=page, subject=page.subject, data=data, signature=_signature(page.file)
            )
    texts["index.html"] = templates.get_template("index.html").render(runs=runs, signature=_signature("index.html"))

    with translating_write_errors(f"the pages to {out}"):
        out.mkdir(parents=True, exist_ok=True)
        for path in out.glob("*.html"):
            if path.name not in texts and _is_ours(path):
                path.unlink()
        for file, text in texts.items():
            (out / file).write_text(text, encoding="utf-8", newline="\n")
    return out / "index.html"


def relay(progress: Path, out: Path) -> None:
    """Until interrupted, copies a progress file into a script, which even a page opened from a file may load."""
    script, relayed = out / PROGRESS_SCRIPT, None
    try:
        while True:
            # The run may not have started yet.
            with suppress(FileNotFoundError, ValueError):
                if (content := progress.read_bytes()) != relayed:
                    write_atomically(script, f"etlProgress({json.dumps(json.loads(content))});\n")
                    relayed = content
            time.sleep(0.2)
    finally:
        script.unlink(missing_ok=True)


def _signature(file: str) -> Markup:
    """With the file's name, so that a copy which someone keeps under another is theirs."""
    return Markup('<meta name="generator" content="etl docs: {}">').format(file)


def _is_ours(path: Path) -> bool:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return _signature(path.name) in file.read(4096)
    return False


def _templates(pages: Mapping[str, Page]) -> Environment:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters.update(
        prose=_prose,
        dedent=inspect.cleandoc,
        shown=lambda value: json.dumps(value, ensure_ascii=False),
        digest=lambda text: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
    )
    templates.tests["sql"] = is_sql
    templates.globals.update(
        pages=pages,
        wording=wording,
        health_of=health_of,
        facts_of=facts_of,
        style=_assets(*_STYLES),
        script=_assets(*_SCRIPTS),
        layout_library=Markup("/*\n{}*/\n{}").format(_assets("dagre/LICENSE"), _assets(_LAYOUT_LIBRARY)),
    )
    return templates


def _prose(text: str) -> Markup:
    """Markdown, in which HTML stays text. An address on its own is a link."""
    source = f"<{text}>" if re.fullmatch(r"https?://\S+", text) else inspect.cleandoc(text)
    return Markup(MarkdownIt("commonmark", {"html": False}).enable("table").disable("image").render(source))


def _assets(*names: str) -> Markup:
    return Markup("\n".join((files(__package__) / "assets" / name).read_text(encoding="utf-8") for name in names))
