"""The pages that are made from the code. ``make docs`` rewrites them."""

import re
from functools import cache
from pathlib import Path

import click
import griffe

from kmassets.cli import main

ROOT = Path(__file__).resolve().parents[1]
_RESULT = "id paths redone skipped left_out summary"
PUBLIC = {
    "Steps": {"extract": "", "cmvn": "", "fit": "", "label": "", "evaluate": ""},
    "Codebooks": {
        "Codebook": "load encode label decode save with_front_end centroids id front_end options rate speakers "
        "streams path",
        "Subwords": "load encode decode",
        "assign": "",
        "KMeans": "fit partial_fit predict fit_predict transform score",
    },
    "Results": {
        "Features": f"path front_end rate dim frames precisions {_RESULT}",
        "Statistics": f"mean variance count speakers save {_RESULT}",
        "Labels": f"path files rate k codebook frames precisions {_RESULT}",
        "Evaluation": "pnmi phone_purity cluster_purity perplexity figures unit_counts phones table summary",
    },
    "Projects": {
        "Project": "run pending codebook",
        "Outcome": "features labels statistics label_set checks summary",
        "LabelSet": "path rate",
    },
    "Dagster": dict.fromkeys(
        ("build_definitions", "run_request", "ComputeResource", "NpyIOManager", "PtIOManager", "JoblibIOManager"), ""
    ),
    "Errors": {"KmassetsError": ""},
}
"""The sections of the Python reference, with their names and each class's public members."""
_KEYWORDS = {
    "Keywords for the input": "api.options.InputOptions",
    "Keywords for the machine": "api.options.MachineOptions",
    "Keywords of fit": "api.steps.FitOptions",
}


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
        if example := getattr(context.command, "example", ""):
            lines += ["```", example.removeprefix("Example: "), "```", ""]
        lines += table([record for record in records if record not in shared])
        if common := [f"`{name.split()[0]}`" for name, text in shared if (name, text) in records]:
            lines += [f"[Shared options](#shared-options): {', '.join(common)}.", ""]
    return "\n".join([*lines, "## Shared options", "", *table(shared)])


@cache
def _package():
    """Read from the source, since a field's docstring is gone at run time."""
    return griffe.load("kmassets", search_paths=[ROOT], allow_inspection=False)


def _entries(name, members):
    """(title, object) for a public name, and then for each of its members."""
    own = _package()[name].final_target
    return [(name, own), *((f"{name}.{member}", own.all_members[member]) for member in members.split())]


def _keywords(place):
    return [(name, own) for name, own in _package()[place].members.items() if name != "reporter"]


def _text(own):
    """A docstring as Markdown, with its parameters in a list."""
    text = own.docstring.value.replace("``", "`") if own.docstring else ""
    text = re.sub(r"^:(?:param|ivar) (\w+):", r"- `\1`:", text, flags=re.MULTILINE)
    return re.sub(r"\bdocs/([\w/-]+\.md)", r"[\1](\1)", text.replace("::\n", ":\n"))


def _parameters(own):
    """What a user passes. Results are only ever returned."""
    if own.name in {*PUBLIC["Results"], "Outcome", "LabelSet", "Subwords"}:
        return []
    return [each for each in own.parameters if each.name not in {"self", "cls", "reporter"}]


def _signature(title, own):
    words, keywords_only = [], False
    for each in _parameters(own):
        if each.kind is griffe.ParameterKind.keyword_only and not keywords_only:
            words, keywords_only = [*words, "*"], True
        if each.kind is griffe.ParameterKind.var_keyword:
            words.append(f"**{each.name}")
        else:
            words.append(each.name if each.default is None else f"{each.name}={each.default}")
    return f"{title}({', '.join(words)})"


def _table(heading, rows):
    cells = (f"| `{name}` | {' '.join(_text(own).split())} |" for name, own in rows)
    return [f"| {heading} | Meaning |", "| --- | --- |", *cells, ""] if rows else []


def python_reference():
    lines = [
        "# Python reference",
        "",
        "This page is made from the docstrings, and holds every public name. [Python](python.md) shows them at work,",
        "and [Concepts](concepts.md) explains the words. Anything in the subpackages of `kmassets` may change.",
        "",
    ]
    for section, names in PUBLIC.items():
        lines += [f"## {section}", ""]
        for name, members in names.items():
            (_, own), *inner = _entries(name, members)
            call = ["```py", _signature(name, own), "```", ""] if _parameters(own) else []
            lines += [f"### {name}", "", *call, _text(own), ""]
            lines += _table("Attribute", [(each.name, each) for _, each in inner if each.is_attribute])
            for title, method in inner:
                if method.is_function:
                    lines += [f"#### {title}", "", "```py", _signature(title, method), "```", "", _text(method), ""]
        for heading, place in _KEYWORDS.items() if section == "Steps" else ():
            lines += [f"### {heading}", "", _text(_package()[place]), "", *_table("Keyword", _keywords(place))]
    return "\n".join(lines)


def unexplained():
    """Public names without a docstring, and parameters that theirs does not mention."""
    entries = [entry for names in PUBLIC.values() for pair in names.items() for entry in _entries(*pair)]
    entries += [entry for place in _KEYWORDS.values() for entry in _keywords(place)]
    return [title for title, own in entries if not own.docstring] + [
        f"{title}({each.name})"
        for title, own in entries
        if not own.is_attribute
        for each in _parameters(own)
        if each.name not in {"X", "y"} and f"`{each.name}`" not in _text(own)  # Those are scikit-learn's.
    ]


PAGES = {"docs/commands.md": command_reference, "docs/reference.md": python_reference}

if __name__ == "__main__":
    for page, text in PAGES.items():
        (ROOT / page).write_text(text(), "utf-8", newline="\n")
