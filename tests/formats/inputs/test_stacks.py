import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus
from kmassets.formats.inputs.fairseq_shards import ShardWriter


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


@pytest.fixture
def shards(write):
    def shards(nshard, ranks=None, split="train"):
        for rank in range(nshard) if ranks is None else ranks:
            write(f"{split}_{rank}_{nshard}.npy", npy_bytes(np.full((3, 2), rank, np.float32)))
            write(f"{split}_{rank}_{nshard}.len", "\ufeff1\r\n0\r\n\r\n 2 ")

    return shards


def test_the_complete_set_is_taken_in_numeric_order(tmp_path, shards):
    shards(12)
    shards(4, [0, 1])
    shards(2, split="train_clean_100")
    stacks = read_corpus(tmp_path)
    assert [stacks.open(rank).frames[0, 0] for rank in range(stacks.nshard)] == list(range(12))
    assert stacks.open(0).lengths.tolist() == [1, 0, 2]
    assert read_corpus(tmp_path, split="train_clean_100").nshard == 2
    with pytest.raises(InputError, match="its splits: train, train_clean_100"):
        read_corpus(tmp_path, split="valid")


def test_one_rank_needs_only_its_own_files(tmp_path, shards):
    shards(4, [2])
    stacks = read_corpus(tmp_path)
    assert stacks.open(2).files == (tmp_path / "train_2_4.npy", tmp_path / "train_2_4.len")
    with pytest.raises(InputError, match="rank 1 of 4 is missing"):
        stacks.open(1)


def test_several_sets(tmp_path, shards):
    shards(2, [0])
    shards(10**12, [1])
    with pytest.raises(InputError, match=r"2 lacks rank 1; .* lacks rank 0"):
        read_corpus(tmp_path)
    shards(2)
    shards(3)
    with pytest.raises(InputError, match="complete in 2 and in 3"):
        read_corpus(tmp_path)
    assert read_corpus(tmp_path, nshard=3).nshard == 3
    with pytest.raises(InputError, match="not in 5"):
        read_corpus(tmp_path, nshard=5)


def test_shards_beside_audio(tmp_path, shards, write):
    shards(1)
    with pytest.raises(InputError, match="stored features and no audio"):
        read_corpus(tmp_path, audio=True)
    write("a.wav")
    assert read_corpus(tmp_path).nshard == len(read_corpus(tmp_path, audio=True).utterances) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("len", "1\n5\n", "add up to 6 frames, but train_0_1.npy has 3"),
        ("len", "4\n-1\n", "len:2: '-1' is not a frame count"),
        ("npy", npy_bytes(np.zeros((3, 2), "f4"))[:-1], "24 bytes, but 23 follow"),
        ("npy", npy_header((2**50, 2)), "cut short"),
        ("npy", npy_header((0, 2**20)), "widths go from"),
        ("npy", npy_bytes(np.zeros(3)), r"shape is \(3,\)"),
        ("npy", npy_bytes(np.zeros((3, 2), object)), "real numbers"),
        ("npy", b"", "header"),
    ],
    ids=range(8),
)
def test_damaged_shards(tmp_path, shards, write, name, content, message):
    shards(1)
    write(f"train_0_1.{name}", content)
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path).open(0)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4"])
def test_npy_keeps_its_type_and_order(tmp_path, dtype, order, version):
    array = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    stack = read_corpus(tmp_path / "a.npy").open(0)
    assert (type(stack.frames), stack.frames.flags.owndata, stack.lengths) == (np.ndarray, False, None)
    np.testing.assert_array_equal(stack.frames, array, strict=True)


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("BVECS", "u1")])
def test_records_and_row_ranges(write, suffix, dtype):
    array = np.arange(15, dtype=dtype).reshape(5, 3)
    content = b"".join(struct.pack("<i", 3) + row.tobytes() for row in array)
    source = write(f"a.{suffix}", content)
    for rows in [(0, None), (1, 3), (4, 99)]:
        np.testing.assert_array_equal(read_corpus(source, rows=rows).open(0).frames, array[slice(*rows)], strict=True)
    for rows in [(5, None), (2, 2), (-1, 3)]:
        with pytest.raises(InputError, match="select none"):
            read_corpus(source, rows=rows).open(0)
    with pytest.raises(InputError, match="into a record"):
        read_corpus(write(f"cut.{suffix}", content[:-1])).open(0)
    with pytest.raises(InputError, match="not every record"):
        read_corpus(write(f"mixed.{suffix}", content + bytes(len(content) // 5))).open(0)


def test_rows_are_only_for_vectors(write):
    with pytest.raises(InputError, match="no rows"):
        read_corpus(write("a.wav"), rows=(0, 1))


def test_rows_beyond_two_billion_values(tmp_path):
    rows = 2**31 // 4 + 1
    with (tmp_path / "sparse.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (rows, 4)})
        file.seek(2**31, 1)
        file.write(b"\1\2\3\4")
    assert read_corpus(tmp_path / "sparse.npy", rows=(rows - 1, None)).open(0).frames.tolist() == [[1, 2, 3, 4]]


@given(st.lists(st.lists(st.integers(0, 400), max_size=3), max_size=4))
def test_the_writer_makes_what_numpy_would(tmp_path, utterances):
    paths = tmp_path / "a.npy", tmp_path / "a.len"
    frames = np.random.default_rng(0).normal(size=(3, sum(map(sum, utterances)))).T
    with ShardWriter(*paths, 3) as writer:
        row = 0
        for blocks in utterances:
            for size in blocks:
                writer.append(frames[row : row + size])
                row += size
            writer.end_utterance()
    assert paths[0].read_bytes() == npy_bytes(np.ascontiguousarray(frames, np.float32))
    assert paths[1].read_text() == "".join(f"{sum(blocks)}\n" for blocks in utterances)
    assert read_corpus(paths[0]).open(0).frames.shape == frames.shape


@pytest.mark.parametrize(("width", "message"), [(3, "not ended"), (2, "do not fit")])
def test_the_writer_refuses_misuse(tmp_path, width, message):
    with pytest.raises(ValueError, match=message), ShardWriter(tmp_path / "a.npy", tmp_path / "a.len", 3) as writer:
        writer.append(np.zeros((1, width)))


@pytest.mark.parametrize(("suffix", "dtype"), [(".u8bin", "u1"), (".i8bin", "i1")])
def test_vectors_of_bytes_after_a_header(tmp_path, suffix, dtype):
    rows = np.arange(120, 135).reshape(5, 3).astype(dtype)
    (path := tmp_path / f"base{suffix}").write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())
    np.testing.assert_array_equal(read_corpus(path, rows=(1, None)).open(0).frames, rows[1:], strict=True)


def test_compressed_vectors_are_to_be_unpacked(tmp_path):
    (tmp_path / "base.bvecs.gz").touch()
    with pytest.raises(InputError, match="gunzip"):
        read_corpus(tmp_path / "base.bvecs.gz")
