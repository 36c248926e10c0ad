"""Frames of real speech, made once and cached as fairseq shards."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import soundfile
import soxr

from benchmarks.sections import CACHE
from kmassets import KMeans
from kmassets.backends.cpu.backend import CpuBackend
from kmassets.core.corpus import Utterance
from kmassets.core.rows import Batch, Rows
from kmassets.frontends import describe, open_front_end

TRAIN, HELD_OUT = "librispeech_train_clean_100", "librispeech_test_other"
VOICE_ROWS = 156_062
"""The voice workload is these first rows of wide: the speech at its own speed."""
_SPEEDS = 1.0, 0.9, 1.1
_SMALL_ROWS = 6000


def recordings(run, folder):
    paths = sorted((run.speech / folder).rglob("*.flac"))
    if not paths:
        raise SystemExit(f"{run.speech / folder} holds no flac files. Point --speech at the folder above it.")
    return paths


def shard(run, name):
    """The ``.npy`` of narrow, fbank or wide, or of one of them with ``_held_out``. Its ``.len`` lies beside it."""
    path = CACHE / f"{name}_0_1.npy"
    if not path.with_suffix(".len").exists():
        print(f"Making {path}", flush=True)
        kind = name.removesuffix("_held_out")
        extract = _encoder() if kind == "wide" else _front_end({"narrow": "mfcc", "fbank": "wenet"}[kind])
        folder, speeds = (TRAIN, _SPEEDS) if kind == name else (HELD_OUT, _SPEEDS[:1])
        readings = [(file, speed) for speed in speeds for file in recordings(run, folder)]
        with ThreadPoolExecutor(run.threads) as pool:
            parts = list(pool.map(lambda reading: extract(_waveform(*reading)), readings))
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, np.concatenate(parts))
        path.with_suffix(".len").write_text("".join(f"{len(part)}\n" for part in parts))
    return path


@cache
def frames(run, name):
    """A shard's rows in memory, so that no contestant waits for the disk."""
    return np.array(np.load(shard(run, name), mmap_mode="r")[: _SMALL_ROWS if run.small else None])


def utterances(run, name):
    """The same rows, cut where each utterance ends."""
    rows, ends = frames(run, name), np.loadtxt(shard(run, name).with_suffix(".len"), int).cumsum()
    return np.split(rows, ends[ends < len(rows)])


def clusters(run, k):
    """``k``, or as many as a small run's rows can fill."""
    return min(k, 300) if run.small else k


def byte_vectors(run, name):
    """The first two runs of 128 columns of wide or of its held-out rows, on a scale of bytes, as SIFT vectors are."""
    rows, spread = frames(run, name), frames(run, "wide")[:, :256].std()
    return np.clip(np.rint(128 + 32 * np.concatenate([rows[:, :128], rows[:, 128:256]]) / spread), 0, 255).astype(
        np.uint8
    )


def fitted(effort, rows, k):
    """Our centroids."""
    return KMeans(k, effort=effort, random_state=0, compute_labels=False).fit(rows).cluster_centers_


def inertia(run, rows, centroids):
    """Mean float64 squared distance of all rows to their exactly nearest centroids."""
    tally = CpuBackend(run.threads).load(Rows([rows])).tally(centroids, Batch(len(rows), len(rows)), exact=True)
    return float(tally.errors.sum() / len(rows))


def _waveform(path, speed):
    waveform, rate = soundfile.read(path, dtype="float32")
    return waveform if speed == 1 else soxr.resample(waveform, rate * speed, rate)


def _front_end(name):
    front_end = open_front_end(describe(name, {"dither": 0}))
    return lambda waveform: np.concatenate(list(front_end.transform([(waveform, True)], "utterance")))


def _encoder():
    front_end = open_front_end(describe("hf:facebook/wav2vec2-base-960h:6", {"normalize": True}))

    def extract(waveform):
        with tempfile.TemporaryDirectory() as folder:
            soundfile.write(path := f"{folder}/speech.wav", waveform, 16000, "FLOAT")
            return np.concatenate(list(front_end.extract(Utterance(path, path))))

    return extract
