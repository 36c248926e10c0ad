"""Compressed, joined, tagged and cut files, against what the ffmpeg program decodes."""

import contextlib
import functools
import http.server
import struct
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends.audio import open_audio, probe, release_recordings
from kmassets.frontends.decoding import ffmpeg as library
from kmassets.frontends.decoding import replay

ENCODINGS = {
    "cbr.mp3": "",
    "low.mp3": "-ar 44100 -b:a 32k",
    "8k.mp3": "-ar 8000",
    "uncounted.mp3": "-ar 44100 -ac 2 -q:a 5 -write_xing 0 -id3v2_version 0",
    "a.mp2": "",
    "a.ogg": "",
    "stereo.ogg": "-ar 44100 -ac 2",
    "a.opus": "",
    "low.opus": "-b:a 10k",
    "stereo.opus": "-ar 48000 -ac 2",
    "a.spx": "",
    "a.m4a": "-movflags faststart",
    "alac.m4a": "-c:a alac",
    "fragments.m4a": "-movflags frag_keyframe+empty_moov -frag_duration 500000",
    "a.aac": "",
    "a.webm": "-ar 48000",
    "live.webm": "-ar 48000 -live 1",
    "u8.mka": "-c:a pcm_u8",
    "a.wma": "",
    "six.ac3": "-ar 48000 -ac 6",
    "video.mp4": "-map 1:v -map 0:a -c:v mpeg4",
    "video.avi": "-map 1:v -map 0:a -c:v mpeg4",
    "video.mkv": "-map 1:v -map 0:a -c:v mpeg4 -c:a flac",
    "mp3.wav": "-c:a libmp3lame",
    "a.wav": "",
    "a.flac": "",
    "24bit.flac": "-ar 44100 -ac 2 -sample_fmt s32",
    "a.aiff": "",
    "a.tta": "",
}
PICTURE = np.random.default_rng(0).bytes(20000)  # As in a real one, some of it looks like the start of a frame.
ID3 = b"ID3\3\0\0" + bytes(len(PICTURE) >> shift & 127 for shift in (21, 14, 7, 0)) + PICTURE
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
APE_HEAD, APE_FOOT = (b"APETAGEX" + struct.pack("<4I8x", 2000, len(PICTURE) + 32, 1, n << 29) for n in (5, 4))


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout


