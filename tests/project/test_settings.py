import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.toy_project import write_tones
from kmassets.core.errors import InputError
from kmassets.project.project import Project
from kmassets.project.settings import read_settings
from tests.project.site import Site

CLEAN = """\
[splits]
train = "données/train"
valid = { features = "feat", manifest = "valid.tsv", rate = 50, shards = 2 }

[features]
front_end = "mfcc"
shards = 8
store = true

[cmvn]
apply = "global"

[codebook]
k = 100
effort = "quick"
seed = 3
margin = 0.02

[speakers]
k = 1000

[compute]
memory = "4GB"
"""
SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "spaced": lambda text: text.replace("\n", " \t\n\n  "),
    "capitals": lambda text: text.replace("quick", "Quick ").replace("global", "GLOBAL"),
    "single quotes": lambda text: text.replace('"', "'").rstrip(),
}
FAULTS = [
    ("shards = 8", "shard = 8", "features.shard is not a setting. Write shards"),
    ("[splits]", "[Splits]", "Splits is not a setting. Write splits"),
    ("train =", "dev =", "[splits] has no train"),
    ("k = 100\n", "k = 0\n", "codebook.k is 0"),
    ("k = 100\n", "k = true\n", "codebook.k is True"),
    ("k = 100\n", f"k = {'9' * 5000}\n", "is not valid TOML"),
    ('"quick"', "quick", "line 15"),
    ("données/train", r"C:\new\train", "in 'single quotes'"),
    ("données/train", r"C:\Users\me", "in 'single quotes'"),
    ("valid = {", '"../valid" = {', "cannot name files"),
    ('"4GB"', '"lots"', "is not a size"),
]


def open_project(folder, content):
    (folder / "kmassets.toml").write_bytes(content)
    project = Project(folder)
    return project.partitions, project.request(), project.executor()


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(tmp_path, way):
    for name, text in {"clean": CLEAN, "saved": SAVED[way](CLEAN)}.items():
        (tmp_path / name).write_bytes(text.encode())
    assert read_settings(tmp_path / "saved") == read_settings(tmp_path / "clean")
    assert read_settings(tmp_path / "saved").splits["train"].path == tmp_path / "données" / "train"


@pytest.mark.parametrize(("old", "new", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError) as raised:
        open_project(tmp_path, CLEAN.replace(old, new).encode())
    assert message in str(raised.value)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        open_project(tmp_path, CLEAN.encode("utf-16"))


VALUES = ["[]", "{}", "[[1]]", "-1", "1e400", "nan", "2000-01-01", '""', '"~no one/x"', '"\\u0000"', "9" * 400]


@settings(max_examples=400)
@given(st.data())
def test_a_cut_or_altered_file_is_read_or_refused(tmp_path, data):
    lines = CLEAN.splitlines()
    line = data.draw(st.integers(0, len(lines) - 1))
    if data.draw(st.booleans()):
        value = data.draw(st.sampled_from(VALUES))
        lines[line] = f"{lines[line].split('=')[0]}= {data.draw(st.sampled_from([value, chr(34) + value + chr(34)]))}"
        content = "\n".join(lines).encode()
    else:
        start = data.draw(st.integers(0, len(CLEAN)))
        rest = CLEAN.encode()[start + data.draw(st.sampled_from([0, 1, 5, 1000])) :]
        content = CLEAN.encode()[:start] + data.draw(st.binary(max_size=3)) + rest
    with suppress(InputError):
        partitions, request, _ = open_project(tmp_path, content)
        assert next(iter(partitions)).startswith("train_0_")
        assert request.settings.k >= 1


def test_where_the_file_is_looked_for(tmp_path, kmassets, monkeypatch):
    assert "kmassets init" in kmassets("run", fails=True)
    (tmp_path / "other.toml").write_text(CLEAN, encoding="utf-8")
    monkeypatch.setenv("KMASSETS_CONFIG", "other.toml")
    assert Project().file == tmp_path / "other.toml"


def test_init_writes_any_path_as_text_and_replaces_nothing(tmp_path, kmassets):
    audio = tmp_path / ("a 'b' é😀" + '"\\' * (os.name == "posix"))
    write_tones(audio, "ab", range(2))
    kmassets("init", audio, "--dir", "p", "-k", 7, "--valid", audio, "--speaker-k", 3, "--shards", 2)
    found = read_settings(tmp_path / "p" / "kmassets.toml")
    assert (found.splits["valid"].path, found.codebook.k, found.speakers.k, found.features.shards) == (audio, 7, 3, 2)
    assert "exists already" in kmassets("init", audio, "--dir", "p", fails=True)
    assert "belongs to another project" in kmassets("demo", "p", fails=True)


@pytest.mark.parametrize("name", ["dagster.yaml", "workspace.yaml", "kmassets.toml"])
def test_the_repository_is_the_demo_project(name):
    template = files("kmassets.project") / name.replace("kmassets", "demo")
    assert (Path(__file__).parents[2] / name).read_text() == template.read_text()


def test_a_toolkits_statistics_imply_its_front_end_in_a_new_project(tmp_path):
    unnamed, wenet = {"front_end": None}, {"formats": ["wenet"]}
    assert Site(tmp_path / "new", 3, features=unnamed, cmvn=wenet).run().frames("train")[0].shape[1] == 80
    earlier = Site(tmp_path / "earlier", 3, features=unnamed).run()
    labels = earlier.labels("train")
    with pytest.raises(InputError, match="not those of mfcc"):
        earlier.set(cmvn=wenet).run()
    assert earlier.labels("train") == labels
