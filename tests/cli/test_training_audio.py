"""``--write-audio``, judged by loading the manifest as fairseq does: with soundfile alone."""

import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import kmassets as km
from tests.corpora import read_lines, write_audio

LABEL = "--model", "km.npy", "--front-end", "mfcc", "-o", "labels"


@pytest.fixture(autouse=True)
def codebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("km.npy", np.random.default_rng(0).normal(0, 10, (4, 39)).astype(np.float32))


def listed(folder="labels"):
    root, *rows = Path(folder, "train.tsv").read_text("utf-8").splitlines()
    return [(Path(root, name), int(samples)) for name, samples in (row.split("\t") for row in rows)]


def loaded(folder="labels"):
    waves = []
    for (path, samples), labels in zip(listed(folder), read_lines(Path(folder, "train.km")), strict=True):
        wave, rate = soundfile.read(path)
        assert (rate, len(wave)) == (16000, samples)
        assert abs(samples / 16000 - len(labels) / 100) < 0.03
        waves.append(wave.mean(axis=1) if wave.ndim == 2 else wave)
    return waves


def copies():
    return {path: path.stat().st_mtime_ns for path in Path("labels").rglob("*.wav")}


def test_only_what_fairseq_cannot_load_is_written(kmassets, data):
    write_audio(Path("audio/a.flac"))
    write_audio(Path("audio/b.wav"), channels=2)
    write_audio(Path("audio/c.wav"), rate=44100, channels=2)
    shutil.copy(data / "audio_formats/big_buck_bunny_small.mp4", "audio/d.m4a")
    assert "--write-audio" in kmassets("label", "audio", *LABEL)
    said = kmassets("label", "audio", *LABEL, "--write-audio")
    assert "Train with label_rate=100" in said
    assert "2 files of 16 kHz audio (2 written now)" in said
    assert [path.parent.name == "audio" for path, _ in listed()] == [True, True, False, False]
    expected = soxr.resample(soundfile.read("audio/c.wav")[0].mean(axis=1), 44100, 16000)
    np.testing.assert_allclose(loaded()[2], expected, atol=2**-15)
    assert Path("labels/train.ids").read_text().split() == ["a", "b", "c", "d"]


def test_segments_keep_their_samples_whatever_their_ids(tmp_path):
    write_audio(Path("long.wav"), seconds=3)
    names = ["../../../out", "/abs", "A", "a", "a:b", "a?b", "语音", "x" * 300 + "1", "1" + "x" * 300, "...", "-"]
    Path("data").mkdir()
    Path("data/wav.scp").write_text(f"r {tmp_path}/long.wav\n")
    lines = (f"{name} r {n / 4} {n / 4 + 0.25}\n" for n, name in enumerate(names))
    Path("data/segments").write_text("".join(lines), "utf-8")
    km.label("data", "km.npy", "labels", front_end="mfcc", split="train", write_audio=True)
    whole = soundfile.read("long.wav")[0].reshape(12, 4000)
    for name, wave in zip(Path("labels/train.ids").read_text("utf-8").split(), loaded(), strict=True):
        np.testing.assert_array_equal(wave, whole[names.index(name)])
    assert {path.resolve().parents[1] for path, _ in listed()} == {tmp_path / "labels/.kmassets/audio"}
    assert len({path.name.lower() for path in copies()}) == len(names)


def test_a_chosen_channel_is_what_fairseq_hears(kmassets):
    write_audio(Path("audio/mono.wav"))
    soundfile.write("audio/stereo.wav", np.random.default_rng(0).normal(0, 0.1, (8000, 2)), 16000)
    kmassets("label", "audio", *LABEL, "--option", "channels=first", "--write-audio")
    np.testing.assert_array_equal(loaded()[1], soundfile.read("audio/stereo.wav")[0][:, 0])
    assert len(copies()) == 1


def test_a_tars_members_become_files_inside_the_folder(kmassets, tmp_path):
    with tarfile.open("a.tar", "w") as archive:
        for seed, name in enumerate(["../../up.flac", "x/one.flac", "y/one.flac"]):
            write_audio(Path(f"{seed}.flac"), seed=seed)
            archive.add(f"{seed}.flac", name)
    assert "fairseq needs" in kmassets("label", "a.tar", *LABEL, "--split", "train")
    kmassets("label", "a.tar", *LABEL, "--split", "train", "--write-audio")
    np.testing.assert_array_equal(loaded(), [soundfile.read(f"{seed}.flac")[0] for seed in range(3)])
    assert {path.resolve().parents[1] for path, _ in listed()} == {tmp_path / "labels/.kmassets/audio"}


