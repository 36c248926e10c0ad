import json
import os
import platform
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends import describe, design_of, open_front_end
from kmassets.frontends.filterbank import kernels, proofs
from kmassets.frontends.filterbank.front_end import FilterBank
from tests.frontends.references import native_fbank

# Both sides round in float32, and the logarithm magnifies that in a frame's weakest bands.
TOLERANCE = 2e-3


def opened(name, **options):
    return open_front_end(describe(name, options))


def clamped(frames, index):
    return frames[min(max(index, 0), len(frames) - 1)]


def slopes(frames):
    return np.array([sum(n * clamped(frames, t + n) for n in range(-2, 3)) / 10 for t in range(len(frames))])


def test_matches_kaldis_own_output(data, run):
    folder = data / "kaldi/fbank_reference"
    text = next(folder.glob("*txt*")).read_text()
    expected = np.array(text[text.index("[") + 1 : text.index("]")].split(), float).reshape(941, 23)
    frames, samples = run(opened("wenet", n_mels=23), Utterance("test_wav", str(folder / "test.wav")))
    assert samples == 150_897
    np.testing.assert_allclose(frames, expected, atol=2e-4, rtol=0)


def test_mfcc_is_fairseqs_39_columns(data, run):
    path = data / "speech/librispeech_103/103-1240-0000.flac"
    kind = describe("mfcc")
    cepstra = native_fbank(soundfile.read(path)[0], kind.options)
    expected = np.hstack([cepstra, slopes(cepstra), slopes(slopes(cepstra))])
    assert (kind.options["scale"], kind.rate, expected.shape[1]) == (1, 100, 39)
    np.testing.assert_allclose(run(open_front_end(kind), Utterance("a", str(path)))[0], expected, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("wenet", {}),
        ("funasr", {"dither": 0}),
        ("wenet", {"sample_rate": 8000, "n_mels": 40}),
        ("wenet", {"sample_rate": 22050, "window": "hanning"}),
        ("wenet", {"sample_rate": 48000, "window": "blackman", "low_freq": 100, "high_freq": -400}),
        ("wenet", {"snip_edges": False}),
        ("wenet", {"snip_edges": False, "frame_length": 8, "frame_shift": 30, "n_mels": 12}),
        ("wenet", {"frame_length": 32, "window": "rectangular", "remove_dc": False, "preemphasis": 0, "low_freq": 0}),
        ("wenet", {"frame_length": 1, "n_mels": 3, "high_freq": 7000}),
        ("mfcc", {"deltas": 0, "cepstra": 20, "n_mels": 30, "lifter": 0}),
    ],
)
def test_options_match_kaldi_native_fbank(name, options, noise, record, run):
    kind = describe(name, options)
    frames, _ = run(open_front_end(kind), record(noise, kind.options["sample_rate"]))
    np.testing.assert_allclose(frames, native_fbank(noise, kind.options), atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize(("m", "n"), [(7, 6), (4, 1), (1, 3), (2, 9)])
@pytest.mark.parametrize("length", [400, 1360, 16000])
def test_low_frame_rate_stacks_clamped_neighbours(m, n, length, noise, record, run):
    utterance = record(noise[:length])
    plain, _ = run(opened("funasr"), utterance)
    expected = [
        np.concatenate([clamped(plain, t + j - (m - 1) // 2) for j in range(m)]) for t in range(0, len(plain), n)
    ]
    np.testing.assert_array_equal(run(opened("funasr", lfr_m=m, lfr_n=n), utterance)[0], expected)


@settings(max_examples=150)
@given(
    options=st.fixed_dictionaries(
        {
            "sample_rate": st.sampled_from([8000, 16000]),
            "snip_edges": st.booleans(),
            "deltas": st.integers(0, 3),
            "lfr_m": st.integers(1, 8),
            "lfr_n": st.integers(1, 8),
            "frame_length": st.floats(10, 40),
            "frame_shift": st.floats(2, 50),
            "n_mels": st.integers(3, 24),
        }
    ),
    block=st.integers(30, 5000),
    end=st.floats(0, 1),
)
def test_frames_do_not_depend_on_the_block_size(options, block, end, noise_file, run):
    settled = design_of(describe("funasr", options))
    utterance = noise_file._replace(end=end)
    whole, pieces = run(FilterBank(settled), utterance), run(FilterBank(settled, block_samples=block), utterance)
    np.testing.assert_array_equal(pieces[0], whole[0])
    assert pieces[1] == whole[1] == int(end * 16000)


@pytest.fixture(scope="module")
def noise_file(noise, record):
    return record(noise)


@pytest.mark.parametrize("name", ["mfcc", "funasr", "wenet"])
@pytest.mark.parametrize(("length", "count"), [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2)])
def test_short_audio(name, length, count, noise, record, run):
    frames, samples = run(opened(name), record(noise[:length]))
    assert (len(frames), samples) == (count, length)


@pytest.mark.parametrize("level", [0.0, 0.3])
def test_a_constant_signal_sits_at_the_floor(level, record, run):
    np.testing.assert_allclose(run(opened("wenet"), record(np.full(800, level)))[0], -15.942385, atol=1e-5)


def test_dither_has_the_statistics_of_gaussian_noise(record, run):
    silence = np.zeros(160 * 10_000)
    kind = describe("funasr", {"dither": 2, "frame_length": 10, "n_mels": 20})
    ours, _ = run(open_front_end(kind), record(silence))
    theirs = native_fbank(np.random.default_rng(0).normal(0, 2 / 32768, len(silence)), {**kind.options, "dither": 0})
    # A band's deviation is at most 1.3, so over 10,000 frames these bounds are some four standard errors.
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.06)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.06)
    for lag in (1, 16):
        assert abs(np.corrcoef(ours[lag:, 10], ours[:-lag, 10])[0, 1]) < 0.04


def test_dither_follows_seed_and_id_alone(noise, noise_file, record, run):
    front_end = opened("funasr")
    first, _ = run(front_end, noise_file)
    with ThreadPoolExecutor(4) as pool:
        for frames, _ in pool.map(lambda utterance: run(front_end, utterance), [record(noise)] * 16):
            np.testing.assert_array_equal(frames, first)
    assert (run(front_end, noise_file._replace(id="b"))[0] != first).mean() > 0.9
    assert (run(opened("funasr", seed=1), noise_file)[0] != first).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mfcc", {}),
        ("funasr", {"lfr_m": 7, "sample_rate": 48000}),
        ("espnet", {"sample_rate": 8000, "hop_length": 80}),
    ],
)
def test_a_long_recording_stays_within_working_bytes(name, options, noise, noise_file, record, run):
    front_end, utterance = opened(name, **options), record(np.tile(noise, 600), subtype="PCM_16")
    run(front_end, noise_file)  # Compiling allocates too.
    tracemalloc.start()
    count = sum(len(block) for block in front_end.extract(utterance))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == (60_001 if name == "espnet" else 59_998)
    assert peak < front_end.working_bytes < 32 * 2**20


