import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names, links and pipes")


def ids(listing):
    return [u.id for u in listing.utterances]


def test_order_speakers_and_litter(tmp_path, write):
    litter = ["a/._1.wav", ".DS_Store", "__MACOSX/a/1.wav", ".cache/1.wav", "a/Thumbs.db", "a/1.wav~", "a/1.txt"]
    for name in ["b/deep/er/1.FLAC", "a/1.WAV", "a/1.5.wav", "Z/1.wav", "top.opus", "派蒙 (v1.0), [x]/1.mp3", *litter]:
        write(name)
    listing = read_corpus(tmp_path)
    assert [(u.id, u.speaker) for u in listing.utterances] == [
        ("Z/1", "Z"),
        ("a/1.5", "a"),
        ("a/1", "a"),
        ("b/deep/er/1", "b"),
        ("top", None),
        ("派蒙 (v1.0), [x]/1", "派蒙 (v1.0), [x]"),
    ]
    assert (listing.root, listing.reader, listing.problems) == (tmp_path, None, [])


def test_ids_stay_unique_when_suffixes_collide(tmp_path, write):
    for name in ["a.wav", "a.flac", "a.wav.ogg"]:
        write(name)
    assert ids(read_corpus(tmp_path)) == ["a.flac", "a.wav", "a.wav#2"]


def test_one_file(tmp_path, write):
    write("other.wav")
    listing = read_corpus(write("one.wav"))
    assert (ids(listing), listing.root, listing.source) == (["one"], tmp_path, tmp_path / "one.wav")


@linux_only
def test_links_are_followed_once(tmp_path, write):
    for name in ["corpus/real/1.wav", "outside/2.wav", "sibling/3.wav"]:
        write(name)
    links = {"alias": "real", "far": "../outside", "real/loop": "..", "up": "..", "self": "self", "gone.wav": "no"}
    for name, target in links.items():
        (tmp_path / "corpus" / name).symlink_to(target)
    os.mkfifo(tmp_path / "corpus/pipe.wav")
    assert ids(read_corpus(tmp_path / "corpus")) == ["far/2", "gone", "real/1"]


@linux_only
def test_names_that_no_manifest_can_hold(tmp_path, write):
    for name in ["good.wav", "a\tb.wav", "a\nb.wav", os.fsdecode(b"\xc5\xc9.wav")]:
        write(name)
    listing = read_corpus(tmp_path)
    assert ids(listing) == ["good"]
    assert [b"Rename it" in str(problem).encode() for problem in listing.problems] == [True] * 3


@linux_only
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "train.tsv")
    with pytest.raises(InputError, match="not a regular file"):
        read_corpus(tmp_path / "train.tsv")


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "cannot be read"), (".", "such as lists/train.tsv"), ("notes.txt", "not a kind of input")],
)
def test_what_is_no_corpus(tmp_path, write, name, message):
    write("lists/train.tsv")
    write("notes.txt", "some words\n")
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path / name)


def test_a_voice_folder_means_its_features(tmp_path, write):
    frames = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    for name in ["v/a.wav", "v/b.wav", "v/a.wav.f0.npy", "v/a.spec.pt", "v/._a.wav.soft.pt"]:
        write(name)
    torch.save(torch.from_numpy(frames).T[None], tmp_path / "v/a.wav.soft.pt")
    listing = read_corpus(tmp_path)
    (utterance,) = listing.utterances
    assert (utterance.id, utterance.speaker, listing.rate, listing.reader.shape(utterance)) == ("v/a", "v", 50, (7, 4))
    assert [problem.place for problem in listing.problems] == [str(tmp_path / "v/b.wav")]
    with ThreadPoolExecutor(4) as pool:
        for read in pool.map(listing.reader.read, [utterance] * 20):
            np.testing.assert_array_equal(read, frames, strict=True)
    audio = read_corpus(tmp_path, audio=True)
    assert (ids(audio), audio.reader) == (["v/a", "v/b"], None)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("stored", "read"), [(torch.float16, "f2"), (torch.bfloat16, "f4"), (torch.float64, "f8")])
