"""The references say what the code does."""

import doctest
import json
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

from kmassets import __all__ as public_names
from kmassets.project import settings
from tests import generated_docs
from tests.corpora import write_voices

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", generated_docs.PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / name).read_text("utf-8") == generated_docs.PAGES[name](), "Run: make docs"


def test_the_python_reference_has_every_public_name():
    assert sorted(name for part in generated_docs.PUBLIC.values() for name in part) == sorted(public_names)


def test_the_python_reference_explains_every_member_and_parameter():
    assert generated_docs.unexplained() == []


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


def test_the_readme_shows_real_output(kmassets, data):
    """But for the codebook's figures, whose last bits follow the processor."""

    def shape(text):
        return re.sub(r"\b[0-9a-f]{12}\b|[\d.]+(?= steps|\.$)", "", text.strip(), flags=re.MULTILINE)

    readme = (ROOT / "README.md").read_text("utf-8")
    Path("speech").symlink_to(data / "speech/librispeech_test_other")
    commands = re.findall(r"^\$ kmassets (.*)\n([^$]*)", readme, re.MULTILINE)
    assert len(commands) == 2
    for command, output in commands:
        assert shape(kmassets(*shlex.split(command))) == shape(output)
    *steps, last = doctest.DocTestParser().get_examples(readme)
    exec("".join(step.source for step in steps), names := {})
    assert eval(last.source, names).tolist() == [*map(int, Path("labels/train.km").read_text().split()[:14])]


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


def test_links_to_headings_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8"))
    ]
    assert [
        (page.name, to, anchor) for page, to, anchor in links if anchor not in anchors(page.parent / (to or page.name))
    ] == []
