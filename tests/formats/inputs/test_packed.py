import os
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.formats.inputs import packed, read_corpus
from kmassets.formats.inputs.packed import PackedUtterances

ROWS = [
    Utterance(f"é{n}", f"/a/{n}.wav", f"s{n % 3}" if n % 2 else None, n / 7, None, n % 2, n**4, "", n % 5 == 0)
    for n in range(10_240)
]
PACKED = PackedUtterances(ROWS)
BOUNDS = st.none() | st.integers(-11_000, 11_000) | st.sampled_from([1023, 1024, 1025, 2048, 10_240])
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, None, 1, -1, 7]))


@settings(max_examples=50)
@given(SLICES, SLICES)
def test_slices_of_slices_are_those_of_a_list(outer, inner):
    view, expected = PACKED[outer][inner], ROWS[outer][inner]
    assert (len(view), list(view), list(pickle.loads(pickle.dumps(view)))) == (len(expected), expected, expected)
    assert view == expected != [*expected, ROWS[0]]
    if expected:
        assert repr((view[0], view[-1])) == repr((expected[0], expected[-1]))
    with pytest.raises(IndexError):
        view[len(expected)]


def test_a_slice_is_pickled_without_its_neighbours():
    assert len(pickle.dumps(PACKED[1020:1030])) < len(pickle.dumps(ROWS[1020:1030]))


def test_threads_read_more_chunks_than_are_cached():
    places = random.Random(0).sample(range(len(ROWS)), 500)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(PACKED.__getitem__, places)) == [ROWS[place] for place in places]


@pytest.mark.parametrize("rooted", [True, False])
def test_ids_root_and_problems_take_the_whole_list_into_account(write, rooted):
    names = [f"x/y/{n}" for n in range(3000)]
    names[2500:2503] = "x/y/0", "x/y/0#2", "x/yz/0"
    rows = [f"{'' if rooted else '/data/'}{name}.wav\t5\n" for name in names]
    rows.insert(1500, "https://example.org/a.wav\t5\n")
    listing = read_corpus(
        write("a.tsv", "/data/x\n" * rooted + "".join(rows).replace("x/y", "y" if rooted else "x/y"))
    )
    expected = [name.removeprefix("x/") for name in names]
    expected[2500] = "y/0#3"
    assert [utterance.id for utterance in listing.utterances] == expected
    assert (listing.root, len(listing.problems)) == (Path("/data/x"), 1)


def test_a_folder_is_in_order_of_code_points_however_it_is_sorted(tmp_path, write, monkeypatch):
    monkeypatch.setattr(packed, "_SORTED_AT_ONCE", 3)
    files = [f"{top}{name}" for top in ("", "a/", "a-b/", "a/a/", "é/") for name in ("a.wav", "B.flac", "a0.m4a")]
    for file in (*files, "a/a.mp4", "a/x.pcm"):
        write(file)
    listing = read_corpus(tmp_path)
    assert [Path(u.path).relative_to(tmp_path).as_posix() for u in listing.utterances] == sorted(files)
    assert [examples for _, examples in listing.left_out] == [["a/a.mp4"], ["a/x.pcm"]]


@given(st.permutations(range(6)), st.lists(st.integers(0, 7), min_size=1, unique=True))
@settings(max_examples=30)
def test_utt2spk_may_have_any_order_and_other_keys(write, named, listed):
    write("utt2spk", "".join(f"u{n} s{n}\n" for n in (*named, named[0])))
    listing = read_corpus(write("wav.scp", "".join(f"u{n} /a/{n}.wav\n" for n in listed)))
    assert [u.speaker for u in listing.utterances] == [f"s{n}" if n < 6 else None for n in listed]
    counts = sum(n > 5 for n in listed), len(set(named) - set(listed))
    assert [int(what.split()[0]) for what, _ in listing.left_out] == [count for count in counts if count]


@pytest.mark.parametrize("source", ["a.tsv", "a.jsonl", "wav.scp", "audio"])
def test_an_utterance_adds_few_bytes_to_the_peak(tmp_path, write, monkeypatch, source):
    monkeypatch.setattr(packed, "_SORTED_AT_ONCE", 2048)
    line = {"a.tsv": "/corpus/{0}.flac\t9\n", "a.jsonl": '{{"wav": "/corpus/{0}.flac"}}\n'}.get(
        source, "{0} /{0}.flac\n"
    )

    def peak(count):
        names = [f"{n // 500}/{n // 500}-128104-{n:05}" for n in range(count)]
        if source == "audio":
            for name in names[::500]:
                write(f"{count}/audio/{name}.pcm")
            for name in names:
                os.link(tmp_path / f"{count}/audio/0/{names[0][2:]}.pcm", tmp_path / f"{count}/audio/{name}.flac")
        else:
            write(f"{count}/utt2spk", "".join(f"{name} s\n" for name in names))
            write(f"{count}/{source}", "".join(map(line.format, names)))
        tracemalloc.start()
        try:
            assert len(read_corpus(tmp_path / str(count) / source).utterances) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) - peak(10_000) < 100 * 10_000
