import os
import subprocess
import sys

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus


def opened(folder):
    listing = read_corpus(folder)
    return listing.reader, listing.utterances[0]


@settings(max_examples=80)
@given(
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    columns=st.tuples(st.integers(0, 4), st.integers(1, 3)),
    frames=st.tuples(st.integers(0, 9), st.integers(1, 3)),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_view_is_read_as_torch_loads_it(tmp_path, dtype, columns, frames, flags):
    transposed, zipped, parameter = flags
    whole = torch.randn(2, 9, 9, generator=torch.Generator().manual_seed(0)).to(dtype)
    view = (whole.mT if transposed else whole)[1:, columns[0] :: columns[1], frames[0] :: frames[1]]
    path = tmp_path / "声.wav.soft.pt"
    torch.save(torch.nn.Parameter(view) if parameter else view, path, _use_new_zipfile_serialization=zipped)
    expected = torch.load(path, weights_only=True).detach().double().numpy()[0].T
    reader, utterance = opened(tmp_path)
    assert reader.shape(utterance) == expected.shape
    np.testing.assert_array_equal(reader.read(utterance), expected)


def test_a_file_that_is_replaced_after_it_was_measured(tmp_path):
    path = tmp_path / "a.wav.soft.pt"
    torch.save(torch.zeros(1, 2, 3), path)
    reader, utterance = opened(tmp_path)
    assert reader.shape(utterance) == (3, 2)
    torch.save(torch.ones(1, 3, 2), path)
    os.utime(path, (0, 0))
    np.testing.assert_array_equal(reader.read(utterance), np.ones((2, 3)))


@settings(max_examples=300)
@given(zipped=st.booleans(), place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_cut_or_altered_file_gives_frames_or_our_error(tmp_path, zipped, place, byte):
    path = tmp_path / "a.wav.soft.pt"
    torch.save(torch.ones(1, 4, 5), path, _use_new_zipfile_serialization=zipped)
    content = path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] if byte is None else content[:at] + bytes([byte]) + content[at + 1 :])
    reader, utterance = opened(tmp_path)
    try:
        frames = reader.read(utterance)
    except InputError as error:
        assert error.place == str(path)  # noqa: PT017
    else:
        assert byte is not None
        assert frames.size <= 20


def test_torch_is_not_imported(tmp_path):
    torch.save(torch.ones(1, 4, 5), tmp_path / "a.wav.soft.pt")
    script = """
import sys, pathlib
from kmassets.formats.inputs import read_corpus
listing = read_corpus(pathlib.Path())
assert listing.reader.read(listing.utterances[0]).sum() == 20 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
