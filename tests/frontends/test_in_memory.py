import gc
import io
import sys

import numpy as np
import pytest
import soundfile

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends.audio import open_audio, probe


def samples_of(utterance):
    probe(utterance)
    with open_audio(utterance) as audio:
        return np.concatenate([block for block, _ in audio.blocks(16000, "mean")])


@pytest.mark.parametrize("start", [0.0, 0.25])
@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_bytes_decode_like_their_file_and_are_let_go(tmp_path, kind, start):
    buffer = io.BytesIO()
    soundfile.write(buffer, np.random.default_rng(0).uniform(-0.5, 0.5, 16000), 16000, format=kind)
    content, path = bytes(buffer.getbuffer()), tmp_path / f"a.{kind}"
    path.write_bytes(content)
    references = sys.getrefcount(content)
    found = samples_of(Utterance("a", "the audio", start=start, content=content))
    np.testing.assert_array_equal(found, samples_of(Utterance("a", str(path), start=start)))
    gc.collect()
    assert sys.getrefcount(content) == references


@pytest.mark.parametrize("content", [b"", b"no audio at all"])
def test_bad_bytes_are_named(content):
    with pytest.raises(InputError, match="the audio"):
        probe(Utterance("a", "the audio", content=content))
