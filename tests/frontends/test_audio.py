import json
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus
from kmassets.frontends.audio import open_audio, probe

FORMATS = [
    *[(name, "PCM_16") for name in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "NIST", "FLAC")],
    ("WAV", "GSM610"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]


def decode(utterance, rate=16000, mix="mean", size=5000):
    with open_audio(utterance) as audio:
        return np.concatenate([samples for samples, _ in audio.blocks(rate, mix, size)])


def rewrite(utterance, change):
    path = Path(utterance.path)
    path.write_bytes(change(bytearray(path.read_bytes())))
    return utterance


def test_real_files_give_what_soundfile_reads_at_once(data):
    paths = sorted((data / "audio_formats").iterdir())
    paths = [path for path in paths if path.suffix != ".mp4"]
    for path in paths:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        utterance = Utterance("a", str(path))
        info = probe(utterance)
        assert (info.samples, info.sample_rate) == (len(samples), rate)
        assert info.plain == (path.suffix != ".opus")
        assert info.revised == (path.suffix not in {".wav", ".sph"})
        if path.suffix != ".opus":
            tolerance = 1e-5 if info.revised else 1e-6
            np.testing.assert_allclose(decode(utterance, rate), samples.mean(1), atol=tolerance)
            expected = soxr.resample(samples[:, 0], rate, 16000)
            np.testing.assert_allclose(decode(utterance, mix="first"), expected, atol=tolerance)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000])
