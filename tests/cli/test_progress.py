"""What a run tells of its progress."""

from contextlib import contextmanager

import numpy as np
import pytest

import kmassets as km
from kmassets.execution.progress import Reporter
from tests.corpora import write_audio


class Listening(Reporter):
    def __init__(self):
        super().__init__()
        self.amounts = []

    @contextmanager
    def progress(self, _work, _total, unit):
        yield self.amounts.append if unit == "frames" else lambda _amount: None


@pytest.mark.parametrize("step", ["extract", "label", "cmvn"])
def test_one_long_recording_is_reported_in_parts(step, tmp_path):
    write_audio(tmp_path / "audio/long.wav", seconds=200)
    np.save(tmp_path / "km.npy", np.eye(2, 39, dtype=np.float32))
    model, heard = [tmp_path / "km.npy"] * (step == "label"), Listening()
    getattr(km, step)(tmp_path / "audio", *model, tmp_path / "out", front_end="mfcc", reporter=heard)
    assert sum(heard.amounts) == 1 + (200 * 16000 - 400) // 160
    assert max(heard.amounts) < 0.6 * sum(heard.amounts)
