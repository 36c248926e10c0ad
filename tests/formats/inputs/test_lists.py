import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.arrays import MAX_LINE_BYTES
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs import json_items, read_corpus
from kmassets.formats.inputs.fairseq_manifest import manifest_line

FIRST, SECOND = "派蒙/a b.wav", "José/2.flac"


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def recording(path, name="r", **fields):
    sources = [{"type": "file", "channels": [0], "source": path}]
    return {"id": name, "sources": sources, "sampling_rate": 44_100, "num_samples": 441_000, **fields}


def cut(**fields):
    whole = {"start": 0, "duration": 10, "channel": 0, "supervisions": [], "recording": recording(FIRST)}
    return {"id": "c", "type": "MonoCut", **whole, **fields}


LISTS = {
    "train.tsv": f".\n{FIRST}\t100\n{SECOND}\t200\n",
    "files.txt": f"{FIRST}\n{SECOND}\n",
    "wav.scp": f"a {FIRST}\nb {SECOND}\n",
    "funasr.jsonl": jsonl({"key": "a", "source": FIRST}, {"key": "b", "source": SECOND}),
    "data.list": jsonl({"key": "a", "wav": FIRST}, {"key": "b", "wav": SECOND, "start": 1, "end": 2}),
    "nemo.json": jsonl({"audio_filepath": FIRST, "duration": 1}, {"audio_filename": SECOND, "duration": 1}),
    "recordings.jsonl.gz": jsonl(recording(FIRST, "a"), recording(SECOND, "b")),
    "cuts.json": json.dumps([cut(), cut(id="d", recording=recording(SECOND))], indent=1, ensure_ascii=False),
}
SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n\t\n"),
    "padded": lambda text: "  " + text.replace("\n", " \t\n  "),
    "no last line end": str.rstrip,
    "backslashes": lambda text: text.replace("/", "\\\\" if "{" in text else "\\"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", LISTS)
def test_lists_as_people_save_them(tmp_path, write, name, saved):
    clean = read_corpus(write(name, LISTS[name]))
    assert [Path(u.path) for u in clean.utterances] == [tmp_path / FIRST, tmp_path / SECOND]
    assert replace(read_corpus(write(name, SAVED[saved](LISTS[name]))), read_from=clean.read_from) == clean


@pytest.mark.parametrize(
    "row", ["s/a b.wav\t7.0", "s/a b.wav   7", "s/a b.wav,7", "s/a b.wav; 7", '"s/a b.wav"\t"7"', "./s/a b.wav \t\t7"]
)
def test_manifest_separators(tmp_path, write, row):
    listing = read_corpus(write("train.tsv", f"{tmp_path}\n{row}\n"))
    assert listing.utterances == [Utterance("s/a b", str(tmp_path / "s/a b.wav"), "s", samples=7)]


def test_manifest_rows_of_every_kind(tmp_path, write):
    outside = tmp_path / "other/c.wav"
    rows = f"a.wav\nall.zip:10:200\t5\n{outside.as_posix()}\t6\na.wav\n"
    listing = read_corpus(write("train.tsv", f"/moved/away\n{rows}"), root=write("audio/a.wav").parent)
    assert [(u.id, u.samples, u.locator) for u in listing.utterances[:2]] == [
        ("a", None, ""),
        ("all.zip:10:200", 5, "10:200"),
    ]
    assert (listing.utterances[2].path, listing.utterances[3].id) == (str(outside), "a#2")
    written = [manifest_line(listing.root, u.path, u.samples, u.locator) for u in listing.utterances[1:3]]
    assert written == rows.splitlines(keepends=True)[1:3]


@pytest.mark.parametrize("relative", ["a.wav", "wavs/s/a.wav", "../shared/a.wav"])
@pytest.mark.parametrize(("name", "text"), [("wav.scp", "a {}"), ("train.tsv", ".\n{}\t1")])
def test_a_relative_path_starts_wherever_the_file_is(tmp_path, write, monkeypatch, name, text, relative):
    source, here, beside = write(f"x/lists/{name}", text.format(relative)), tmp_path / "y/here", tmp_path / "x/lists"
    for base in (here, beside):
        (base / relative).parent.mkdir(parents=True, exist_ok=True)
        base.mkdir(exist_ok=True, parents=True)
    monkeypatch.chdir(here)

    def found(**options):
        return Path(read_corpus(source, **options).utterances[0].path)

    for base in (here, beside):
        (base / relative).touch()
        assert found() == (base / relative).resolve()
        (base / relative).unlink()
    (here / relative).touch()
    (beside / relative).hardlink_to(here / relative)
    assert found().samefile(here / relative)
    (beside / relative).unlink()
    (beside / relative).touch()
    with pytest.raises(InputError, match=rf"{name}:1: .* both .*--root"):
        found()
    assert found(root=here) == (here / relative).resolve()


@pytest.mark.parametrize("pattern", ["{}.wav", "wavs/{}.wav", "wavs/{0}/{0}.wav", "/audio/{}.wav"])
def test_finding_files_does_not_stat_each_one(write, monkeypatch, pattern):
    paths = [pattern.format(number) for number in range(200)]
    for path in paths:
        write(path.lstrip("/"))
    source = write("wav.scp", "".join(f"{path} {path}\n" for path in paths))
    calls, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: calls.append(path) or stat(path, **options))
    assert len(read_corpus(source).utterances) == 200
    assert 0 < len(calls) < 20


