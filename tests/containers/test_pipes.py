"""Kaldi's pipes are read as the real programs run them, or refused."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from kmassets.formats.inputs import read_corpus
from kmassets.frontends.audio import open_audio, probe

PIPES = [
    "cat 'a b.flac'",
    "flac -c -d -s a.flac",
    "flac -cds a.flac | sox -t wav - -t wav -r 8k -b 16 - remix 2",
    "sox a.flac -t wav -c 1 -r16000 -e signed-integer - 2>/dev/null",
    "sox -t flac a.flac -t wav - remix - rate -v 48000 dither",
    "ffmpeg -v 8 -i a.flac -f wav -acodec pcm_s16le -ac 1 -ar 16000 -",
    'ffmpeg -nostdin -loglevel quiet -i "a b.flac" -ac 1 -af "pan=mono|c0=c1" -f wav pipe:1',
]
REFUSED = [
    "sox a.flac -t wav - speed 0.9",
    "sox a.flac -t wav - trim 0 1",
    "sox -v 0.5 a.flac -t wav -",
    "sox -r 8000 a.flac -t wav -",
    "sox a.flac b.flac -t wav -",
    "sox a.flac -t wav -b 8 -",
    "sox a.flac -t wav -e u-law -",
    "sox a.flac -t wav -c 2 -",
    "sox a.flac -t wav -r 8000 - | sox - -t wav -r 16000 -",
    "sox a.flac -t wav - | wav-reverberate - -",
    "sox $DATA/a.flac -t wav -",
    "sox a.flac -t wav - ; touch ran",
    "sox 'a.flac -t wav -",
    "flac -c a.flac",
    "flac -cd --skip=100 a.flac",
    "sph2pipe -f wav -t 1:2 a.sph",
    "sph2pipe -f wav -c 0 a.sph",
    "ffmpeg -ss 1 -i a.flac -f wav -",
    "ffmpeg -i a.flac -af atempo=1.1 -f wav -",
    "ffmpeg -i a.flac -f mp3 -",
    "cat a.flac a.flac",
    "cat *.flac",
    "cat a.flac || cat",
    "sox",
    "",
]


@pytest.fixture
def folder(tmp_path):
    """Two channels with a tone each, low enough for any resampler to keep."""
    time = np.arange(22050) / 22050
    wave = 0.4 * np.sin(2 * np.pi * np.outer(time, [300, 700])) * np.hanning(len(time))[:, None]
    for name in ("a.flac", "a b.flac"):
        soundfile.write(tmp_path / name, wave, 22050)
    return tmp_path


def heard(utterance):
    """The first channel, as Kaldi takes it, and the rate."""
    stated = probe(utterance)
    with open_audio(utterance) as audio:
        samples = np.concatenate([block for block, _ in audio.blocks(audio.sample_rate, "first", 999)])
    assert (stated.samples, stated.sample_rate) == (len(samples), audio.sample_rate)
    return samples, audio.sample_rate


@pytest.mark.parametrize("pipe", PIPES)
def test_a_pipe_gives_what_its_programs_write(folder, pipe):
    (folder / "wav.scp").write_text(f"r {pipe} |\n")
    (whole,) = read_corpus(folder / "wav.scp").utterances
    samples, rate = heard(whole)
    (folder / "segments").write_text("u r 0.25 0.75\n")
    np.testing.assert_array_equal(
        heard(*read_corpus(folder / "wav.scp").utterances)[0], samples[(rate + 2) // 4 :][: rate // 2]
    )
    if not all(shutil.which(command.split()[0]) for command in pipe.split(" | ")):
        pytest.skip("the program is not installed")
    written = subprocess.run(pipe, shell=True, cwd=folder, capture_output=True, check=True).stdout
    theirs, their_rate = soundfile.read(io.BytesIO(written), always_2d=True)
    assert rate == their_rate
    np.testing.assert_allclose(samples, theirs[:, 0], atol=2e-4 if whole.locator else 0)


def test_sph2pipe_in_kaldis_list_and_in_lhotses(data, tmp_path):
    path = data / "audio_formats/stereo.sph"
    command = f"/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 {path}"
    (tmp_path / "wav.scp").write_text(f"r {command}|\n")
    sources = [{"type": "command", "channels": [0], "source": command}]
    (tmp_path / "r.jsonl").write_text(json.dumps({"id": "r", "sources": sources, "num_samples": 8000}))
    for name in ("wav.scp", "r.jsonl"):
        samples, _ = heard(*read_corpus(tmp_path / name).utterances)
        np.testing.assert_array_equal(samples, soundfile.read(path)[0][:, 1])


def test_any_other_pipe_is_refused_by_name(folder):
    (folder / "wav.scp").write_text("".join(f"r{n} {pipe} |\n" for n, pipe in enumerate([*REFUSED, PIPES[0]])))
    listing = read_corpus(folder / "wav.scp")
    assert len(listing.utterances) == 1
    for problem, pipe in zip(listing.problems, REFUSED, strict=True):
        assert pipe in problem.cause
        assert "never run" in problem.cause


@pytest.mark.parametrize(
    ("channels", "rate", "effect", "is_listed"),
    [(2, 16000, "remix 2", False), (1, 8000, "rate 16000", False), (1, 16000, "remix 1", True)],
)
def test_fairseq_is_given_a_pipes_file_only_if_it_would_hear_the_same(
    kmassets, tmp_path, channels, rate, effect, is_listed
):
    soundfile.write("a.wav", np.random.default_rng(0).normal(0, 0.1, (rate, channels)), rate)
    (tmp_path / "wav.scp").write_text(f"a sox a.wav -t wav - {effect} |\n")
    kmassets("fit", "wav.scp", "-k", 3, "-o", "km.npz")
    output = kmassets("label", "wav.scp", "--model", "km.npz", "--split", "train", "-o", "labels")
    assert ("Train with" in output) == (tmp_path / "labels/train.tsv").exists() == is_listed
