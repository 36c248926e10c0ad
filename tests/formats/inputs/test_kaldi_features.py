import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus
from kmassets.formats.kaldi_matrix import read_archive, read_matrix

MATRIX = np.arange(12.0).reshape(4, 3)


def binary(matrix, token=b"DM"):
    return b"\0B%s " % token + struct.pack("<BiBi", 4, len(matrix), 4, matrix.shape[1]) + matrix.tobytes()


@pytest.mark.parametrize(("token", "dtype"), [(b"CM2", "<u2"), (b"CM3", "u1")])
def test_evenly_compressed_matrices(write, token, dtype):
    top = np.iinfo(dtype).max
    codes = np.array([[0, top // 5], [top // 3, top]], dtype)
    source = write("a.mat", b"\0B%s " % token + struct.pack("<ffii", -3, 15, 2, 2) + codes.tobytes())
    matrix = read_matrix(source)
    assert (matrix.shape, matrix.dtype) == ((2, 2), np.float32)
    np.testing.assert_allclose(matrix, [[-3, 0], [2, 12]], atol=1e-6)


def test_every_code_of_a_column(write):
    header = b"\0BCM " + struct.pack("<ffii4H", 0, 65_535, 256, 1, 10, 20, 100, 1000)
    expected = np.interp(np.arange(256), [0, 64, 192, 255], [10, 20, 100, 1000])
    np.testing.assert_allclose(read_matrix(write("a.mat", header + bytes(range(256))))[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
def test_text_as_people_save_it(write, line_end):
    text = "\ufeff\n派蒙\t[\n 1  2\n3\t4e0 ]\nempty  [ ]\nb [ 5 6 ]\n".replace("\n", line_end)
    found = {key: matrix.tolist() for key, matrix in read_archive(write("a.ark", text))}
    assert found == {"派蒙": [[1, 2], [3, 4]], "empty": [], "b": [[5, 6]]}


@pytest.mark.parametrize(
    ("selection", "expected"),
    [("", MATRIX), ("[1:2]", MATRIX[1:3]), ("[:,1:1]", MATRIX[:, 1:2]), ("[2:6,0:1]", MATRIX[2:, :2])],
)
def test_ranges_include_both_ends(write, selection, expected):
    write("my data/a.ark", b"a " + binary(MATRIX))
    listing = read_corpus(write("feats.scp", f"\ufeffa\tmy data\\a.ark:2{selection} \r\n"))
    assert listing.reader.shape(listing.utterances[0]) == expected.shape
    np.testing.assert_array_equal(listing.reader.read(listing.utterances[0]), expected, strict=True)


@pytest.mark.parametrize("locator", ["2[0:7]", "2[4:4]", "2[2:1]", "2[:,0:3]", "3", "9999"])
def test_locators_that_miss(write, locator):
    write("a.ark", b"a " + binary(MATRIX))
    listing = read_corpus(write("feats.scp", f"a a.ark:{locator}"))
    with pytest.raises(InputError, match=r"a\.ark"):
        listing.reader.shape(listing.utterances[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PKL\x80\x04N.", "pickle"),
        (b"RIFF....", "audio"),
        (binary(MATRIX)[:-1], "cut short"),
        (b"\0BFM " + struct.pack("<BiBi", 4, 2**31 - 1, 4, 1024), "cut short"),
        (b"\0BFM " + struct.pack("<BiBi", 4, 2**31 - 1, 4, 0), "widths"),
        (b"\0BCM " + struct.pack("<ffii", 0, 1, -1, 4), "shape"),
        (b"[ 1 2\n3 ]", "not a table"),
        (b"[ 1,5 ]", "not a table"),
        (b"[ 1 2", "never closes"),
    ],
    ids=range(9),
)
def test_what_is_no_matrix(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read_archive(write("a.ark", b"key " + content)))


def test_threads_share_a_reader_and_leave_no_file_open(write):
    source = write("a.ark", b"".join(b"u%d " % n + binary(MATRIX + n) for n in range(300)))
    listing = read_corpus(source)
    with ThreadPoolExecutor(4) as pool:
        matrices = list(pool.map(listing.reader.read, listing.utterances))
    np.testing.assert_array_equal(matrices, [MATRIX + n for n in range(300)])
    assert str(source) not in [file.path for file in psutil.Process().open_files()]