def test_segments_and_speakers(tmp_path, write):
    write("wav.scp", "r r.wav\npiped sox r.flac -t wav - speed 0.9 |\n")
    write("segments", "a r 0.5 1\r\nb\tr  1 -1 1\r\nlost x 0 1\r\nback r 2 1\r\np piped 0 1\r\n")
    write("utt2spk", "\ufeffa  Ana María \n")
    listing, path = read_corpus(tmp_path), str(tmp_path / "r.wav")
    assert listing.utterances == [
        Utterance("a", path, "Ana María", 0.5, 1, rounds=True),
        Utterance("b", path, None, 1, None, 1, rounds=True),
    ]
    assert [Path(problem.place).name for problem in listing.problems] == ["segments:3", "segments:4", "wav.scp:2"]


def test_wenet_spans_in_an_scp(tmp_path, write):
    listing = read_corpus(write("wav.scp", "a x.wav,1.5,2\nb y,1,2.wav\n"))
    assert listing.utterances == [
        Utterance("a", str(tmp_path / "x.wav"), None, 1.5, 2),
        Utterance("b", str(tmp_path / "y,1,2.wav")),
    ]


@pytest.mark.parametrize("name", ["wav.scp", "feats.scp"])
def test_commands_are_never_run(tmp_path, write, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write("a.ark")
    listing = read_corpus(write(name, "a mkdir made |\nb | mkdir made\nc -\nd a.ark\n"))
    assert ["never run" in problem.cause for problem in listing.problems] == [True] * 3
    assert not (tmp_path / "made").exists()


def test_a_list_of_lists(tmp_path, write):
    for folder in "ab":
        write(f"{folder}/train.jsonl", jsonl({"key": 7, "source": "x.wav"}))
    listing = read_corpus(write("all.list", "a/train.jsonl\nb/train.jsonl\n"))
    assert listing.utterances == [
        Utterance("7", str(tmp_path / "a/x.wav")),
        Utterance("7#2", str(tmp_path / "b/x.wav")),
    ]


def test_nemo_fields(write):
    record = {"audio_filepath": "~/a.wav", "offset": 1, "duration": "2.5", "speaker": 0, "source": "books"}
    (utterance,) = read_corpus(write("nemo.json", jsonl(record))).utterances
    assert utterance[1:5] == (str(Path.home() / "a.wav"), "0", 1, 3.5)


@given(st.integers(1, 10**9), st.integers(1, 10**7), st.sampled_from([8000, 16_000, 22_050, 44_100]))
def test_lhotse_samples_survive_truncation(write, first, count, rate):
    record = cut(start=round(first / rate, 6), duration=count / rate, recording=recording(FIRST, sampling_rate=rate))
    (utterance,) = read_corpus(write("cuts.jsonl", jsonl(record))).utterances
    assert (int(utterance.start * rate), int(utterance.end * rate)) == (first, first + count)


def test_lhotse_channels_and_speakers(write):
    sources = [{"type": "file", "channels": c, "source": name} for name, c in [("l.wav", [0]), ("r.wav", [1, "2"])]]
    spread = recording("", sources=sources)
    two = [{"speaker": "x"}, {"speaker": "y"}]
    cuts = [
        cut(recording=spread, supervisions=two),
        cut(recording=spread, channel="2", supervisions=[two[0], {"speaker": " x "}]),
    ]
    listing = read_corpus(write("cuts.jsonl", jsonl(*cuts)))
    assert [(Path(u.path).name, u.channel, u.speaker, u.end) for u in listing.utterances] == [
        ("l.wav", None, None, None),
        ("r.wav", 1, "x", None),
    ]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"id": "m", "tracks": [], "type": "MixedCut"}, "MixedCut"),
        ({"id": "p", "num_samples": 9, "type": "PaddingCut"}, "PaddingCut"),
        (cut(type="MultiCut", channel=[0, 1]), "MultiCut"),
        (cut(recording=None), "no recording"),
        (cut(channel=3), "no channel 3"),
        (recording(FIRST, transforms=[{"name": "Speed"}]), "transforms"),
        (recording(FIRST, sources=[{"type": "shar", "source": ""}]), "shar"),
        (recording(FIRST, sources=[{}, {}]), "2 files"),
        ({"key": "a\nb", "wav": FIRST}, "line break"),
        ({"key": "a", "wav": "a\0.wav"}, "control character"),
    ],
)
def test_entries_that_cannot_be_used(write, record, cause):
    listing = read_corpus(write("list.jsonl", jsonl(cut(), record)))
    assert (len(listing.utterances), [cause in problem.cause for problem in listing.problems]) == (1, [True])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.tsv": "/r\na.wav\t3.2s"}, r"a.tsv:2: the sample count '3.2s'"),
        ({"a.tsv": "id\taudio\nx\ty"}, "a.tsv:1: the first line"),
        ({"a.tsv": "My title\n/r\na.wav\t1"}, "a.tsv:2: '/r' has no suffix"),
        ({"a.tsv": "/r\na.wav\t1\nTotal\t1"}, "a.tsv:3: 'Total' has no suffix"),
        ({"a.tsv": "/r\n"}, "no utterances"),
        ({"a.tsv": "/r\na.wav\t1".encode("utf-16")}, "UTF-8"),
        ({"wav.scp": "a a.wav\nb"}, "wav.scp:2: 'b' has one field"),
        ({"wav.scp": "r a.wav", "segments": "a r 0,5 1"}, "segments:1: '0,5' is not a time"),
        ({"wav.scp": "r a.wav", "segments": "a r 0 nan"}, "not a time"),
        ({"wav.scp": "r a.wav\nr b.wav", "segments": "a r 0 1"}, "another value on line 1"),
        ({"feats.scp": "a a.ark:1[3]"}, "range"),
        ({"feats.scp": "a a.ark:1", "frame_shift": "0"}, "frame shift"),
        ({"a.jsonl": '{"wav": "a.wav"}\n{"wav": '}, "a.jsonl:2: this is not JSON"),
        ({"a.jsonl": '{"wav": 3}'}, "'wav' is 3"),
        ({"a.jsonl": '{"text": "a"}'}, "names no audio"),
        ({"a.json": '[\n{"wav": "a.wav"},\n4]'}, "a.json:3: 4 is not a JSON object"),
        ({"a.json": '[{"wav": "a.wav"}'}, "neither a comma"),
        ({"a.json": "[" * 100_000}, "nesting"),
    ],
)
def test_malformed_lists(write, files, message):
    source, *_ = [write(name, content) for name, content in files.items()]
    with pytest.raises(InputError, match=message):
        read_corpus(source)


