import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.frontends import describe, design_of, open_front_end
from kmassets.frontends.filterbank.front_end import FilterBank
from tests.frontends.references import espnet_frames, kaiser_resampled


def stored(samples, record, rate=16000):
    """The samples after a recipe has kept them as flac."""
    return soundfile.read(record(samples, rate, "a.flac", "PCM_16").path)[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_fft": 512, "win_length": 400, "hop_length": 160},
        {"n_fft": 400, "hop_length": 160},
        {"sample_rate": 8000, "n_fft": 256, "win_length": 200, "hop_length": 80, "n_mels": 40},
        {"sample_rate": 22050, "n_fft": 1024, "hop_length": 256, "fmin": 80, "fmax": 7600},
        {"sample_rate": 22050, "n_fft": 551, "hop_length": 220, "window": "hamming", "htk": True},
        {"sample_rate": 48000, "n_fft": 1200, "win_length": 1001, "window": "blackman", "fmin": 1500},
        {"center": False, "win_length": 301, "normalized": True, "window": "bartlett", "fmax": 900, "n_mels": 10},
        {"n_fft": 2 * 3 * 7 * 11, "hop_length": 700, "window": "rectangular", "n_mels": 1},
    ],
)
def test_frames_are_the_stft_and_mel_filters_of_the_stored_audio(options, noise, record, run):
    kind = describe("espnet", options)
    rate, loud = kind.options["sample_rate"], noise * 5  # Storing clips it.
    frames, _ = run(open_front_end(kind), record(loud, rate))
    np.testing.assert_allclose(frames, espnet_frames(stored(loud, record, rate), kind.options), atol=1e-3, rtol=0)
    assert kind.rate == rate / kind.options["hop_length"]


@settings(max_examples=100)
@given(
    options=st.fixed_dictionaries(
        {"n_fft": st.integers(16, 700), "hop_length": st.integers(8, 900), "center": st.booleans()}
    ),
    length=st.integers(0, 4000),
    block=st.integers(30, 3000),
)
def test_any_sizes_in_any_blocks(options, length, block, noise):
    kind, samples = describe("espnet", {**options, "n_mels": 3, "pcm16": False}), noise[:length]
    front_end = FilterBank(design_of(kind))
    blocks = [(samples[start : start + block], start + block >= length) for start in range(0, length, block)]
    pieces = list(front_end.transform(blocks, "a"))
    if length < (options["n_fft"] // 2 + 1 if options["center"] else options["n_fft"]):  # torch refuses these.
        assert not pieces
        return
    np.testing.assert_array_equal(np.concatenate(pieces), next(front_end.transform([(samples, True)], "a")))
    np.testing.assert_allclose(np.concatenate(pieces), espnet_frames(samples, kind.options), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("length", "count"), [(0, 0), (256, 0), (257, 3), (383, 3), (384, 4), (16000, 126)])
def test_the_count_of_frames(length, count, noise, record, run):
    frames, samples = run(open_front_end(describe("espnet")), record(noise[:length]))
    assert (len(frames), samples) == (count, length)


def test_silence_sits_at_espnets_floor(record, run):
    frames, _ = run(open_front_end(describe("espnet")), record(np.zeros(800)))
    np.testing.assert_allclose(frames, np.log(1e-10), atol=1e-5)


@pytest.mark.parametrize(
    "file", ["speech/fsdd/7_jackson_0.wav", "audio_formats/LJ002-0020.wav", "audio_formats/made_pcm24_44k1_stereo.wav"]
)
def test_statistics_of_other_rates_are_those_of_a_recipe(file, data, record, run):
    samples, rate = soundfile.read(data / file, always_2d=True)
    kind, samples = describe("espnet"), samples[:rate]
    expected = espnet_frames(stored(kaiser_resampled(samples[:, 0], rate, 16000), record), kind.options)
    frames, _ = run(open_front_end(kind), record(samples, rate))
    assert frames.shape == expected.shape
    assert (np.abs(frames.mean(0) - expected.mean(0)) / expected.std(0)).max() < 0.01
    np.testing.assert_allclose(frames.std(0), expected.std(0), rtol=0.01)
