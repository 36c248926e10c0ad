"""A cut or altered file gives a result or our own error."""

import contextlib
import gzip
import io
import json
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Stacks
from kmassets.core.errors import InputError
from kmassets.formats.inputs import read_corpus


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


NPY = saved(lambda file: np.save(file, np.ones((3, 2), np.float32)))
ARK = b"a \0BFM " + struct.pack("<BiBi4f", 4, 2, 4, 2, 1, 2, 3, 4)
SOURCE = {"type": "file", "channels": [0, 1], "source": "a.wav"}
RECORDING = {"id": "r", "sources": [SOURCE], "sampling_rate": 8000, "num_samples": 9, "transforms": []}
CUT = {"id": "c", "start": 1, "duration": 2, "channel": 1, "supervisions": [{"speaker": "s"}], "recording": RECORDING}
RECORDS = [
    {"key": "a", "source": "a.wav"},
    {"key": "a", "wav": "a.wav", "start": 1, "end": 2.5},
    {"audio_filepath": "s/a.wav", "offset": 1, "duration": 2.5, "speaker": 3},
    RECORDING,
    {**CUT, "type": "MonoCut"},
]
JSONL = "\n".join(map(json.dumps, RECORDS)).encode()
KALDI = {"wav.scp": b"r s/a.wav\nq b.wav,1,2\n", "segments": b"a r 0 1.5 0\nb r 1 -1\n", "utt2spk": b"a s\nb t\n"}
FEATS = {"feats.scp": b"a a.ark:2\nb a.ark:2[0:1,1:1]\n", "a.ark": ARK, "frame_shift": b"0.01\n"}
SHARD = {"train_0_1.npy": NPY, "train_0_1.len": b"1\n2\n"}

# What is given as the input, the file that is damaged, and all the files.
CASES = [
    *((".", name, files) for files in (KALDI, FEATS, SHARD) for name in files),
    (".", "a.npy", {"a.npy": NPY}),
    ("all.list", "all.list", {"all.list": b"a.jsonl\n", "a.jsonl": JSONL}),
    *(
        (name, name, {name: content})
        for name, content in {
            "a.tsv": b"../audio\ns/a.wav\t100\nb.zip:1:2\t3\n",
            "paths.txt": b"s/a.wav\n../b.wav\n",
            "other.scp": KALDI["wav.scp"],
            "a.jsonl": JSONL,
            "a.jsonl.gz": gzip.compress(JSONL, mtime=0),
            "a.json": json.dumps(RECORDS).encode(),
            "text.ark": b"a [\n 1 2\n 3 4 ]\nb [ 1 2 ]\n",
            "cm.ark": b"a \0BCM " + struct.pack("<ffii4H2B", 0, 1, 2, 1, 1, 2, 3, 4, 5, 6) + ARK,
            "cm2.ark": b"a \0BCM2 " + struct.pack("<ffii2H", 0, 1, 2, 1, 1, 2) + b"v \0BFV \4\1\0\0\0abcd",
            "a.fvecs": struct.pack("<i2f", 2, 1, 2) * 3,
            "a.fbin": struct.pack("<2i2f", 1, 2, 1, 2),
            "a.wav.soft.pt": saved(lambda file: torch.save(torch.ones(1, 2, 3), file)),
        }.items()
    ),
]
PIECES = [b"", b"\0", b"\xff\xff\xff\x7f", b"9" * 30, b"-", b"/..", b"/" + b"x" * 300, b"\xc2\xb2", b"\x1c"]
EDITS = st.tuples(
    st.integers(0, 2000),
    st.sampled_from([0, 1, 4, 10**6]),
    st.binary(max_size=4) | st.text(' \t\n[]{}:,."\\|', max_size=2).map(str.encode) | st.sampled_from(PIECES),
)


def read_everything(source):
    corpus = read_corpus(source)
    if isinstance(corpus, Stacks):
        stack = corpus.open(0)
        assert stack.frames.copy().ndim == 2
        assert stack.lengths is None or stack.lengths.sum() == len(stack.frames)
        return
    assert len({u.id for u in corpus.utterances}) == len(corpus.utterances)
    for utterance in corpus.utterances if corpus.reader else ():
        assert corpus.reader.read(utterance).shape == corpus.reader.shape(utterance)


@pytest.mark.parametrize(("source", "damaged", "files"), CASES, ids=[case[1] for case in CASES])
@settings(max_examples=60)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_altered_bytes(tmp_path, source, damaged, files, edits):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    read_everything(tmp_path / source)
    content = files[damaged]
    for position, removed, inserted in edits:
        at = position % (len(content) + 1)
        content = content[:at] + inserted + content[at + removed :]
    (tmp_path / damaged).write_bytes(content)
    with contextlib.suppress(InputError):
        read_everything(tmp_path / source)


def with_one_value_replaced(value, replacement):
    yield replacement
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: new} for new in with_one_value_replaced(item, replacement))
    elif isinstance(value, list) and value:
        yield from ([new, *value[1:]] for new in with_one_value_replaced(value[0], replacement))


@pytest.mark.parametrize(
    "replacement",
    [None, True, -1, 0, 1.5, 10**400, float("nan"), float("inf"), "", "\ud800", [], [[]], {}],
    ids=range(13),
)
def test_any_json_field_may_hold_anything(write, replacement):
    for record in RECORDS:
        for altered in with_one_value_replaced(record, replacement):
            with contextlib.suppress(InputError):
                read_everything(write("a.jsonl", json.dumps(altered)))
