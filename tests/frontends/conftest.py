import numpy as np
import pytest
import soundfile

from kmassets.core.corpus import Utterance


@pytest.fixture(scope="session")
def run():
    """All the frames of an utterance, and the sample count that the front end returns."""

    def run(front_end, utterance):
        blocks, stream = [np.empty((0, front_end.dim), np.float32)], front_end.extract(utterance)
        try:
            while True:
                blocks.append(next(stream))
        except StopIteration as end:
            return np.concatenate(blocks), end.value

    return run


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """Save samples in a new file, as float wav unless told otherwise."""

    def record(samples, rate=16000, name="a.wav", subtype="FLOAT", **arguments):
        path = tmp_path_factory.mktemp("audio") / name
        soundfile.write(path, samples, rate, subtype, **arguments)
        return Utterance("a", str(path))

    return record


@pytest.fixture(scope="session")
def noise():
    """One second at 16 kHz, swelling so that no two frames are alike."""
    return (np.random.default_rng(0).normal(0.01, 0.1, 16000) * np.linspace(0.1, 1, 16000)).astype(np.float32)