def test_tensor_types(tmp_path, stored, read, zipped):
    tensor = torch.arange(6, dtype=stored).reshape(1, 2, 3).requires_grad_()
    torch.save(tensor, tmp_path / "a.wav.soft.pt", _use_new_zipfile_serialization=zipped)
    listing = read_corpus(tmp_path)
    assert listing.reader.shape(listing.utterances[0]) == (3, 2)
    expected = np.array([[0, 3], [1, 4], [2, 5]], read)
    np.testing.assert_array_equal(listing.reader.read(listing.utterances[0]), expected, strict=True)
    with pytest.raises(InputError, match="no audio"):
        read_corpus(tmp_path, audio=True)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    "content",
    [MakesAFolder(), {"a": 1}, torch.zeros(4, 3), torch.zeros(2, 4, 3), torch.zeros(1).expand(1, 4, 2**40)],
    ids=["code", "dictionary", "two axes", "batch", "enormous view"],
)
def test_what_is_no_feature_tensor(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    torch.save(content, "a.wav.soft.pt")
    listing = read_corpus(tmp_path)
    with pytest.raises(InputError, match=r"a\.wav\.soft\.pt"):
        listing.reader.read(listing.utterances[0])
    assert not (tmp_path / "made").exists()


def test_an_rvc_experiment(tmp_path, write):
    frames = np.asfortranarray(np.arange(6, dtype=np.float16).reshape(3, 2))
    for name in ["0_0", "1_0_2"]:
        for folder in ["0_gt_wavs", "1_16k_wavs"]:
            write(f"{folder}/{name}.wav")
        write(f"2a_f0/{name}.wav.npy")
        np.save(write(f"3_feature768/{name}.npy"), frames)
    for source in (tmp_path, tmp_path / "3_feature768"):
        listing = read_corpus(source)
        assert (ids(listing), listing.rate) == (["0_0", "1_0_2"], 50)
        assert listing.reader.shape(listing.utterances[0]) == (3, 2)
        np.testing.assert_array_equal(listing.reader.read(listing.utterances[0]), frames, strict=True)
    assert ids(read_corpus(tmp_path, audio=True)) == ["0_0", "1_0_2"]
    write("3_feature256/0_0.npy")
    with pytest.raises(InputError, match="both"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("files", "features", "lacking"),
    [
        (["s/a.npy", "s/a.wav", "s/b.wav", "s/a.wav.f0.npy"], ["s/a"], 1),
        (["feats/a.npy", "wavs/a.wav"], ["feats/a"], 0),
        (["s/a.npy", "s/a.wav", "t/a.wav"], ["s/a"], 1),
        (["a.wav", "a.wav.f0.npy", "out/centroids.npy", "out/train_0_1.npy", "out/train_0_1.len"], None, 0),
    ],
)
def test_npy_files_among_audio(tmp_path, write, files, features, lacking):
    for name in files:
        write(name)
    listing = read_corpus(tmp_path)
    assert (listing.reader and ids(listing), len(listing.problems), listing.rate) == (features, lacking, None)


def test_shards_in_a_subfolder_are_not_taken_for_utterances(tmp_path, write):
    write("features/train_0_1.npy")
    write("features/train_0_1.len")
    with pytest.raises(InputError, match="many utterances"):
        read_corpus(tmp_path)


def test_an_applio_experiment(kmassets, tmp_path, write):
    frames = np.random.default_rng(0).random((50, 768), np.float32)
    for name in ["0_0_0", "0_0_1"]:
        for file in ["sliced_audios/{}.wav", "sliced_audios_16k/{}.wav", "f0/{}.wav.npy", "f0_voiced/{}.wav.npy"]:
            write("logs/alice/" + file.format(name))
        np.save(write(f"logs/alice/extracted/{name}.npy"), frames)
    listing = read_corpus(tmp_path / "logs/alice")
    assert (ids(listing), listing.problems, listing.left_out) == (["0_0_0", "0_0_1"], [], [])
    kmassets("index", "logs/alice", "-o", "logs/alice")
    assert len(list(tmp_path.glob("logs/alice/added_*_alice_v2.index"))) == 1


def test_any_other_folder_called_extracted_is_one_part_of_its_corpus(tmp_path, write):
    write("extracted/a.wav")
    write("other/b.wav")
    assert ids(read_corpus(tmp_path)) == ["extracted/a", "other/b"]
