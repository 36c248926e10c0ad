import contextlib
import io
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.labels import km, words
from kmassets.formats.labels.km import KmWriter, dictionary_text, read_cluster_count, read_km


def lines_of(highest):
    edges = [number for power in range(10) for number in (10**power - 1, 10**power) if number <= highest]
    return st.lists(st.lists(st.integers(0, highest) | st.sampled_from(edges), max_size=8), max_size=8)


def spelled(lines):
    return "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()


def read(path):
    lines = [[]]
    for labels, ends in read_km(path):
        first, *others = np.split(labels, ends)
        lines[-1] += first.tolist()
        lines += [part.tolist() for part in others]
    assert lines.pop() == []
    return lines


@given(lines_of(2**31 - 1), st.lists(st.integers(0, 80)), st.integers(1, 20))
def test_any_blocks_give_the_same_text(lines, cuts, at_once):
    events = [event for line in lines for event in (*line, None)]
    file = io.BytesIO()
    writer = KmWriter(file)
    with mock.patch.object(km, "_LABELS_AT_ONCE", at_once):
        for start, stop in pairwise([0, *sorted(cuts), 80]):
            block = events[start:stop]
            places = [at for at, event in enumerate(block) if event is None]
            labels = np.array([event for event in block if event is not None], np.int32)
            writer.write(labels, np.array(places, np.int64) - np.arange(len(places)))
    assert file.getvalue() == spelled(lines)


@pytest.mark.parametrize(("labels", "ends"), [([-1], [1]), ([1], [2]), ([1], [-1]), ([1, 2], [2, 1])])
def test_the_writer_refuses_an_impossible_block(labels, ends):
    with pytest.raises(ValueError, match=r"negative|sorted"):
        KmWriter(io.BytesIO()).write(np.array(labels), np.array(ends))


@given(lines_of(2**24 - 1), st.integers(1, 40))
def test_any_piece_size_reads_the_same_labels(tmp_path, lines, piece):
    (path := tmp_path / "a.km").write_bytes(spelled(lines).replace(b"\n", b"\r\n"))
    with mock.patch.object(words, "PIECE", piece):
        assert read(path) == lines


@pytest.mark.parametrize(
    "content",
    [b"1 20\r\n\r\n3\r\n", b"\xef\xbb\xbf1 20\n\n3\n", b" 1\t 20 \n \n3\t\n", b"1 20\n\n3", b"1 20\n\n3 "],
)
def test_files_as_people_save_them(tmp_path, content):
    (path := tmp_path / "a.km").write_bytes(content)
    assert read(path) == [[1, 20], [], [3]]


@pytest.mark.parametrize("word", ["-1", "1.0", "a|3", "1,2", "16777216", "9" * 30, "é", "\0", "\f", "0" * 5000])
def test_a_bad_word_is_named_with_its_line(tmp_path, monkeypatch, word):
    monkeypatch.setattr(words, "PIECE", 7)
    (path := tmp_path / "a.km").write_text(f"1 2 3 4 5\n\n6 {word} 7\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"a\.km:3: ") as error:
        read(path)
    assert repr(word)[:20] in str(error.value)


def test_one_enormous_line_comes_in_small_blocks(tmp_path):
    (path := tmp_path / "a.km").write_bytes(b"7 " * 2_000_000)
    sizes = [len(labels) for labels, _ in read_km(path)]
    assert sum(sizes) == 2_000_000
    assert max(sizes) <= words.PIECE


@given(st.integers(0, 20), st.integers(0, 20), st.binary(max_size=4))
def test_a_damaged_file_is_refused_or_read_as_python_reads_it(tmp_path, start, removed, inserted):
    clean = b"10 2 333\n\n4 4 4 56\n"
    (path := tmp_path / "a.km").write_bytes(clean[:start] + inserted + clean[start + removed :])
    with contextlib.suppress(InputError):
        lines = read(path)
        assert lines == [list(map(int, line.split())) for line in path.read_text("utf-8-sig").splitlines()]


def test_real_labels_and_dictionary_come_back_byte_for_byte(data):
    folder = data / "fairseq/speechlm/hidden_unit"
    file = io.BytesIO()
    writer = KmWriter(file)
    for block in read_km(folder / "train_sample100.km"):
        writer.write(*block)
    assert file.getvalue() == (folder / "train_sample100.km").read_bytes()
    assert read_cluster_count(folder / "dict.km.txt") == 500


def test_dictionary():
    assert dictionary_text(3) == "0 1\n1 1\n2 1\n"
