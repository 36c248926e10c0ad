"""While nothing in ``read_from`` changes its size or time, listing again gives the same."""

import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp

import pytest

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links and file names")

NEMO = json.dumps({"audio_filepath": "w/a.wav"})
# The input, the files that are there, and those that may appear. `here` is the current folder, and `>` makes a link.
WORLDS = {
    "audio": (
        "c",
        {"c/s/deep/a.wav": "", "c/.h/x.txt": "", "c/far": ">../hop", "hop": ">out", "out/b.wav": "", "c/t": ">../t"},
        ["c/s/deep/b.wav", "c/.h/b.wav", "out/c.wav", "t/a.wav", "c/wav.scp", "c/s/deep/a.npy"],
    ),
    "arrays": ("c", {"c/s/a.npy": "", "c/s/b.npy": "", "c/s/.kmassets/x": ""}, ["c/s/.kmassets/b.npy.json"]),
    "RVC": ("c", {"c/3_feature768/a.npy": "", "c/1_16k_wavs/a.wav": ""}, ["c/1_16k_wavs/b.wav"]),
    "wav.scp": (
        "c/wav.scp",
        {"c/wav.scp": "a a.wav\nb w/s/b.wav\nc v/c.wav\nd x/y\\z.wav", "here/w/s/o": "", "c/w/s/o": "", "c/x/o": ""},
        ["c/segments", "c/utt2spk", "c/spk2utt", "here/a.wav", "here/w/s/b.wav", "here/v/c.wav", "c/x/y\\z.wav"],
    ),
    "data folder": (
        "c",
        {"c/wav.scp": "a a.wav", "c/segments": "u a 0 1", "c/utt2spk": "u s", "c/w/x.txt": ""},
        ["c/w/b.wav", "c/feats.scp"],
    ),
    "feats.scp": (
        "c/feats.scp",
        {"c/feats.scp": "a {}/k/a.ark:2\nb {}/l/b.ark:2", "k/a.ark": "", "c/wav.scp": "a x", "c/frame_shift": "1"},
        ["l/b.ark", "c/segments", "c/utt2spk"],
    ),
    "features alone": ("c", {"c/feats.scp": "a a.ark:2", "c/a.ark": "", "c/w/s/o": ""}, ["c/w/s/a.wav"]),
    "ark": ("c/a.ark", {"c/a.ark": "a [ 1 2 ]\n"}, ["c/utt2spk", "c/frame_shift"]),
    "manifest": ("c/a.tsv", {"c/a.tsv": "r\ns/a.wav\t1", "here/r/s/o": "", "c/r/s/o": ""}, ["here/r/s/a.wav"]),
    "through a link": ("c/a.tsv", {"c/a.tsv": "{}/hop/../a.wav", "hop": ">x/y", "x/y/o": ""}, []),
    "lists": ("c/all.list", {"c/all.list": "l/a.jsonl", "c/l/a.jsonl": NEMO}, ["here/w/a.wav", "here/l/a.jsonl"]),
}


def put(top, name, text):
    (top / name).parent.mkdir(parents=True, exist_ok=True)
    if text.startswith(">"):
        (top / name).symlink_to(text[1:])
    else:
        (top / name).write_text(text.replace("{}", str(top)))


def stamps(paths):
    found = {path: Path(path).stat() for path in paths if Path(path).exists()}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found.items()}


def outcome(source):
    try:
        listing = read_corpus(source)
    except InputError as error:
        return str(error)
    return listing.root, listing.utterances, list(map(str, listing.problems)), listing.rate, listing.left_out


def changes(files, absent):
    """Each file is made, edited or removed, each link is led elsewhere, and each folder is removed."""
    for name in absent:
        yield lambda top, name=name: put(top, name, "a b")
    for name, text in files.items():
        yield lambda top, name=name: (top / name).unlink()
        new = ">here" if text.startswith(">") else f"{text}\nq r"
        yield lambda top, name=name, new=new: (new[0] == ">" and (top / name).unlink(), put(top, name, new))
    for folder in sorted({str(Path(name).parent) for name in files} - {"."}):
        yield lambda top, folder=folder: shutil.rmtree(top / folder)


@pytest.mark.parametrize("world", WORLDS)
def test_no_change_to_a_listing_goes_unseen(tmp_path, world):
    source, files, absent = WORLDS[world]
    altered = 0
    for change in changes(files, absent):
        top = Path(mkdtemp(dir=tmp_path))
        for name, text in {**files, "here/.keep": "", "unrelated/x": ""}.items():
            put(top, name, text)
        for age, path in enumerate(top.rglob("*")):  # A change within one tick of the clock leaves no trace.
            os.utime(path, (age, age), follow_symlinks=False)
        with chdir(top / "here"):
            paths, listed = read_corpus(top / source).read_from, outcome(top / source)
            before = stamps(paths)
            put(top, "unrelated/y", "")
            assert stamps(paths) == before
            change(top)
            if outcome(top / source) != listed:
                altered += 1
                assert stamps(paths) != before, change.__defaults__
    assert altered > len(absent)


@pytest.mark.parametrize("suffix", ["wav", "npy"])
@pytest.mark.parametrize("linked", [False, True])
def test_no_file_is_looked_at_or_depended_on(tmp_path, write, monkeypatch, suffix, linked):
    for number in range(100):
        put(tmp_path, f"c/s/{number}.{suffix}", ">../../a" if linked else "")
    source = write("feats.scp", "".join(f"{n} {tmp_path}/c/s/{n}.{suffix}:0\n" for n in range(100)))
    calls, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: calls.append(path) or stat(path, **options))
    for listing in map(read_corpus, (tmp_path / "c", source)):
        assert (len(listing.utterances), len(listing.read_from) < 10) == (100, True)
    assert len(calls) < 20
