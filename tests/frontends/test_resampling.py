import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.frontends import describe, open_front_end
from kmassets.frontends.filterbank.resampling import TABLES_BYTES, Resampy, Torchaudio
from tests.frontends.references import kaiser_resampled, native_fbank, sinc_resampled

RATES = [(rate, 16000) for rate in (1000, 8000, 8001, 11025, 16001, 22050, 44100, 44101, 48000, 767_999)]
RATES += [(16000, 8000), (16000, 22050), (8000, 48001)]


def resampled(stream, samples, cuts=()):
    blocks = np.split(samples, sorted(cuts))
    return np.concatenate([stream.resample_chunk(block, block is blocks[-1]) for block in blocks])


@pytest.mark.parametrize(("from_rate", "to_rate"), RATES)
@pytest.mark.parametrize(("stream", "reference"), [(Torchaudio, sinc_resampled), (Resampy, kaiser_resampled)])
def test_samples_are_those_of_the_filters_definition(stream, reference, from_rate, to_rate, noise):
    samples = noise[-max(50, min(16000, 600 * from_rate // to_rate)) :]
    ours, expected = resampled(stream(from_rate, to_rate), samples), reference(samples, from_rate, to_rate)
    # Where the table has fewer rows than the output has phases, torchaudio's float32 times are not followed.
    jitter = stream is Torchaudio and (from_rate, to_rate) in {(44101, 16000), (767_999, 16000), (8000, 48001)}
    np.testing.assert_allclose(ours, expected, atol=2e-5 if jitter else 1e-6, rtol=0)


@settings(max_examples=200)
@given(
    stream=st.sampled_from([Torchaudio, Resampy]),
    rates=st.sampled_from([(8000, 16000), (44100, 16000)]),
    length=st.integers(0, 3000),
    cuts=st.lists(st.integers(0, 3000), max_size=8),
)
def test_blocks_change_no_bit(stream, rates, length, cuts, noise):
    whole = resampled(stream(*rates), noise[:length])
    exact = Fraction(length * rates[1], rates[0])
    assert len(whole) == (math.ceil(exact) if stream is Torchaudio else math.floor(exact))
    np.testing.assert_array_equal(resampled(stream(*rates), noise[:length], cuts), whole)


@pytest.mark.parametrize("stream", [Torchaudio, Resampy])
@pytest.mark.parametrize("rates", [(44101, 16000), (8000, 48001), (768_000, 1000)])
def test_awkward_rates_stream_in_bounded_memory(stream, rates, noise):
    whole = resampled(stream(*rates), noise[:4000])
    np.testing.assert_array_equal(resampled(stream(*rates), noise[:4000], [*range(300), 2001]), whole)
    stream._tabulate.cache_clear()  # noqa: SLF001  Building the table counts too.
    tracemalloc.start()
    running = stream(*rates)
    for _ in range(200):
        running.resample_chunk(noise[:4000], False)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < TABLES_BYTES / 3
    assert peak < 12 * 2**20


def test_a_length_just_past_a_whole_number_is_torchaudios():
    # These come to 160,048.98 samples and to 160,119.002, which float32 rounds down.
    lengths = [len(resampled(Torchaudio(44100, 16000), np.zeros(n, np.float32))) for n in (441_135, 441_328)]
    assert lengths == [160_049, 160_119]


@pytest.mark.parametrize("name", ["wenet", "funasr"])
@pytest.mark.parametrize(
    "file", ["speech/fsdd/7_jackson_0.wav", "audio_formats/LJ002-0020.wav", "audio_formats/made_pcm24_44k1_stereo.wav"]
)
def test_statistics_of_other_rates_are_the_toolkits(name, file, data, run):
    samples, rate = soundfile.read(data / file, always_2d=True)
    kind = describe(name, {"dither": 0})
    mono = samples[:, 0] if name == "wenet" else samples.mean(1)
    expected = native_fbank(sinc_resampled(mono, rate, 16000), kind.options)
    frames, count = run(open_front_end(kind), Utterance("a", str(data / file)))
    assert (count, frames.shape) == (len(samples), expected.shape)
    assert (np.abs(frames.mean(0) - expected.mean(0)) / expected.std(0)).max() < 1e-3
    np.testing.assert_allclose(frames.std(0), expected.std(0), rtol=1e-3)