def decode(utterance, rate=None):
    """The first channel, after the early check, as a run does it."""
    info = probe(utterance)
    with open_audio(utterance) as audio:
        return np.concatenate([block for block, _ in audio.blocks(rate or info.sample_rate, "first", 7000)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three seconds of a voice-like buzz in every encoding."""
    folder, time = tmp_path_factory.mktemp("encoded"), np.arange(48000) / 16000
    phase = 2 * np.pi * (140 * time + 10 * np.sin(4 * time))
    buzz = sum(np.sin(n * phase) / n for n in range(1, 12)) * (np.sin(19 * time) > -0.5)
    soundfile.write(folder / "in.wav", 0.2 * buzz + np.random.default_rng(0).normal(0, 0.01, len(time)), 16000)
    outputs = [word for name, options in ENCODINGS.items() for word in (*options.split(), folder / name)]
    quiet = [word for name in outputs for word in ([name] if "video" in str(name) else _without_video(name))]
    ffmpeg("-i", folder / "in.wav", "-f", "lavfi", "-i", "color=size=32x32:rate=5:duration=4", *quiet)
    return folder


def _without_video(word):
    return ["-vn", word] if isinstance(word, Path) else [word]


@pytest.fixture(scope="module")
def played(folder):
    """The first channel of each encoding as ffmpeg decodes it, and its rate."""
    inputs = [word for name in ENCODINGS for word in ("-i", folder / name)]
    options = ["-af", "pan=mono|c0=c0", "-c:a", "pcm_f32le"]
    outputs = [["-map", f"{n}:a", *options, folder / f"{name}.played.wav"] for n, name in enumerate(ENCODINGS)]
    ffmpeg(*inputs, *[word for output in outputs for word in output])
    return {name: soundfile.read(folder / f"{name}.played.wav", dtype="float32") for name in ENCODINGS}


@pytest.fixture(scope="module")
def content(folder):
    return functools.cache(lambda name: (folder / name).read_bytes())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """An utterance of these bytes, under a name that says nothing of their format."""
    folder, numbers = tmp_path_factory.mktemp("saved"), iter(range(10**6))

    def saved(data, suffix=""):
        path = folder / f"{next(numbers)}{suffix}"
        path.write_bytes(data)
        return Utterance("a", str(path))

    return saved


@pytest.mark.parametrize("name", ENCODINGS)
def test_samples_are_ffmpegs(name, content, played, saved):
    utterance = saved(content(name), ".wav")
    info, samples = probe(utterance), decode(utterance)
    expected = soxr.resample(*played[name], info.sample_rate)
    # Versions of FFmpeg differ on the padding that ends an mp4's AAC.
    assert abs(len(samples) - len(expected)) <= (1024 if name.endswith(("m4a", "mp4")) else 0)
    np.testing.assert_allclose(samples[: len(expected)], expected[: len(samples)], atol=1e-4)
    assert abs(info.samples - len(samples)) <= 0.04 * info.sample_rate
    assert info.revised == (name not in {"a.wav", "a.flac", "24bit.flac", "a.aiff"})
    if info.plain:
        np.testing.assert_allclose(samples, soundfile.read(utterance.path, always_2d=True)[0][:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "padding", "plain"),
    [
        ("-q:a 2", 0, True),
        ("-q:a 2", 3000, True),
        ("-b:a 32k -write_xing 0", 0, True),
        ("-b:a 32k -write_xing 0", 3000, False),
        ("-q:a 2 -write_xing 0", 0, False),
    ],
)
def test_an_mp3_is_plain_where_soundfile_reads_the_same(options, padding, plain, folder, saved, tmp_path):
    ffmpeg("-i", folder / "in.wav", *options.split(), tmp_path / "a.mp3")
    utterance = saved((tmp_path / "a.mp3").read_bytes() + bytes(padding), ".mp3")
    ours, theirs = decode(utterance), ()
    with contextlib.suppress(soundfile.SoundFileError):
        theirs = soundfile.read(utterance.path)[0]
    assert probe(utterance).plain == plain == (len(ours) == len(theirs) and np.abs(ours - theirs).max() < 1e-5)


def test_a_real_video_with_six_channels(data):
    path = data / "audio_formats/big_buck_bunny_small.mp4"
    expected = np.frombuffer(ffmpeg("-i", path, "-f", "f32le", "-"), "<f4").reshape(-1, 6)
    np.testing.assert_allclose(decode(Utterance("a", str(path), channel=2)), expected[:, 2], atol=1e-5)


@pytest.mark.parametrize("name", ["a.opus", "stereo.opus"])
def test_opus_has_the_rate_and_length_that_soundfile_gives(name, folder):
    utterance, theirs = Utterance("a", str(folder / name)), soundfile.info(folder / name)
    assert (len(decode(utterance)), probe(utterance).sample_rate) == (theirs.frames, theirs.samplerate)


def test_amr(saved):
    rng = np.random.default_rng(0)
    utterance = saved(b"#!AMR\n" + b"".join(b"\x3c" + rng.bytes(31) for _ in range(50)))
    expected = np.frombuffer(ffmpeg("-i", utterance.path, "-f", "f32le", "-"), "<f4")
    assert probe(utterance).samples == 8000
    np.testing.assert_allclose(decode(utterance), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.webm", "", "-f opus"),
        ("live.webm", "", "-f opus"),
        ("a.flac", "", "-t 1.5 -f flac"),
        ("a.flac", "-ss 1", "-f flac"),
        ("low.mp3", "-ss 1", "-f mp3"),
        ("a.opus", "-ss 1", "-f opus"),
        ("a.m4a", "", "-t 2 -f adts"),
    ],
)
def test_a_stream_that_ffmpeg_copied_or_shortened(name, before, after, folder, saved):
    utterance = saved(ffmpeg(*before.split(), "-i", folder / name, "-c", "copy", *after.split(), "-"))
    expected = ffmpeg("-i", utterance.path, "-ar", 16000, "-f", "f32le", "-")
    assert abs(len(decode(utterance, 16000)) - len(expected) // 4) <= 16


@pytest.mark.parametrize("name", ENCODINGS)
def test_joined_files_give_the_samples_of_each(name, content, saved):
    alone, joined = decode(saved(content(name))), saved(content(name) * 2)
    samples = decode(joined)
    assert len(samples) == 2 * len(alone)
    assert (probe(joined).revised, probe(joined).plain) == (True, False)
    if name not in {"uncounted.mp3", "a.mp2", "a.aac", "six.ac3", "a.opus", "low.opus"}:  # One decoder runs through.
        np.testing.assert_array_equal(samples, np.tile(alone, 2))


@pytest.mark.parametrize(
    "names",
    [
        ("cbr.mp3", "uncounted.mp3", "8k.mp3"),
        ("uncounted.mp3", "cbr.mp3"),
        ("a.ogg", "stereo.ogg", "stereo.opus"),
        ("a.flac", "24bit.flac"),
        ("a.wav", "a.flac", "a.m4a"),
    ],
)
@pytest.mark.parametrize("between", [b"", ID3V1 + ID3], ids=["bare", "tagged"])
def test_the_rate_channels_and_codec_may_change(names, between, content, played, saved):
    joined, rate = saved(between.join(map(content, names))), played[names[0]][1]
    expected = np.concatenate([decode(saved(content(name)), rate) for name in names])
    np.testing.assert_allclose(decode(joined), expected, atol=1e-5)
    assert abs(probe(joined).samples - len(expected)) <= 0.04 * rate


@pytest.mark.parametrize("name", ["cbr.mp3", "uncounted.mp3", "a.aac", "a.flac", "a.ogg", "a.wav"])
@pytest.mark.parametrize(
    ("before", "after"),
    [(ID3, b""), (ID3 * 2, ID3V1), (b"", ID3), (b"", APE_HEAD + PICTURE + APE_FOOT + ID3V1), (b"", bytes(5000))],
    ids=["id3", "several", "id3-last", "ape", "padding"],
)
def test_tags_and_padding_change_nothing(name, before, after, content, saved):
    np.testing.assert_array_equal(decode(saved(before + content(name) + after)), decode(saved(content(name))))


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.m4a"])
def test_cover_art_changes_nothing(name, folder, content, saved, tmp_path):
    plain = {"a.mp3": "cbr.mp3"}.get(name, name)
    picture = ["-f", "lavfi", "-i", "color=size=32x32:duration=0.04", "-map", "0", "-map", "1", "-c:v", "png"]
    ffmpeg("-i", folder / "in.wav", *picture, "-disposition:v", "attached_pic", tmp_path / name)
    np.testing.assert_array_equal(decode(Utterance("a", str(tmp_path / name))), decode(saved(content(plain))))


def test_an_mp3_taken_from_a_broadcast_starts_and_ends_within_frames(content, played, saved):
    utterance = saved(content("uncounted.mp3")[3001:-3001], ".mp3")
    expected = np.frombuffer(ffmpeg("-i", utterance.path, "-f", "f32le", "-"), "<f4")[::2]
    np.testing.assert_allclose(decode(utterance)[:-1152], expected[:-1152], atol=1e-4)
    assert len(expected) > len(played["uncounted.mp3"][0]) // 2


@pytest.mark.parametrize("name", ["a.ogg", "a.opus"])
def test_an_ogg_needs_no_end_flag(name, content, saved):
    last = content(name).rindex(b"OggS")
    page, checksum = bytearray(content(name)[last:]), 0
    page[5], page[22:26] = page[5] & ~4, bytes(4)
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ 0x104C11DB7 if checksum >> 31 else checksum << 1
    page[22:26] = struct.pack("<I", checksum)
    samples = decode(saved(content(name)[:last] + page))
    assert 48000 <= len(samples) < 49000
    np.testing.assert_array_equal(samples[:47000], decode(saved(content(name)))[:47000])


@pytest.mark.parametrize("name", ["a.ogg", "a.opus"])
def test_a_missing_ogg_page_is_refused(name, content, saved):
    *pages, _, last = content(name).split(b"OggS")
    with pytest.raises(InputError, match="pages are missing"):
        probe(saved(b"OggS".join([*pages, last])))


@pytest.mark.parametrize(
    ("riff", "size", "revised"),
    [(0, 44, False), (0, 16, False), (44, 44, False), (0, 9000, False), (0, -9000, True), (-9000, -9000, True)],
)
def test_a_wav_whose_length_is_wrong(riff, size, revised, folder, saved):
    old = (folder / "in.wav").read_bytes()
    sizes = struct.pack("<I", len(old) - 8 + riff), struct.pack("<I", len(old) - 44 + size)
    utterance = saved(old[:4] + sizes[0] + old[8:40] + sizes[1] + old[44:])
    np.testing.assert_array_equal(decode(utterance), soundfile.read(folder / "in.wav")[0])
    assert (probe(utterance).revised, probe(utterance).plain) == (revised, not revised)


@pytest.mark.parametrize("trailer", [b"LIST\0\4\0\0" + PICTURE[:1024], b"LIST\0\4\0\0" + PICTURE[:500], b"\1" * 20])
def test_what_follows_a_wavs_samples_is_not_read_as_samples(trailer, folder, saved):
    utterance = saved((folder / "in.wav").read_bytes() + trailer)
    assert (len(decode(utterance)), probe(utterance).revised) == (48000, False)


@pytest.mark.skipif(sys.platform == "win32", reason="The file would not be sparse")
@pytest.mark.parametrize("size", [96000, 2**32 - 1])
def test_a_wav_of_over_4_gb(size, folder, saved):
    old = (folder / "in.wav").read_bytes()
    utterance = saved(old[:40] + struct.pack("<I", size) + old[44:] * 2)
    with Path(utterance.path).open("r+b") as file:
        file.seek(44 + 2**32)
        file.write(old[44:])
    assert probe(utterance).samples == 2**31 + 48000
    ending = decode(utterance._replace(start=2**31 / 16000, rounds=True))
    np.testing.assert_array_equal(ending, soundfile.read(folder / "in.wav")[0])


@pytest.mark.parametrize("stated", [0, 4608, 47000, 50000])
@pytest.mark.parametrize("tag", [b"", ID3V1], ids=["bare", "tagged"])
def test_a_flac_whose_length_is_wrong(stated, tag, content, played, saved):
    utterance = saved(content("a.flac")[:22] + struct.pack(">I", stated) + content("a.flac")[26:] + tag)
    assert probe(utterance).samples == 48000
    np.testing.assert_array_equal(decode(utterance._replace(start=1.0)), played["a.flac"][0][16000:])


@pytest.mark.parametrize("name", sorted(ENCODINGS.keys() - {"uncounted.mp3", "a.mp2"}))
def test_a_cut_file_is_refused(name, content, saved):
    for share in (0.51, 0.77, 0.93):
        with pytest.raises(InputError, match="truncated"):
            decode(saved(content(name)[: int(share * len(content(name)))]))


@pytest.mark.parametrize(
    "name", ["cbr.mp3", "uncounted.mp3", "a.aac", "a.ogg", "a.opus", "a.m4a", "a.webm", "live.webm", "a.flac", "a.tta"]
)
@pytest.mark.parametrize("filling", [bytes(1500), PICTURE[:1500], b""], ids=["zeros", "noise", "gone"])
def test_damage_in_the_middle_is_refused(name, filling, content, saved):
    middle = len(content(name)) // 2
    damaged = content(name)[:middle] + filling + content(name)[middle + 1500 :]
    for data in (damaged, content(name) + damaged):
        with pytest.raises(InputError, match="truncated"):
            decode(saved(data))


def test_damage_at_the_start_of_an_mp3_is_refused_quietly(content, saved, capfd):
    at = content("cbr.mp3").index(b"Info") + 100
    for data in (content("cbr.mp3")[:at] + bytes(300) + content("cbr.mp3")[at + 300 :], ID3 + content("a.mp2")[:99]):
        with pytest.raises(InputError):
            probe(saved(data))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("container", ["matroska", "avi", "mpegts"])
def test_a_video_without_sound(container, saved):
    silent = ffmpeg("-f", "lavfi", "-i", "color=size=32x32:duration=2", "-c:v", "mpeg4", "-f", container, "-")
    with pytest.raises(InputError, match="no sound track"):
        probe(saved(silent))


def test_a_playlist_opens_nothing(content, saved, monkeypatch):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    target = Path(saved(content("cbr.mp3"), ".mp3").path)
    monkeypatch.chdir(target.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for entry in (target.name, target, f"http://127.0.0.1:{server.server_port}/a.mp3"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{entry}\n#EXT-X-ENDLIST\n"
            for text, suffix in [(hls, ".m3u8"), (f"ffconcat version 1.0\nfile {entry}\n", ".mp3")]:
                with pytest.raises(InputError, match="not audio"):
                    probe(saved(text.encode(), suffix))
        server.shutdown()
    assert requests == []


@pytest.mark.parametrize("name", ["low.mp3", "low.opus", "stereo.ogg", "a.m4a", "a.webm", "a.wma"])
@settings(max_examples=5)
@given(spans=st.lists(st.tuples(st.floats(0, 2.9), st.floats(0, 0.5)), min_size=1, max_size=8))
def test_segments_in_any_order_on_threads_are_the_samples_of_the_whole(name, spans, content, saved):
    utterance = saved(content(name))
    whole, rate = decode(utterance), probe(utterance).sample_rate
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(replay, "RECENT_SAMPLES", 10000)
        found = list(pool.map(decode, [utterance._replace(start=start, end=start + n) for start, n in spans]))
    for (start, length), samples in zip(spans, found, strict=True):
        np.testing.assert_array_equal(samples, whole[int(start * rate) : int((start + length) * rate)])


@pytest.mark.parametrize(("order", "passes"), [(1, 1), (-1, 2)])
def test_segments_share_one_check_and_a_pass_or_two(order, passes, content, saved, monkeypatch):
    utterance, calls = saved(content("low.mp3")), []
    for name in ("check", "blocks"):
        method = getattr(library.FFmpegRecording, name)
        spy = functools.partialmethod(lambda self, m, *rest: calls.append(m.__name__) or m(self, *rest), method)
        monkeypatch.setattr(library.FFmpegRecording, name, spy)
    if order < 0:
        monkeypatch.setattr(replay, "RECENT_SAMPLES", 10000)
    segments = [utterance._replace(start=n / 20, end=(n + 2) / 20) for n in range(1, 58)][::order]
    probe(segments[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, segments))
    assert calls == ["check", *["blocks"] * passes]


@pytest.mark.skipif(sys.platform != "linux", reason="Counts the open files in /proc")
@pytest.mark.parametrize(("room", "most_passes", "most_files"), [(2**30, 2, 6 + 2), (100_000, 8, 2 * 2 + 3)])
def test_segments_sorted_by_speaker_take_two_passes_and_few_files(
    room, most_passes, most_files, content, saved, monkeypatch
):
    recordings, passes, blocks = [saved(content("cbr.mp3")) for _ in range(6)], [], library.FFmpegRecording.blocks
    whole = decode(recordings[0])
    monkeypatch.setattr(library.FFmpegRecording, "blocks", lambda *given: passes.append(1) or blocks(*given))
    monkeypatch.setattr(replay, "KEPT_DECODERS", 2)
    monkeypatch.setattr(replay, "KEPT_SAMPLES", room)

    def open_files():
        return len(list(Path("/proc/self/fd").iterdir()))

    release_recordings()
    before = open_files()
    for speaker in range(1, 9):
        for recording in recordings:
            samples = decode(recording._replace(start=speaker / 4, end=(speaker + 1) / 4))
            np.testing.assert_array_equal(samples, whole[speaker * 4000 :][:4000])
    assert len(passes) <= most_passes * len(recordings)
    assert before < open_files() <= before + most_files
    release_recordings()
    assert open_files() == before


def test_segments_follow_a_replaced_file(content, saved):
    utterance = saved(content("cbr.mp3"))._replace(start=1.0, end=2.0)
    assert len(decode(utterance)) == 16000
    Path(utterance.path).write_bytes(content("8k.mp3"))
    assert len(decode(utterance)) == 8000


@pytest.mark.parametrize("fields", [{"end": 3.6}, {"start": 3.1}, {"start": 1.0, "end": 3.6}, {"start": -1.0}])
def test_a_span_outside_a_compressed_file_is_refused(fields, content, saved):
    utterance = saved(content("a.ogg"))._replace(**fields)
    with pytest.raises(InputError, match=r"of a recording of 3 s"):
        probe(utterance)
    with pytest.raises(InputError, match=r"of a recording of 3 s"), open_audio(utterance) as audio:
        list(audio.blocks(16000, "mean"))


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_memory_does_not_grow_with_the_recording(start, content, saved):
    utterance = saved(content("uncounted.mp3") * 40)._replace(start=start)
    decode(saved(content("uncounted.mp3")), 16000)  # Imports.
    tracemalloc.start()
    with open_audio(utterance) as audio:
        count = sum(len(block) for block, _ in audio.blocks(16000, "mean"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count > 119 * 16000
    assert peak < 4 * 2**20  # Its samples take ten times that.


def test_wav_and_flac_do_without_ffmpeg(folder):
    script = (
        "import sys; from kmassets.core.corpus import Utterance; from kmassets.frontends.audio import probe\n"
        "for path in sys.argv[1:]: probe(Utterance('a', path))\n"
        "sys.exit('av' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, folder / "a.wav", folder / "a.flac"], check=True)