def test_equal_durations_give_equal_lengths(rate, record):
    assert len(decode(record(np.zeros(rate * 28 // 25), rate))) == 17920


def test_span_and_channel(noise, record):
    stereo = record(np.stack([noise, noise[::-1]], axis=1))
    part = stereo._replace(start=0.25, end=0.50005, channel=1)
    assert probe(part).samples == 4000
    np.testing.assert_array_equal(decode(part), noise[::-1][4000:8000])
    assert probe(stereo._replace(start=0.5, end=1.49)).samples == 8000


@pytest.mark.parametrize(
    ("start", "end", "nearest", "before"),
    [
        (0.0, 1.005, (0, 16080), (0, 16079)),
        (2.03, 3.0, (32480, 48000), (32479, 48000)),
        (0.50003125, 1.00002, (8001, 16000), (8000, 16000)),
        (1.0, 2.0, (16000, 32000), (16000, 32000)),
        (2.0, 3.00005, (32000, 48000), (32000, 48000)),
    ],
)
def test_times_become_the_nearest_sample_or_the_one_before(start, end, nearest, before, noise, record):
    samples = np.tile(noise, 3)
    utterance = record(samples)._replace(start=start, end=end)
    for rounds, (first, stop) in [(True, nearest), (False, before)]:
        info = probe(utterance._replace(rounds=rounds))
        assert (info.samples, info.revised) == (stop - first, (first, stop) != before)
        np.testing.assert_array_equal(decode(utterance._replace(rounds=rounds)), samples[first:stop])


def test_a_resampler_of_the_callers_own(noise, record):
    class EveryOther:
        def __init__(self, from_rate, to_rate):
            self.step = from_rate // to_rate

        def resample_chunk(self, samples, _last):
            return samples[:: self.step]

    with open_audio(record(noise)) as audio:
        blocks, flags = zip(*audio.blocks(8000, "mean", 4000, EveryOther), strict=True)
    np.testing.assert_array_equal(np.concatenate(blocks), noise[::2])
    assert flags == (False, False, False, True)


@pytest.mark.parametrize(
    "fields",
    [{"end": 1.5}, {"start": 1.0}, {"start": -0.1}, {"start": 0.5, "end": 0.4}, {"end": float("nan")}, {"channel": 1}],
)
def test_a_span_outside_the_file_is_refused(fields, noise, record):
    with pytest.raises(InputError, match=r"a\.wav: a (runs from|asks for channel)"):
        probe(record(noise)._replace(**fields))


@pytest.mark.parametrize(("container", "subtype"), FORMATS)
def test_a_whole_file_is_read_and_a_cut_one_refused(container, subtype, noise, record):
    utterance = record(np.tile(noise, 6), name="a.bin", subtype=subtype, format=container)
    assert probe(utterance).samples == 96000
    np.testing.assert_array_equal(decode(utterance._replace(start=2)), decode(utterance)[32000:])
    with pytest.raises(InputError, match=r"a\.bin: the file is truncated"):
        probe(rewrite(utterance, lambda content: content[: len(content) * 3 // 4]))


def test_damage_inside_a_flac_is_found_on_decoding(noise, record):
    utterance = record(np.tile(noise, 4), name="a.flac", subtype="PCM_16")
    with pytest.raises(InputError, match=r"a\.flac: the .*truncated"):
        decode(rewrite(utterance, lambda content: content[:20000] + bytes(9000) + content[29000:]))


@pytest.mark.parametrize(("riff", "size"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000)])
def test_a_streamed_wav_is_read_to_its_end(riff, size, noise, record):
    utterance = record(noise, subtype="PCM_16")
    expected = decode(utterance)
    rewrite(utterance, lambda old: old[:4] + struct.pack("<I", riff) + old[8:40] + struct.pack("<I", size) + old[44:])
    assert probe(utterance).samples == 16000
    np.testing.assert_array_equal(decode(utterance), expected)


def test_a_streamed_flac_is_read_to_its_end(noise, record):
    utterance = record(noise, name="a.flac", subtype="PCM_16")
    expected = decode(utterance)
    rewrite(utterance, lambda content: content[:22] + bytes(4) + content[26:])
    assert probe(utterance).samples == 16000
    np.testing.assert_array_equal(decode(utterance), expected)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_audio_inside_a_zip(name, noise, record, tmp_path):
    plain, path = record(noise, name=name, subtype=None), tmp_path / "all.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(plain.path, "one")
        archive.write(plain.path, "two")
    content = Path(plain.path).read_bytes()
    offset = path.read_bytes().rindex(content)
    member = Utterance("a", str(path), locator=f"{offset}:{len(content)}")
    assert probe(member).samples == 16000
    np.testing.assert_array_equal(decode(member._replace(start=0.5)), decode(plain)[8000:])
    for locator, cause in [
        (f"{offset}:{10**9}", "not a range"),
        ("x", "not a range"),
        (f"{offset}:{len(content) - 200}", "truncated"),
    ]:
        with pytest.raises(InputError, match=cause):
            probe(member._replace(locator=locator))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.wav", lambda _: None, "cannot be opened"),
        ("a.wav", Path.touch, "is empty"),
        ("a.wav", Path.mkdir, "not a regular file"),
        ("a.wav", getattr(os, "mkfifo", Path.mkdir), "not a regular file"),
        ("a.wav", lambda path: path.write_text("<html>Not found</html>"), "not audio"),
        ("a.raw", lambda path: path.write_bytes(bytes(100)), "not audio"),
        ("a.wav", lambda path: soundfile.write(path, np.zeros(100), 1), "sample rate is 1 Hz"),
    ],
)
def test_unusable_files(name, make, cause, tmp_path):
    make(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        probe(Utterance("a", str(tmp_path / name)))


def test_any_file_name(noise, record):
    assert probe(record(noise, name="派蒙 [1], é.WAV")).samples == 16000


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_samples_that_are_not_finite(value, noise, record):
    with pytest.raises(InputError, match=r"a\.wav: sample 7000 "):
        decode(record(np.where(np.arange(16000) == 7000, value, noise)))


@settings(max_examples=150)
@given(
    kind=st.sampled_from([*FORMATS, ("WAV", "FLOAT")]),
    changes=st.dictionaries(st.integers(0, 90), st.integers(0, 255), max_size=3),
    keep=st.none() | st.integers(0, 4000),
)
def test_an_altered_file_gives_samples_or_our_error(kind, changes, keep, noise, record):
    utterance = record(noise[:2000], subtype=kind[1], format=kind[0])
    rewrite(utterance, lambda content: bytes(changes.get(i, byte) for i, byte in enumerate(content))[:keep])
    try:
        info, samples = probe(utterance), decode(utterance)
    except InputError:
        return
    assert np.isfinite(samples).all()
    assert info.revised or abs(len(samples) - info.samples * 16000 / info.sample_rate) <= 1


@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"])
def test_a_wavs_samples_are_libsndfiles(container, subtype, record, monkeypatch):
    written = np.random.default_rng(0).uniform(-1, 1, (12001, 3))
    written[:3] = [[-1], [0], [1]]
    utterance = record(written, subtype=subtype, format=container)
    expected = soundfile.read(utterance.path, dtype="float32")[0]
    monkeypatch.delattr("kmassets.frontends.audio.SndfileRecording")
    info = probe(utterance)
    assert (info.samples, info.sample_rate, info.revised, info.plain) == (12001, 16000, False, True)
    for channel in range(3):
        np.testing.assert_array_equal(decode(utterance._replace(channel=channel)), expected[:, channel])
    np.testing.assert_array_equal(decode(utterance._replace(start=0.25, end=0.75, channel=2)), expected[4000:12000, 2])


@settings(max_examples=30)
@given(
    length=st.integers(1, 9000),
    channels=st.integers(1, 8),
    rate=st.sampled_from([8000, 11025, 16000, 37000, 192000]),
    subtype=st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]),
    cut=st.integers(3, 8),
)
def test_a_flac_is_proven_whole_without_a_decoder(length, channels, rate, subtype, cut, record):
    written = np.random.default_rng(length).uniform(-1, 1, (length, channels))
    utterance = record(written, rate, name="a.flac", subtype=subtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("kmassets.frontends.audio.SndfileRecording")
        info = probe(utterance._replace(channel=channels - 1))
    assert (info.samples, info.sample_rate, info.revised, info.plain) == (length, rate, False, True)
    with pytest.raises(InputError, match="truncated"):
        probe(rewrite(utterance, lambda content: content[:-cut] + b"\1" * (cut - 1)))


@pytest.mark.parametrize("padding", range(4))
def test_a_flac_that_is_joined_to_another_after_its_check(padding, noise, record):
    utterance = record(noise, name="a.flac", subtype="PCM_16")
    expected = np.tile(decode(utterance), 2)
    probe(utterance)
    rewrite(utterance, lambda content: content + bytes(padding) + content)
    np.testing.assert_array_equal(decode(utterance), expected)


@pytest.mark.parametrize("name", ["a.wav", "a.ogg"])
@pytest.mark.parametrize(("offset", "duration"), [(None, 0.5), (None, 1.6), (None, 999), (None, 5e8), (0.25, 30)])
def test_a_nemo_duration_reads_what_the_file_has(name, offset, duration, noise, record, tmp_path):
    path = record(noise, name=name, subtype=None).path
    (tmp_path / "nemo.json").write_text(json.dumps({"audio_filepath": path, "offset": offset, "duration": duration}))
    (utterance,) = read_corpus(tmp_path / "nemo.json").utterances
    expected = soundfile.read(path)[0][int((offset or 0) * 16000) :][: int(min(duration, 9) * 16000)]
    assert probe(utterance).samples == len(expected)
    np.testing.assert_allclose(decode(utterance), expected, atol=1e-5)
    with pytest.raises(InputError, match="runs from 2 s"):
        probe(utterance._replace(start=2.0, end=40.0))
