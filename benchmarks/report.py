"""Stored results, and the part of the docs that is made from them."""

import json
import re
from pathlib import Path

from benchmarks.sections import SECTIONS

DOCS = Path(__file__).resolve().parents[1] / "docs"


def table(rows):
    """Markdown for rows that map the same headings to cells."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def seconds(value):
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def outcome(target, met):
    return f"{target}, {'met' if met else '**missed**'}"


def verdict(ratio, target):
    """The target, and whether it is met."""
    return "" if target is None else outcome(f"{target}x", ratio >= target)


def target_row(work, measured, target, met):
    return {"Work": work, "Measured": measured, "Target": target and outcome(target, met)}


def store(results, name, setting, rows):
    results.mkdir(parents=True, exist_ok=True)
    (results / f"{name}.json").write_text(json.dumps({"setting": setting, "rows": rows}, indent=1), "utf-8")


def write_docs(results, docs):
    """Replace what stands between each stored section's markers. A section without markers goes at the end."""
    page = docs / "speed.md"
    text = page.read_text("utf-8") if page.exists() else "# Speed\n"
    for name, entry in SECTIONS.items():
        if not (results / f"{name}.json").exists():
            continue
        stored, section = json.loads((results / f"{name}.json").read_text("utf-8")), entry.load()
        versions = ", ".join(f"{library} {version}" for library, version in stored["setting"]["versions"].items())
        source = f"Measured by `python -m benchmarks {name} --speech DIR` on {stored['setting']['processor']}"
        first, last = f"<!-- benchmark:{name} -->", f"<!-- /benchmark:{name} -->"
        block = f"{first}\n{section.render(stored['rows'])}\n\n{source}, with {versions}.\n{last}"
        marked = re.search(f"{first}.*?{last}", text, re.DOTALL)
        text = text.replace(marked[0], block) if marked else f"{text}\n## {entry.title}\n\n{block}\n"
        if hasattr(section, "plot"):
            (docs / "images").mkdir(exist_ok=True)
            section.plot(stored["rows"], docs / "images")
    page.write_text(text, "utf-8")
    return page
