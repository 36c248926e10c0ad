"""Whatever could be part of a corpus is read, refused or counted, and nothing else is mentioned."""

import io
import json
import os
import re
import sys
import tarfile
import zipfile
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's links and pipes")


def ids(listing):
    return [u.id for u in listing.utterances]


def assert_left_out(corpus, expected):
    """``expected`` has a part of each reason, and the names that it covers."""
    assert len(corpus.left_out) == len(expected), corpus.left_out
    for words, names in expected.items():
        (entry,) = [entry for entry in corpus.left_out if words in entry.what]
        assert (entry.what.split()[0], entry.examples) == (str(len(names)), names[:3])


@pytest.mark.parametrize("suffix", ["m4a", "WebM", "MP4", "aac", "wma", "amr", "mka", "mkv", "MOV", "3gp", "ape"])
def test_what_ffmpeg_reads_is_audio(tmp_path, write, suffix):
    write("anna/a.wav")
    one = write(f"ben/b.{suffix}")
    listing = read_corpus(tmp_path)
    assert ([u[:3:2] for u in listing.utterances], listing.left_out) == ([("anna/a", "anna"), ("ben/b", "ben")], [])
    assert ids(read_corpus(one)) == ["b"]
    assert ids(read_corpus(write("list.txt", f"ben/b.{suffix}\nanna/a.wav\n"))) == ["ben/b", "anna/a"]


SHARD = "train_0_1.npy train_0_1.len"
NO_SPEECH = """
a.txt a.TextGrid a.wav.f0.npy a.spec.pt README LICENSE.TXT SPEAKERS.TXT cuts.jsonl.gz text utt2spk .DS_Store ._a.wav
__MACOSX/a.wav .git/b.wav .kmassets/c.wav km.bin cmvn.ark centroids.npy out/train.km out/train_0_1.npy
out/train_0_1.len out/mine.npz out/.kmassets/mine.npz.json
"""
FOLDERS = {
    "converted": ("a.mp4 a.wav b.m4a b.m4a.wav c.mp4", "a b.m4a c", {"converted copy": ["a.mp4", "b.m4a"]}),
    "headerless": ("s/a.wav s/a.pcm t/a.PCM t/b.raw", "s/a", {".pcm and .raw files with no": ["t/a.PCM", "t/b.raw"]}),
    "unknown": ("a.wav b.xyz c d.wav.part e.mat", "a", {"not known as audio": ["b.xyz", "c", "d.wav.part", "e.mat"]}),
    "archives": (
        "a.wav b.zip c.tar.gz d.parquet",
        "a",
        {"only archives read": ["b.zip", "c.tar.gz"], "beside loose": ["d.parquet"]},
    ),
    "hidden": ("a.wav .b.wav .s/c.mp4 .s/.t/d.wav .s/x.txt", "a", {"hidden": [".b.wav", ".s/.t/d.wav", ".s/c.mp4"]}),
    "a phone's": (
        "a.qta b.HEIC b.AAE .c.m4a.icloud .d.jpg.icloud .nomedia Thumbs.db",
        "a",
        {"iCloud has not downloaded": [".c.m4a.icloud"]},
    ),
    "no speech": (f"a.wav {NO_SPEECH}", "a", {}),
    "arrays among audio": ("a.wav x.npy y.npy", "a", {"named after no utterance": ["x.npy", "y.npy"]}),
    "a video among arrays": ("demo.mp4 x.npy y.npy", "x y", {"no stored features": ["demo.mp4"]}),
    "an array among videos": ("a.mp4 b.mp4 x.npy", "a b", {"named after no utterance": ["x.npy"]}),
    "mirrored features": ("feats/s/a.npy wavs/s/a.m4a wavs/s/b.m4a", "feats/s/a", {"no stored": ["wavs/s/b.m4a"]}),
    "another speaker's name": ("s/a.npy t/a.wav t/b.npy", "s/a t/b", {"no stored": ["t/a.wav"]}),
    "so-vits-svc": (
        "v/a.wav v/a.wav.soft.pt v/a.wav.f0.npy v/a.spec.pt v/b.m4a v/c.npy v/.d.wav.soft.pt",
        "v/a",
        {"no stored": ["v/b.m4a"], "named after no": ["v/c.npy"], "hidden": ["v/.d.wav.soft.pt"]},
    ),
    "RVC": (
        "0_gt_wavs/0.wav 1_16k_wavs/0.wav 1_16k_wavs/1.wav 2a_f0/0.wav.npy 3_feature768/0.npy total_fea.npy z/x.mp3",
        "0",
        {"in 3_feature768": ["1_16k_wavs/1.wav", "z/x.mp3"]},
    ),
    "codebooks": (
        "s/a.npy s/mine.npy s/.kmassets/mine.npy.json total_fea.npy km500.npy global_cmvn.npy kmeans_100.npy",
        "s/a",
        {"codebook": ["global_cmvn.npy", "km500.npy", "kmeans_100.npy", "s/mine.npy", "total_fea.npy"]},
    ),
    "words, not codebooks": ("km_001.npy mean.npy stats.npy stats.wav", "km_001 mean stats", {}),
    "a speaker called KM": (
        " ".join(f"km{n}.npy" for n in range(1, 10)),
        " ".join(f"km{n}" for n in range(1, 10)),
        {},
    ),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_folders(tmp_path, write, case):
    files, read, left_out = FOLDERS[case]
    for name in files.split():
        write(name)
    listing = read_corpus(tmp_path)
    assert (ids(listing), listing.problems) == (read.split(), [])
    assert_left_out(listing, left_out)


def test_features_without_audio_when_audio_is_asked_for(tmp_path, write):
    for name in ["s/a.wav", "s/a.wav.soft.pt", "s/b.wav.soft.pt", "t/a.npy"]:
        write(name)
    assert_left_out(read_corpus(tmp_path, audio=True), {"named after no": ["s/b.wav.soft.pt", "t/a.npy"]})


@given(
    st.sets(
        st.sampled_from(["s/", "t/", ".u/", "s/.", ""]).flatmap(lambda at: st.tuples(st.just(at), st.integers(0, 9)))
    ),
    st.randoms(use_true_random=False),
)
def test_every_recording_of_a_folder_is_accounted_for_once(tmp_path, places, random):
    folder, suffixes = Path(mkdtemp(dir=tmp_path)), ["wav", "FLAC", "mp4", "m4a", "pcm", "xyz"]
    names = ["first.wav"] + [
        f"{at}{n}.{random.choice(suffixes[:5] if '.' in at else suffixes)}" for at, n in sorted(places)
    ]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    listing = read_corpus(folder)
    assert len(listing.utterances) + sum(int(entry.what.split()[0]) for entry in listing.left_out) == len(names)


@linux_only
def test_links_and_pipes(tmp_path, write):
    for name in ["corpus/real/1.wav", "corpus/.store/2.wav"]:
        write(name)
    links = {"alias": "real", "up": "..", "self": "self", "ben": "/unmounted/ben", "README": "no", "seen": ".store"}
    for name, target in links.items():
        (tmp_path / "corpus" / name).symlink_to(target)
    os.mkfifo(tmp_path / "corpus/pipe.wav")
    listing = read_corpus(tmp_path / "corpus")
    assert ids(listing) == ["real/1", "seen/2"]
    assert_left_out(listing, {"another name": ["alias", "up"], "nowhere": ["ben", "self"], "pipe": ["pipe.wav"]})


def test_a_folder_that_cannot_be_read(tmp_path, write, monkeypatch):
    write("s/a.wav")
    barred, scandir = write("t/a.wav").parent, os.scandir

    def refusing(path):
        if Path(path) == barred:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)  # Permissions do not bind the superuser.
    listing = read_corpus(tmp_path)
    assert ([problem.place for problem in listing.problems], listing.read_from) == ([str(barred)], [])


