from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.corpora import read_lines, read_shards, visible_files, write_audio, write_voices


def manifest(path):
    root, *rows = Path(path).read_text(encoding="utf-8").splitlines()
    return root, [(row.split("\t")[0], int(row.split("\t")[1])) for row in rows]


def test_real_speech_gives_the_known_frame_count_and_a_true_manifest(kmassets, data):
    speech = data / "speech/librispeech_test_other"
    assert "76,481 frames" in kmassets("features", speech, "-o", "f", "--shards", 4)
    root, rows = manifest("f/train.tsv")
    assert [samples for _, samples in rows] == [soundfile.info(Path(root, name)).frames for name, _ in rows]
    assert [len(matrix) for matrix in read_shards("f", 4)] == [1 + (samples - 400) // 160 for _, samples in rows]


@pytest.mark.parametrize("nshard", [2, 12, 20])
def test_frames_do_not_depend_on_sharding_or_threads(kmassets, nshard):
    write_voices("audio")
    kmassets("features", "audio", "-o", "one", "--front-end", "funasr", "--threads", 1)
    kmassets("features", "audio", "-o", "many", "--front-end", "funasr", "--threads", 3, "--shards", nshard)
    assert [m.tobytes() for m in read_shards("many", nshard)] == [m.tobytes() for m in read_shards("one")]
    assert len(read_shards("one")) == 9


def spoil(folder):
    Path(folder, "ann/empty.wav").touch()
    Path(folder, "bo/text.wav").write_text("not audio")
    Path(folder, "cy/cut.wav").write_bytes(Path(folder, "cy/2.wav").read_bytes()[:5000])


@pytest.mark.parametrize(
    "command",
    [["features"], ["cmvn"], ["fit", "-k", 3, "--to", "npz"], ["fit", "-k", 3, "--to", "npz", "--per-speaker"]],
)
def test_one_early_report_names_every_bad_file(kmassets, command):
    spoil(write_voices("audio"))
    report = kmassets(*command, "audio", "-o", "out/x", "--shards", 3, fails=True)
    assert all(name in report for name in ("empty.wav", "text.wav", "cut.wav", "--skip-bad"))
    assert not Path("out").exists() or not visible_files("out")
    assert "Skipped 3 bad inputs" in kmassets(*command, "audio", "-o", "out/x", "--shards", 3, "--skip-bad")
    assert "cut.wav" in kmassets(*command, "audio", "-o", "out/x", "--shards", 3, fails=True)


@pytest.mark.parametrize("source", ["audio", "f"])
def test_skipping_keeps_the_manifest_in_step_with_the_labels(kmassets, source):
    spoil(write_voices("audio"))
    soundfile.write("audio/bo/nan.wav", np.r_[np.zeros(9000), np.nan], 16000, "FLOAT")  # Only decoding finds it.
    write_audio("audio/bo/short.wav", 0.01)
    kmassets("features", "audio", "-o", "f", "--shards", 3, "--skip-bad")
    kmassets("fit", "f", "-k", 4, "-o", "km.npz")
    said = kmassets("label", source, "--model", "km.npz", "-o", "l", "--shards", 3, "--skip-bad")
    assert "1 utterance had no frames" in said
    assert ("Skipped 4" in said) == (source == "audio")
    _, rows = manifest("l/train.tsv")
    assert len(rows) == 10
    assert [len(line) for line in read_lines("l/train.km")] == [max(0, 1 + (n - 400) // 160) for _, n in rows]


def test_a_missing_file_and_a_pipe_are_in_the_same_report(kmassets):
    write_audio("a.wav")
    Path("wav.scp").write_text("a a.wav\nb gone.wav\nc touch ran |\n")
    report = kmassets("features", "wav.scp", "-o", "f", fails=True)
    assert "gone.wav" in report
    assert "wav.scp:3" in report
    assert "Skipped 2" in kmassets("features", "wav.scp", "-o", "f", "--skip-bad")
    assert not Path("ran").exists()
    write_audio("gone.wav")
    assert "from 2 utterances" in kmassets("features", "wav.scp", "-o", "f", "--skip-bad")


@pytest.mark.parametrize("command", [["features"], ["cmvn"], ["fit", "-k", 1, "--to", "npz"]])
def test_a_corpus_without_frames_is_an_error(kmassets, command):
    write_audio("audio/a.wav", 0.01)
    assert "no frames at all" in kmassets(*command, "audio", "-o", "out", fails=True)


def test_equal_durations_give_equal_frame_counts(kmassets):
    for rate, channels in ((8000, 1), (16000, 2), (22050, 1), (44100, 2), (48000, 1)):
        write_audio(f"audio/{rate}.WAV", 1, rate=rate, channels=channels)
    kmassets("features", "audio", "-o", "f")
    assert [len(matrix) for matrix in read_shards("f")] == [98] * 5


def test_a_rank_needs_only_its_own_audio_and_the_rest_is_finished_later(kmassets):
    write_voices("audio")
    kmassets("features", "audio", "-o", "whole", "--shards", 3)
    Path("audio/ann").rename("away")
    kmassets("features", "whole/train.tsv", "-o", "f", "--shards", 3, "--rank", 1)
    assert sorted(visible_files("f")) == ["train_1_3.len", "train_1_3.npy"]
    made = Path("f/train_1_3.npy").stat().st_mtime_ns
    Path("away").rename("audio/ann")
    kmassets("features", "whole/train.tsv", "-o", "f", "--shards", 3)
    assert visible_files("f") == visible_files("whole")
    assert Path("f/train_1_3.npy").stat().st_mtime_ns == made
    assert "no rank 3" in kmassets("features", "audio", "-o", "f", "--shards", 3, "--rank", 3, fails=True)


def test_only_new_or_changed_audio_is_extracted_when_boundaries_move(kmassets):
    write_voices("audio")
    command = "features", "audio", "--front-end", "funasr", "-o"
    kmassets(*command, "f", "--shards", 3)
    before = sum(map(len, read_shards("f", 3)))
    write_audio("audio/ann/00.wav", seed=77)
    write_audio("audio/cy/0.wav", 0.4, seed=78)
    assert f"({before - 38} copied" in kmassets(*command, "f", "--shards", 4)
    kmassets(*command, "fresh", "--shards", 4)
    assert visible_files("f") == visible_files("fresh")
    assert "Wrote" not in kmassets(*command, "f", "--shards", 4)
    assert "copied" not in kmassets(*command, "f", "--shards", 4, "--option", "n_mels=40", "--replace")


def test_an_edited_shard_is_made_again_and_never_copied_from(kmassets):
    write_voices("audio")
    kmassets("features", "audio", "-o", "f")
    whole = visible_files("f")
    Path("f/train_0_1.npy").write_bytes(whole["train_0_1.npy"][:-4] + b"\0\0\0\0")
    assert "has been edited since" in kmassets("features", "audio", "-o", "f", fails=True)
    kmassets("features", "audio", "-o", "f", "--replace")
    assert visible_files("f") == whole


def test_a_users_own_manifest_is_never_replaced(kmassets):
    write_voices("audio")
    Path("train.tsv").write_text("audio\nann/0.wav\n")
    assert "is the input, and differs" in kmassets("features", "train.tsv", "-o", ".", fails=True)
    assert Path("train.tsv").read_text() == "audio\nann/0.wav\n"


def test_parts_of_recordings_get_ids_since_a_tsv_would_name_the_whole_files(kmassets):
    write_audio("kaldi/a.wav", 2)
    Path("kaldi/wav.scp").write_text("rec a.wav\n")
    Path("kaldi/segments").write_text("one rec 0 0.5\ntwo rec 0.5 1.5\n")
    kmassets("features", "kaldi", "-o", "f")
    assert [len(matrix) for matrix in read_shards("f")] == [48, 98]
    assert Path("f/train.ids").read_text() == "one\ntwo\n"
    assert not Path("f/train.tsv").exists()


def test_an_output_folder_that_cannot_be_made_is_refused(kmassets):
    write_voices("audio")
    Path("file").touch()
    assert "is a file, and a folder is needed" in kmassets("features", "audio", "-o", "file/f", fails=True)


def test_a_long_recording_passes_through_a_file_with_the_same_frames(kmassets, monkeypatch):
    write_audio("audio/long.wav", 40)
    kmassets("features", "audio", "-o", "held")
    monkeypatch.setattr("kmassets.corpus.shards.audio._HELD_BYTES", 1000)
    kmassets("features", "audio", "-o", "spilled")
    assert visible_files("spilled") == visible_files("held")