def test_limits(write, monkeypatch):
    with pytest.raises(InputError, match=r"scp:1: .* limit"):
        read_corpus(write("wav.scp", "a" * (MAX_LINE_BYTES + 1)))
    monkeypatch.setattr(json_items, "MAX_ARRAY_CHARACTERS", 100)
    with pytest.raises(InputError, match="limit of 100"):
        read_corpus(write("cuts.json", LISTS["cuts.json"]))


@pytest.mark.parametrize(
    ("duration", "end"), [(None, None), (0, None), (-1, None), (100_000, None), (10_000.0, None), (100, 101)]
)
def test_nemo_placeholders_mean_the_rest_of_the_file(write, duration, end):
    record = {"audio_filepath": "a.wav", "offset": 1, "duration": duration}
    assert read_corpus(write("nemo.json", jsonl(record))).utterances[0][3:5] == (1, end)


@pytest.mark.skipif(os.name != "posix", reason="needs names that Windows forbids")
@pytest.mark.parametrize(
    "name", ["b\\s/a.wav", "s/a\\b.wav", "\\/\\.wav", " a.wav", "~/a.wav", "|a.wav", "a\\..\\b.wav"]
)
@pytest.mark.parametrize("root", ["corpus", "cor\\pus", "corpus.wav"])
def test_our_own_manifest_is_read_back(tmp_path, write, root, name):
    write(f"{root}/{name}")
    folder = read_corpus(tmp_path / root)
    rows = "".join(manifest_line(folder.root, u.path, 1) for u in folder.utterances)
    listed = read_corpus(write("train.tsv", f"{folder.root}\n{rows}"))
    assert [u[:3] for u in listed.utterances] == [u[:3] for u in folder.utterances]


def test_line_numbers_run_on_through_a_long_list(write):
    with pytest.raises(InputError, match=r"wav\.scp:40001: 'last' has one field"):
        read_corpus(write("wav.scp", "a /a.wav\r\n\r\n" * 20_000 + "last"))