KALDI = {
    "uncut": ({"wav.scp": "r r.wav\nq q.wav", "segments": "a r 0 1"}, {"no segment": ["q"]}),
    "speakers": (
        {"wav.scp": "a a.wav\nb b.wav\nc x |", "utt2spk": "a s\nc s\nd t"},
        {"shares only": ["b"], "not in wav.scp": ["d"]},
    ),
    "speakers of recordings": (
        {"wav.scp": "r r.wav", "segments": "a r 0 1", "utt2spk": "r s"},
        {"shares only": ["a"], "not in segments": ["r"]},
    ),
    "spk2utt alone": ({"wav.scp": "a a.wav", "spk2utt": "s a"}, {"no utt2spk": ["s"]}),
    "unlisted": (
        {"wav.scp": "a w/a 1.wav\nb cat w/b.wav |\nc w\\c.wav,0,1"}
        | dict.fromkeys(["w/a 1.wav", "w/b.wav", "w/c.wav", "w/d.wav"], ""),
        {"not in its wav.scp": ["w/d.wav"]},
    ),
    "features": (
        {"feats.scp": "a a.ark:2\nz a.ark:9", "a.ark": "", "wav.scp": "a x\nb y", "utt2spk": "a s\nb s\nc s"},
        {"in wav.scp but": ["b"], "in utt2spk but": ["c"], "shares only": ["z"]},
    ),
    "features of segments": (
        {"feats.scp": "a a.ark:2", "a.ark": "", "wav.scp": "r x", "segments": "a r 0 1\nb r 1 2"},
        {"in segments but": ["b"]},
    ),
}


@pytest.mark.parametrize("case", KALDI)
def test_kaldi_folders(tmp_path, write, case):
    files, left_out = KALDI[case]
    for name, text in files.items():
        write(name, text)
    assert_left_out(read_corpus(tmp_path), left_out)


