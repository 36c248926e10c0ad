"""The references say what the code does. ``python -m tests.test_docs`` rewrites docs/commands.md."""

import json
import pkgutil
import re
from pathlib import Path

import click
import pytest

from kmassets.cli import main
from kmassets.project import settings
from tests.corpora import write_voices

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def command_reference():
    """Options that several commands have are listed once."""
    parent = click.Context(main, info_name="kmassets")
    contexts = [click.Context(command, parent, name) for name, command in main.commands.items()]
    options = {
        context: [
            record
            for p in context.command.params
            if isinstance(p, click.Option) and (record := p.get_help_record(context))
        ]
        for context in contexts
    }
    shared = [
        record
        for record in options[contexts[list(main.commands).index("label")]]
        if sum(record in own for own in options.values()) > 3
    ]

    def table(records):
        rows = (f"| `{name.replace('|', chr(92) + '|')}` | {' '.join(text.split())} |" for name, text in records)
        return ["| Option | Meaning |", "| --- | --- |", *rows, ""] if records else []

    lines = [
        "# Commands",
        "",
        "This page is made from `kmassets COMMAND --help`. [Inputs](inputs.md) says what INPUT can be.",
        "",
    ]
    for context, records in options.items():
        usage = " ".join(piece for piece in context.command.collect_usage_pieces(context) if piece != "[OPTIONS]")
        lines += [f"## kmassets {context.info_name} {usage}", "", " ".join(context.command.help.split()), ""]
        lines += table([record for record in records if record not in shared])
        if common := [f"`{name.split()[0]}`" for name, text in shared if (name, text) in records]:
            lines += [f"[Shared options](#shared-options): {', '.join(common)}.", ""]
    return "\n".join([*lines, "## Shared options", "", *table(shared)])


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text("utf-8") == command_reference()


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("splits", settings.SplitSettings),
        ("features", settings.FeatureSettings),
        ("cmvn", settings.CmvnSettings),
        ("codebook", settings.CodebookSettings),
        ("speakers", settings.SpeakerSettings),
        ("labels", settings.LabelSettings),
        ("compute", settings.ComputeSettings),
        ("schedule", settings.ScheduleSettings),
    ],
)
def test_the_settings_reference_has_every_key_and_default(name, table):
    section = (ROOT / "docs/settings.md").read_text("utf-8").split(f"## [{name}]\n")[1].split("\n## ")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \| ?`?(.*?)`? ?\|", section, re.MULTILINE))
    fields = {key: field for key, field in table.model_fields.items() if not field.exclude}
    assert documented == {
        k: "" if f.is_required() or f.default is None else json.dumps(f.default) for k, f in fields.items()
    }


def test_the_python_examples_run(tmp_path, kmassets):
    kmassets("init", write_voices("data/train"), "--dir", "project", "-k", 5)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)
    for example in examples:
        exec(example, {})
    assert all((tmp_path / name).exists() for name in ("labels/train.km", "km.bin", "project/out/report.html"))


def test_no_page_imports_a_private_module():
    imports = {
        line
        for page in PAGES
        for line in re.findall(r"^(?:from|import) kmassets\S*", page.read_text("utf-8"), re.MULTILINE)
    }
    assert imports <= {"import kmassets", "from kmassets"}


def test_the_architecture_names_real_functions():
    way = (ROOT / "docs/architecture.md").read_text("utf-8").split("## A frame's way")[1].split("\n## ")[0]
    names = re.findall(r"`([a-z]+(?:\.\w+){2,})`", way)
    assert len(names) > 10
    for name in names:
        assert callable(pkgutil.resolve_name(f"kmassets.{name}"))


def test_links_lead_somewhere_and_the_readme_leads_to_every_page():
    links = {page: re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")) for page in PAGES}
    assert [(page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert set(PAGES[1:]) <= {ROOT / link for link in links[PAGES[0]]}


if __name__ == "__main__":
    (ROOT / "docs/commands.md").write_text(command_reference(), "utf-8", newline="\n")