def test_a_zip_member_stays_where_fairseq_reads_it(kmassets):
    soundfile.write(content := io.BytesIO(), np.random.default_rng(0).normal(0, 0.1, 8000), 16000, format="wav")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.wav", content.getvalue())
    row = f"a.zip:{Path('a.zip').read_bytes().index(b'RIFF')}:{len(content.getvalue())}\t8000\n"
    Path("train.tsv").write_text(f"{Path.cwd()}\n{row}")
    kmassets("label", "train.tsv", *LABEL, "--write-audio")
    assert Path("labels/train.tsv").read_text().endswith(f"\n{row}")


def test_audio_far_above_full_scale_is_turned_down(kmassets):
    tone = 9000 * np.sin(np.arange(4000) / 3)
    Path("audio").mkdir()
    soundfile.write("audio/loud.wav", tone, 8000, "FLOAT")
    kmassets("label", "audio", *LABEL, "--write-audio")
    expected = soxr.resample(tone, 8000, 16000)
    np.testing.assert_allclose(loaded()[0], expected / np.abs(expected).max(), atol=1e-4)


def test_only_what_is_missing_or_changed_is_written_again(kmassets):
    for seed, name in enumerate("abcd"):
        write_audio(Path(f"{name}.wav"), seed=seed, rate=8000)
    kmassets("label", ".", *LABEL, "--write-audio")  # The output lies inside the corpus.
    before, waves = copies(), loaded()
    assert "Up to date" in kmassets("label", ".", *LABEL)
    os.utime("a.wav", (1, 1))
    write_audio(Path("b.wav"), seed=9, rate=8000)
    assert "(1 written now)" in kmassets("label", ".", *LABEL, "--write-audio")
    assert copies().items() > before.items()
    listed()[2][0].unlink()
    os.truncate(listed()[3][0], 1000)
    assert "(2 written now)" in kmassets("label", ".", *LABEL)
    assert [np.array_equal(*pair) for pair in zip(waves, loaded(), strict=True)] == [True, False, True, True]
    Path("labels").rename("moved")
    assert "(0 written now)" in kmassets("label", ".", *LABEL[:-1], "moved")
    assert len(loaded("moved")) == 4


def test_features_that_the_audio_no_longer_matches_are_refused(kmassets):
    write_audio(Path("audio/a.wav"), rate=8000)
    kmassets("features", "audio", "-o", "feat", "--front-end", "mfcc")
    write_audio(Path("audio/a.wav"), seconds=1, rate=8000)
    said = kmassets("label", "feat", "--model", "km.npy", "-o", "labels", "--write-audio", fails=True)
    assert "Extract its features again" in said
    assert not copies()


def test_frames_without_audio_are_refused_before_any_work(kmassets):
    np.save("frames.npy", np.zeros((9, 39), np.float32))
    said = kmassets("label", "frames.npy", "--model", "km.npy", "-o", "labels", "--write-audio", fails=True)
    assert "names no audio" in said
    assert not list(Path().rglob("*.km"))


def test_a_projects_earlier_label_set_keeps_its_audio(kmassets):
    for seed in range(3):
        write_audio(Path(f"audio/{seed}.wav"), seed=seed, rate=8000)
    kmassets("init", "audio", "--dir", "project", "-k", 3)
    with Path("project/kmassets.toml").open("a") as file:
        file.write("\n[labels]\nwrite_audio = true\n")
    first = km.Project("project").run().label_set
    assert "Train on this copy" in first.summary()[0]
    waves = loaded(first.path)
    write_audio(Path("audio/0.wav"), seed=9, rate=8000)
    second = km.Project("project").run().label_set
    np.testing.assert_array_equal(loaded(first.path), waves)
    assert [a == b for a, b in zip(listed(first.path), listed(second.path), strict=True)] == [False, True, True]
    assert not km.Project("project").pending()
