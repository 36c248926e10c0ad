"""Recordings as phones make them: AMR calls with pauses, half-copied CAF, and a channel that is inverted."""

import subprocess

import numpy as np
import pytest
import soundfile

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends.audio import open_audio, probe
from tests.frontends.test_decoding import ffmpeg

TIME = np.arange(24000) / 8000
BUZZ = 0.2 * sum(np.sin(n * 2 * np.pi * (140 * TIME + 10 * np.sin(4 * TIME))) / n for n in range(1, 12))


def mixed(path, rate=8000, mix="mean"):
    with open_audio(Utterance("a", str(path))) as audio:
        return np.concatenate([block for block, _ in audio.blocks(rate, mix, 5000)])


@pytest.mark.parametrize("suffix", ["amr", "3gp"])
def test_a_pause_in_a_call_keeps_its_length(tmp_path, suffix):
    soundfile.write(tmp_path / "in.wav", BUZZ * (np.abs(TIME - 1.5) > 0.7), 8000)
    for words in ("in.wav -t amr-nb a.amr", "a.amr out.wav"):  # sox has the reference codec, with its comfort noise.
        subprocess.run(["sox", "-D", *words.split()], cwd=tmp_path, check=True)
    assert b"\x7c" * 7 in (tmp_path / "a.amr").read_bytes()  # Frames without data.
    ffmpeg("-i", tmp_path / "a.amr", "-c", "copy", tmp_path / "a.3gp")
    found, expected = mixed(tmp_path / f"a.{suffix}"), soundfile.read(tmp_path / "out.wav")[0]
    assert len(found) == len(expected)
    loudness = [np.std(samples.reshape(-1, 800), axis=1) for samples in (found, expected)]
    np.testing.assert_allclose(*loudness, atol=0.04)  # A quarter of the voice's: the decoders' filters differ.


def test_wideband_pauses_are_silence_and_an_unknown_frame_is_damage(tmp_path):
    speech, noise, nothing, lost = b"\x04" + bytes(17), b"\x4c" + bytes(5), b"\x7c", b"\x74"
    (path := tmp_path / "a.awb").write_bytes(b"#!AMR-WB\n" + speech * 2 + noise + nothing * 6 + lost + speech)
    samples = mixed(path, 16000)
    assert len(samples) == 11 * 320
    assert not samples[640:3200].any()
    path.write_bytes(b"#!AMR-WB\n" + speech * 2 + b"\x5c" + speech)
    with pytest.raises(InputError, match="damaged"):
        mixed(path)


@pytest.mark.parametrize("codec", ["pcm_s16le", "alac"])
def test_a_half_copied_caf_is_refused(tmp_path, codec):
    soundfile.write(tmp_path / "in.wav", BUZZ, 8000)
    ffmpeg("-i", tmp_path / "in.wav", "-c:a", codec, path := tmp_path / "a.caf")
    np.testing.assert_array_equal(mixed(path), soundfile.read(tmp_path / "in.wav")[0])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        probe(Utterance("a", str(path)))


def test_a_track_without_a_decoder_gives_way_to_another(tmp_path):
    soundfile.write(tmp_path / "in.wav", BUZZ, 8000)
    tracks = "-map 0 -map 0 -c:a:0 pcm_s16le -c:a:1 alac -ac:a:1 4 -disposition:a:0 0 -disposition:a:1 default -f mov"
    ffmpeg("-i", tmp_path / "in.wav", *tracks.split(), path := tmp_path / "a.qta")
    path.write_bytes(path.read_bytes().replace(b"alac", b"apac"))
    np.testing.assert_array_equal(mixed(path), soundfile.read(tmp_path / "in.wav")[0])


def test_channels_that_cancel_are_refused_and_others_are_mixed(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.c_[BUZZ, -0.95 * BUZZ], 8000, "FLOAT")
    with pytest.raises(InputError, match=r"inverted.*channels=first"):
        mixed(path)
    np.testing.assert_allclose(mixed(path, mix="first"), BUZZ, atol=1e-7)
    for left, right in [(0 * BUZZ, BUZZ), (BUZZ, BUZZ[::-1]), (1e-4 * BUZZ, -1e-4 * BUZZ)]:
        soundfile.write(path, np.c_[left, right], 8000, "FLOAT")
        np.testing.assert_allclose(mixed(path), (left + right) / 2, atol=1e-7)
