"""Nothing is dropped, contradicted or called ready in silence."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from kmassets import KmassetsError, Project
from tests.corpora import write_audio, write_shards, write_voices


@pytest.mark.parametrize(
    "command",
    [
        ("features", "-o", "f"),
        ("cmvn", "-o", "c"),
        ("fit", "-k", 3, "-o", "other.npz"),
        ("fit", "-k", 3, "--per-speaker", "-o", "speakers.npz"),
        ("label", "--model", "km.npz", "-o", "l"),
        ("sweep", "-k", 3),
    ],
)
def test_every_command_counts_what_it_left_out_at_every_run(kmassets, command):
    kmassets("fit", write_voices("audio"), "-k", 3, "-o", "km.npz")
    for number in range(4):
        Path(f"audio/bo/raw{number}.pcm").write_bytes(bytes(100))
    for _ in range(2):
        assert "Left out 4 .pcm files" in kmassets(command[0], "audio", *command[1:])


def test_a_project_counts_them_too(kmassets):
    Path(write_voices("audio"), "bo/raw.pcm").write_bytes(bytes(100))
    kmassets("init", "audio", "--dir", "p", "-k", 3)
    for arguments in ("--rank", 0), (), ():
        assert "Left out 1 .pcm file" in kmassets("run", "p", *arguments)


@pytest.mark.parametrize("command", [("cmvn", "-o", "c"), ("fit", "-k", 3, "-o", "s.npz")])
def test_utterances_without_a_speaker_are_counted(kmassets, command):
    write_audio(write_voices("audio") / "loose.wav")
    assert "1 utterance with no speaker" in kmassets(command[0], "audio", "--per-speaker", *command[1:])


def test_one_refusal_is_printed_once(kmassets):
    for number in range(500):
        Path(write_voices("audio", ("ann",), 1) if not number else "audio", f"{number}.wav").touch()
    said = kmassets("features", "audio", "-o", "f", fails=True)
    assert (said.count("the file is empty"), "500 times" in said, len(said.splitlines())) == (1, True, 3)


@pytest.mark.parametrize(
    "command", [("features", "-o", "f"), ("cmvn", "-o", "c"), ("fit", "-k", 3, "-o", "km.npz")], ids=lambda c: c[0]
)
def test_a_list_whose_every_line_is_skipped_blames_that(kmassets, command):
    Path("wav.scp").write_text("a gone/a.wav\nb gone/b.wav\n")
    said = kmassets(command[0], "wav.scp", "--skip-bad", *command[1:], fails=True)
    assert "2 of its inputs cannot be used" in said
    assert "gone/a.wav" in said


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("kind", "need"), [("8 kHz", "not at 8,000 Hz"), ("m4a", "which bo/memo is not"), ("segments", "not parts of")]
)
def test_labels_that_fairseq_cannot_train_on_say_what_it_needs(kmassets, kind, need, stored):
    source = write_voices("audio")
    kmassets("fit", source, "-k", 3, "-o", "km.npz")
    assert "Train with label_rate=100" in kmassets("label", source, "--model", "km.npz", "-o", "ready")
    if kind == "8 kHz":
        write_audio("audio/bo/phone.wav", rate=8000)
    elif kind == "m4a":
        subprocess.run(["ffmpeg", "-v", "error", "-i", "audio/bo/0.wav", "audio/bo/memo.m4a"], check=True)
    else:
        (source := Path("data")).mkdir()
        Path("data/wav.scp").write_text(f"r {Path('audio/bo/2.wav').absolute()}\n")
        Path("data/segments").write_text("u r 0.2 0.5\n")
    if stored:
        kmassets("features", source, "-o", source := "f")
    said = kmassets("label", source, "--model", "km.npz", "-o", "l")
    assert need in said
    assert "Train with" not in said
    kmassets("report", "l/train.km", "--model", "km.npz")
    assert need in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("audio", ["here", "elsewhere"])
def test_a_rate_is_checked_against_the_audio(kmassets, audio):
    for number in range(4 * (audio == "here")):
        write_audio(f"audio/{number}.wav", 2)
    Path("train.tsv").write_text(f"{Path('audio').absolute()}\n" + "".join(f"{n}.wav\t32000\n" for n in range(4)))
    np.save("km.npy", np.eye(6))
    command = "label", write_shards("f", [np.ones((100, 6))] * 4), "--manifest", "train.tsv", "--model", "km.npy"
    assert "it has 50.0" in kmassets(*command, "-o", "l", "--rate", 100, fails=True)
    assert not list(Path().glob("l/*.km"))
    advice = "Train with label_rate=50" if audio == "here" else "0.wav is not there"
    assert advice in kmassets(*command, "-o", "l", "--rate", 50)
    for other in ("evaluate", "l/train.km"), ("report", "l/train.km", "--model", "km.npy"):
        assert "come at 50 a second, not 100" in kmassets(*other, "--rate", 100, fails=True)
    if audio == "here":
        Path("theirs.km").write_bytes(Path("l/train.km").read_bytes())
        assert "it has 50.0" in kmassets("evaluate", "theirs.km", "--manifest", "train.tsv", "--rate", 100, fails=True)


@pytest.mark.parametrize("root", ["{}/", "audio", "./audio"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_users_own_manifest_stays_if_it_says_the_same(kmassets, root, end):
    write_audio("audio/a.wav", 1)
    kmassets("fit", "audio", "-k", 3, "-o", "km.npz")
    Path("data").mkdir()
    Path("data/train.tsv").write_bytes(text := f"{root.format(Path('audio').absolute())}{end}a.wav\t16000".encode())
    for source in "data/train.tsv", "audio":
        kmassets("label", source, "--model", "km.npz", "-o", "data", "--replace")
        assert Path("data/train.tsv").read_bytes() == text


def test_a_toolkits_file_implies_its_front_end(kmassets):
    write_voices("audio")
    assert "Statistics of espnet: 80 columns" in kmassets("cmvn", "audio", "--to", "espnet", "-o", "e")
    assert "Statistics of wenet: 40" in kmassets("cmvn", "audio", "--to", "wenet", "--option", "n_mels=40", "-o", "w")
    assert "not those of mfcc" in kmassets(
        "cmvn", "audio", "--to", "wenet", "--front-end", "mfcc", "-o", "m", fails=True
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("label audio --model a.npz --model b.npz -o l", "--model is given 2 times"),
        ("fit audio -k 3 -k 4 -o km.npz", "-k is given 2 times"),
        ("features audio -o a --output=b", "--output is given 2 times"),
        ("features audio -o a --option n_mels=20 --option n_mels=30", "n_mels is given two values"),
        ("fit audio -k 3 -o km.npz --passes 1000000000", "at most 100,000"),
        ("fit audio -k 3 -o LibriSpeech_hubert_k1000_L7.pt --to speechbrain", "1,000|1000"),
    ],
)
def test_a_contradiction_is_refused(kmassets, arguments, message):
    write_voices("audio")
    said = kmassets(*arguments.split(), fails=True)
    assert any(text in said for text in message.split("|"))
    assert [path.name for path in Path().iterdir()] == ["audio"]


def test_control_characters_in_names_stay_text(kmassets):
    write_voices("audio", ["a\x1b]0;title\x07"], 1)
    said = kmassets("fit", "audio", "--per-speaker", "-k", 500, "-o", "s.npz")
    Path("audio/\x1b[2J.wav").touch()
    said += kmassets("features", "audio", "-o", "f", fails=True)
    assert "\\x1b]0;title\\x07" in said
    assert "\x1b" not in said


def test_no_toolkit_gets_the_statistics_of_stored_frames_that_it_would_not_make(kmassets):
    kmassets("features", write_voices("audio"), "--front-end", "wenet", "-o", "f")
    assert "front end espnet, not those of wenet" in kmassets("cmvn", "f", "--to", "espnet", "-o", "e", fails=True)
    assert not Path("e/feats_stats.npz").exists()
    assert "global_cmvn" in kmassets("cmvn", "f", "--to", "wenet", "-o", "w")


def test_a_project_does_not_write_mfcc_statistics_as_wenets(tmp_path):
    write_voices(tmp_path / "audio")
    settings = 'splits.train = "audio"\nfeatures.front_end = "mfcc"\ncmvn.formats = ["wenet"]\ncodebook.k = 3'
    (tmp_path / "kmassets.toml").write_text(settings)
    with pytest.raises(KmassetsError, match='Set front_end = "wenet"'):
        Project(tmp_path).run()
    assert not (tmp_path / "out/cmvn/global_cmvn").exists()