@pytest.mark.parametrize(
    ("module", "kernel", "output", "proof", "work"),
    [
        (kernels, "filter_bank", 4, proofs.prove_filter_bank, "filter banks"),
        (kernels, "fill_deltas", 0, proofs.prove_deltas, "deltas"),
        (proofs, "convolve", 5, proofs.prove_convolution, "resampling"),
    ],
)
def test_a_wrong_kernel_makes_no_frames(module, kernel, output, proof, work, noise_file, run, monkeypatch):
    right = getattr(module, kernel)

    def wrong(*arguments):
        right(*arguments)
        arguments[output].flat[-1] += 1

    monkeypatch.setattr(module, kernel, wrong)
    proof.cache_clear()
    with pytest.raises(InputError, match=f"{work} .* wrong answer"):
        run(opened("wenet", sample_rate=8000, deltas=1), noise_file)


CHILD = """
import json, sys
from kmassets.compiled.processor import LANES
from kmassets.core.corpus import Utterance
from kmassets.frontends import describe, design_of, open_front_end
front_ends = [open_front_end(describe(*kind)) for kind in json.loads(sys.argv[2])]
print(json.dumps([LANES, [next(each.extract(Utterance("a", sys.argv[1]))).tolist() for each in front_ends]]))
"""


@pytest.mark.skipif(platform.machine() not in {"x86_64", "AMD64"}, reason="names x86 processors")
@pytest.mark.parametrize(("lanes", "cpu", "features"), [(4, "x86-64", "+sse2"), (8, "haswell", "+avx,+avx2,+fma")])
def test_narrower_vectors_give_the_same_frames(lanes, cpu, features, noise_file, run):
    from kmassets.compiled.processor import LANES

    if lanes > LANES:
        pytest.skip("this processor lacks the instructions")
    kinds = [
        ("mfcc", {"dither": 0.05, "frame_length": 25.2}),
        ("espnet", {"sample_rate": 11025, "n_fft": 400, "pcm16": False, "fmax": 4000}),
    ]
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", CHILD, noise_file.path, json.dumps(kinds)]
    used, frames = json.loads(subprocess.check_output(command, env=environment))
    assert used == lanes
    for theirs, (name, options) in zip(frames, kinds, strict=True):
        ours, _ = run(opened(name, **options), noise_file)
        np.testing.assert_allclose(theirs, ours, atol=0 if "+fma" in features else TOLERANCE, rtol=0)