def test_a_part_of_a_kaldi_folder_is_meant_to_be_one(write):
    write("utt2spk", "a s\nb s")
    assert read_corpus(write("wav.1.scp", "a a.wav")).left_out == []
    write("segments", "u a 0 1\nv b 0 1")
    assert_left_out(read_corpus(write("wav.1.scp", "a a.wav")), {"of segments": ["u"]})


@linux_only
@pytest.mark.parametrize("name", ["segments", "utt2spk"])
def test_a_broken_link_is_not_an_absent_table(tmp_path, write, name):
    (tmp_path / name).symlink_to("gone")
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        read_corpus(write("wav.scp", "a a.wav"))


def test_json_lists(write):
    recording = {
        "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
        "sampling_rate": 8,
        "num_samples": 8,
    }
    whole = {"duration": 1, "channel": 0, "recording": recording}
    cuts = [{"id": name, "supervisions": [{"speaker": s} for s in name[1:]], **whole} for name in ["_", "_s", "_st"]]
    write("a.json", json.dumps(cuts))
    empty = str(write("b.jsonl"))
    assert_left_out(read_corpus(write("all.list", "a.json\nb.jsonl")), {"no entries": [empty], "several": ["_st"]})


def test_what_lies_beside_shards(tmp_path, write):
    quiet = "valid_0_1.npy valid_0_1.len centroids.npy labels/train.km"
    for name in f"{SHARD} {quiet}".split():
        write(name)
    assert read_corpus(tmp_path).left_out == []
    for name in ["train_0_4.npy", "train_1_1.npy", "train_00_1.npy", "a.wav", "wavs/s/b.mp4"]:
        write(name)
    expected = {"set of 1": ["train_0_4.npy", "train_1_1.npy"], ".npy file": ["train_00_1.npy"]}
    assert_left_out(read_corpus(tmp_path), expected | {"audio file": ["a.wav"], "audio folder": ["wavs"]})


def test_rows_that_a_header_does_not_count_are_refused(tmp_path, write):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, np.ones((3, 2)))
        np.save(file, np.ones((3, 2)))
    for source in (tmp_path / "a.npy", write("a.u8bin", np.uint32([1, 2]).tobytes() + b"abcd")):
        with pytest.raises(InputError, match="would be left out"):
            read_corpus(source).open(0)


def test_a_first_row_is_not_taken_for_the_root_nor_the_root_for_a_row(write):
    assert ids(read_corpus(write("a.tsv", "/w/a.xyz\n/w/b.xyz"))) == ["a", "b"]
    assert ids(read_corpus(write("a.tsv", "/away/corpus.m4a\na.m4a\t5"))) == ["a"]
    assert ids(read_corpus(write("a.tsv", f"{write('corpus.opus/a.opus').parent}\na.opus\t5"))) == ["a"]


def packed(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("a.wav", "x")
    else:
        with tarfile.open(fileobj=buffer, mode=kind) as archive:
            archive.addfile(tarfile.TarInfo("a.wav"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.pq": b"PAR1\x15\x04\x15\x80\x00"}, "is a Parquet file"),
        ({"a.zip": packed("zip")}, "is a zip archive"),
        ({"shard": packed("w")}, "is a tar archive"),
        ({"a.gz": packed("w")}, "is a tar archive"),
        ({"a.list": packed("w:gz")}, "is compressed with gzip"),
        ({"a.tsv.xz": packed("w:xz")}, "is compressed"),
        ({"recording": b"RIFF\x80\0\0\0WAVE"}, "is audio"),
        ({"a.bin": bytes(range(256))}, "binary data"),
        ({"a.tsv": "/r\né.wav".encode("latin-1")}, "not UTF-8"),
        ({"a.tsv": "/r\na.wav".encode("utf-16")}, "is UTF-16"),
        ({"a.PCM": b"\1\2"}, "no header"),
        ({"wav.scp": "r a.wav", "segments": "\n"}, "segments: is empty"),
        ({"wav.scp": "", "segments": "a r 0 1"}, "wav.scp: is empty"),
        ({"wav.scp": "a x |"}, "wav.scp:1: 'x |' is a shell command"),
        ({"wav.scp": "a a.wav,2,1\nb x |\nc y |"}, "none of its 3 entries can be used, 2 for"),
    ],
    ids=range(15),
)
def test_a_message_names_the_real_cause(write, files, message):
    source, *_ = [write(name, content) for name, content in files.items()]
    with pytest.raises(InputError, match=re.escape(message)):
        read_corpus(source)


def test_a_folder_without_utterances_says_what_it_holds(tmp_path, write):
    write("s/a.pcm")
    with pytest.raises(InputError, match=r"only 1 \.pcm file with no header .* such as s/a\.pcm"):
        read_corpus(tmp_path)
