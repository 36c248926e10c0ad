import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary, read_values
from kmassets.formats.inputs import read_corpus

FRAMES = np.random.default_rng(0).standard_normal((40_000, 256), np.float32)  # 41 MB, which malloc never reuses.


def private_bytes():
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024


def ark(key, matrix):
    return b"%s \0BFM " % key + struct.pack("<BiBi", 4, len(matrix), 4, matrix.shape[1]) + matrix.tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="private memory is read from /proc")
@pytest.mark.parametrize("kind", ["npy", "fortran", "ark", "range", "pt", "old pt"])
def test_a_large_matrix_takes_no_private_memory(tmp_path, write, kind):
    source, expected = tmp_path, FRAMES
    if kind in ("npy", "fortran"):
        np.save(tmp_path / "a.npy", FRAMES if kind == "npy" else np.asfortranarray(FRAMES))
    elif kind.endswith("pt"):
        tensor = torch.from_numpy(FRAMES).T[None].contiguous()
        torch.save(tensor, tmp_path / "a.wav.soft.pt", _use_new_zipfile_serialization=kind == "pt")
    else:
        first = ark(b"first", FRAMES[:100])
        source = write("a.ark", first + ark(b"a", FRAMES))
        if kind == "range":
            source, expected = write("feats.scp", f"a {source}:{len(first) + 2}[5:39000,1:9]"), FRAMES[5:39001, 1:10]
    listing = read_corpus(source)
    before = private_bytes()
    matrix = listing.reader.read(listing.utterances[-1])
    matrix.max()
    assert private_bytes() - before < 2**22
    assert not matrix.flags.writeable
    assert np.array_equal(matrix, expected)


def test_values_are_mapped_only_if_the_file_has_them_all(write):
    with open_binary(write("a", b"x" + FRAMES.tobytes())) as file:
        file.read(1)
        assert np.array_equal(read_values(file, "<f4", 3_000_000), FRAMES.ravel()[:3_000_000])
        assert read_values(file, "<f4", 1) == FRAMES.ravel()[3_000_000]
        with pytest.raises(InputError, match="cut short"):
            read_values(file, "<f4", FRAMES.size - 3_000_000)


def test_a_large_matrix_compressed_by_column(write):
    codes = np.random.default_rng(0).integers(0, 256, (2, 2**22 + 1), np.uint8)
    header = b"a \0BCM " + struct.pack("<ffii8H", 0, 65_535, *codes.T.shape, *(0, 64, 192, 255) * 2)
    listing = read_corpus(write("a.ark", header + codes.tobytes()))
    assert abs(listing.reader.read(listing.utterances[0]) - codes.T).max() < 1e-3


def test_a_map_at_an_odd_byte_gets_exact_labels(kmassets, tmp_path, write):
    frames, centroids = FRAMES[:9000], FRAMES[-20:]
    np.save("km.npy", centroids)
    kmassets("label", write("a.ark", ark(b"a", frames)), "--model", "km.npy", "-o", "out")
    distances = [np.square(frames - centroid.astype(np.float64)).sum(1) for centroid in centroids]
    assert np.array_equal(np.loadtxt(tmp_path / "out/train.km"), np.argmin(distances, 0))
