"""Precisions and long recordings, from the command to the labels."""

import subprocess
import sys
import threading
import time
from itertools import count

import numpy as np
import pytest
import soundfile

import kmassets as km
from kmassets.core.corpus import Utterance
from kmassets.frontends import describe, open_front_end
from kmassets.frontends.encoder.products import layers
from kmassets.frontends.encoder.slots import Slots
from tests.frontends.test_encoder import save_model

needs_kernels = pytest.mark.skipif(not layers.nearest_precision("16bit"), reason="torch computes encoders here")


@pytest.fixture
def front_end(tmp_path):
    save_model(tmp_path / "model", "hubert")
    (tmp_path / "audio").mkdir()
    for index in range(4):
        soundfile.write(tmp_path / f"audio/{index}.wav", np.random.default_rng(index).normal(0, 0.1, 32000), 16000)
    return f"hf:{tmp_path / 'model'}:2"


@needs_kernels
def test_a_processor_without_8bit_says_and_records_what_it_used(front_end, kmassets, monkeypatch):
    monkeypatch.setattr(layers, "HAS_VNNI", False)
    options = {"front_end": front_end, "options": {"precision": "8bit"}}
    output = kmassets("features", "audio", "-o", "feat", "--front-end", front_end, "--option", "precision=8bit")
    assert output.count("computes in 16bit") == 1
    monkeypatch.setattr(layers, "HAS_VNNI", True)  # As after a move to another machine.
    features = km.extract("audio", "feat", **options)
    assert features.precisions == {"16bit"}
    asked = km.extract("audio", "asked", front_end=front_end, options={"precision": "16bit"})
    np.testing.assert_array_equal(*(np.concatenate([rows for _, rows in each]) for each in (features, asked)))
    labels = km.label("audio", km.fit(features, k=5), "labels", options={"precision": "float32"})
    assert labels.precisions == {"float32"}


@needs_kernels
def test_only_a_long_run_in_float32_mentions_quicker_precisions_and_only_once(front_end, kmassets, monkeypatch):
    def mentions(folder, *options):
        output = kmassets("features", "audio", "-o", folder, "--front-end", front_end, "--shards", 2, *options)
        return output.count("is quicker with")

    assert mentions("short") == 0
    monkeypatch.setattr("kmassets.execution.executor.LONG_RUN_SECONDS", 3)
    assert mentions("long") == 1
    assert mentions("quick", "--option", "precision=16bit") == 0


@pytest.mark.parametrize("precision", ["float32", "8bit"])
def test_a_long_recording_has_the_same_frames_on_any_threads(front_end, precision, run, tmp_path):
    kind = describe(front_end, {"max_chunk": 4000, "precision": precision, "normalize": True})
    utterance = Utterance("a", str(tmp_path / "audio/0.wav"))
    (one, samples), (many, _) = (run(open_front_end(kind, threads=threads), utterance) for threads in (1, 4))
    assert (len(one), samples) == (99, 32000)
    np.testing.assert_array_equal(one, many)


def test_chunks_fill_the_free_slots_and_no_more():
    meeting, read = threading.Barrier(3, timeout=60), count()
    chunks = (next(read) for _ in range(9))
    results = Slots(3).in_order(lambda chunk: (chunk < 3 and meeting.wait(), chunk)[1], chunks)
    assert next(results) == 0
    assert next(read) == 4  # Three were under way, and one had been read.
    assert list(results) == [1, 2, 3, 5, 6, 7, 8, 9]


def test_slots_come_back_after_an_error_with_nothing_left_running():
    slots, running = Slots(2), set()

    def work(chunk):
        running.add(chunk)
        time.sleep(0.02 * chunk)
        running.remove(chunk)
        return 1 / chunk

    with pytest.raises(ZeroDivisionError):
        list(slots.in_order(work, range(5)))
    assert not running
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(slots.in_order(lambda _: meeting.wait(), range(2))) == [0, 1]


IN_A_DATA_LOADER = """
import sys, numpy as np, torch, kmassets as km
codebook, wave = km.Codebook.load("km.npz", threads=4), np.random.default_rng(0).normal(0, 0.1, 90_000)
expected = codebook.encode(wave, 16000).tolist()
work = lambda _: (codebook.encode(wave, 16000).tolist(), torch.get_num_threads())
torch.multiprocessing.set_start_method("fork")
loader = torch.utils.data.DataLoader([0], None, num_workers=1, collate_fn=work, timeout=120)
assert list(loader) == [(expected, 1)]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
@pytest.mark.usefixtures("kmassets")
def test_a_warm_codebook_works_in_a_forked_data_loader(front_end):
    km.fit("audio", 5, "km.npz", front_end=front_end, options={"max_chunk": 40_000})
    subprocess.run([sys.executable, "-c", IN_A_DATA_LOADER], check=True)
