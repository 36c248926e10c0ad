"""Times every reader and writer on a large input, against a floor of merely reading or writing the same bytes.

Files are read from the page cache and written to it. It needs 3 GB, and each input is removed once it has been timed.
"""

import gzip
import io
import json
import os
import shutil
import struct
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.report import seconds, table
from kmassets.backends.compute import Compute
from kmassets.core.codebook import Codebook
from kmassets.core.corpus import Utterance
from kmassets.core.moments import Moments
from kmassets.formats import retrieval
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.formats.inputs import read_corpus
from kmassets.formats.inputs.fairseq_manifest import manifest_line
from kmassets.formats.inputs.fairseq_shards import ShardWriter
from kmassets.formats.labels import LABEL_FORMS
from kmassets.formats.labels.km import KmWriter, read_km
from kmassets.formats.statistics import STATISTICS_FORMATS, read_statistics
from kmassets.frontends.audio import open_audio

_CHUNK = 2**22
_RECORDING = {"id": "u@", "sources": [{"type": "file", "channels": [0], "source": "/a/s#/u@.flac"}]} | {
    "sampling_rate": 16000,
    "num_samples": 51200,
    "duration": 3.2,
}
_CUT = {"id": "u@", "start": 0.0, "duration": 3.2, "channel": 0, "supervisions": [{"speaker": "s#"}]}
# Each list's files, the first of which is the input, by their lines: @ is the line's number and # its speaker's.
_LISTS = {
    "fairseq manifest": {"train.tsv": "/a/s#/u@.flac\t51200"},
    "Kaldi data folder": {"wav.scp": "r@ /a/s#/u@.flac", "segments": "u@ r@ 0.5 3.2", "utt2spk": "u@ s#"},
    "FunASR list": {"train.jsonl": json.dumps({"key": "u@", "source": "/a/s#/u@.flac", "target": "some words"})},
    "WeNet list": {"data.list": json.dumps({"key": "u@", "wav": "/a/s#/u@.flac", "txt": "some words"})},
    "NeMo manifest": {"train.json": json.dumps({"audio_filepath": "/a/s#/u@.flac", "duration": 3.2, "text": "words"})},
    "lhotse recordings": {"recordings.jsonl": json.dumps(_RECORDING)},
    "lhotse cuts, gzip": {"cuts.jsonl.gz": json.dumps(_CUT | {"recording": _RECORDING, "type": "MonoCut"})},
}


class _Bench:
    """Collects rows. Each piece of work is done once, in a folder that ``clear`` empties."""

    def __init__(self, folder, scale):
        self.folder, self.scale, self.rows = folder, scale, []
        self.random = np.random.default_rng(0)

    def count(self, full):
        return max(1, round(full * self.scale))

    def frames(self, rows, columns):
        return self.random.standard_normal((rows, columns), np.float32)

    def clear(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def reading(self, work, size, read, paths=None):
        paths = paths or self._files()
        self._add(f"read {work}", size, self._seconds(read), self._seconds(partial(_read_bytes, paths)))

    def writing(self, work, size, write, paths):
        taken, floor = self._seconds(write), self.folder / "floor"
        total = sum(path.stat().st_size for path in paths)
        self._add(f"write {work}", size, taken, self._seconds(partial(_write_bytes, floor, total)))
        floor.unlink()

    def _files(self):
        return [f"{folder}/{name}" for folder, _, names in os.walk(self.folder) for name in names]

    def _seconds(self, work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def _add(self, work, size, taken, floor):
        self.rows.append({"work": work, "size": size, "seconds": taken, "floor_s": floor})


def _read_bytes(paths):
    buffer = bytearray(_CHUNK)
    for path in paths:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while file.readinto(buffer):
                pass


def _write_bytes(path, total):
    chunk = memoryview(bytes(min(_CHUNK, total)))
    with path.open("wb") as file:
        file.writelines(chunk[: total - start] for start in range(0, total, _CHUNK))


def _read_matrices(source):
    """As a stage does: list, check every shape, then read."""
    listing = read_corpus(source)
    for utterance in listing.utterances:
        listing.reader.shape(utterance)
    for utterance in listing.utterances:
        np.ascontiguousarray(listing.reader.read(utterance))


def _read_audio(source):
    for utterance in read_corpus(source).utterances:
        with open_audio(utterance) as audio:
            list(audio.blocks(16000, "mean"))


def _read_stack(source):
    frames = read_corpus(source).open(0).frames
    for start in range(0, len(frames), 2**12):
        frames[start : start + 2**12].copy()


def _lists(bench):
    count = bench.count(10**6)
    for work, files in _LISTS.items():
        bench.clear()
        for name, line in files.items():
            speakers = (line.replace("#", str(speaker)).split("@") for speaker in range(-(-count // 1000)))
            lines = (
                str(n).join(parts)
                for s, parts in enumerate(speakers)
                for n in range(1000 * s, min(count, 1000 * s + 1000))
            )
            content = "\n".join(lines).encode()
            (bench.folder / name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
        bench.reading(work, f"{count:,} lines", partial(read_corpus, bench.folder / next(iter(files))))


def _archives(bench):
    frames = bench.frames(1000, 80)
    ranges = np.tile(np.array([0, 20000, 40000, 65535], "<u2"), 80).tobytes()
    text = "\n".join(" ".join(f"{value:.6g}" for value in row) for row in frames.tolist())
    forms = {
        "ark": (2e9, b"\0BFM " + struct.pack("<BiBi", 4, 1000, 4, 80) + frames.tobytes()),
        "compressed ark": (
            2e9,
            b"\0BCM " + struct.pack("<ffii", -4, 8, 1000, 80) + ranges + bench.random.bytes(80_000),
        ),
        "text ark": (2e8, f" [\n{text} ]\n".encode()),
    }
    for work, (total, matrix) in forms.items():
        bench.clear()
        count, ark, scp = bench.count(total / len(matrix)), bench.folder / "feats.ark", bench.folder / "feats.scp"
        with ark.open("wb") as file:
            file.writelines(part for number in range(count) for part in (b"u%07d " % number, matrix))
        size = f"{ark.stat().st_size / 1e6:,.0f} MB"
        bench.reading(work, size, partial(_read_matrices, ark))
        if work == "ark":
            scp.write_text("".join(f"u{n:07} {ark}:{9 + n * (9 + len(matrix))}\n" for n in range(count)), "utf-8")
            bench.reading("ark by its scp", size, partial(_read_matrices, scp))


def _small_files(bench):
    import soundfile
    import torch

    frames, count = bench.frames(20, 256), bench.count(50_000)
    kinds = {
        ".wav.soft.pt": (lambda file: torch.save(torch.from_numpy(frames).T[None], file), _read_matrices),
        ".npy": (lambda file: np.save(file, frames), _read_matrices),
        ".wav": (lambda file: soundfile.write(file, frames.ravel() / 8, 16000, format="WAV"), _read_audio),
    }
    for suffix, (save, read) in kinds.items():
        bench.clear()
        save(content := io.BytesIO())
        for number in range(count):
            if number % 500 == 0:
                (speaker := bench.folder / f"s{number}").mkdir()
            (speaker / f"{number}{suffix}").write_bytes(content.getbuffer())
        bench.reading(f"{suffix} files", f"{count:,} files", partial(read, bench.folder))


def _stacks(bench):
    frames, count = bench.frames(1000, 128), bench.count(2000)
    size, width = f"{1000 * count:,} rows of 128", np.full((1000, 1), 128, "<i4")
    forms = {
        ".fvecs": (b"", np.hstack([width, frames.view("<i4")])),
        ".bvecs": (b"", np.hstack([width.view("u1"), (frames > 0).astype("u1")])),
        ".fbin": (struct.pack("<II", 1000 * count, 128), frames),
    }
    for suffix, (header, block) in forms.items():
        bench.clear()
        with (path := bench.folder / f"base{suffix}").open("wb") as file:
            file.writelines([header, *[block.data] * count])
        bench.reading(suffix, size, partial(_read_stack, path))
    bench.clear()
    paths = bench.folder / "train_0_1.npy", bench.folder / "train_0_1.len"

    def write():
        with ShardWriter(*paths, 128) as writer:
            for _ in range(count):
                writer.append(frames)
                writer.end_utterance()

    bench.writing("fairseq shard", size, write, paths)
    bench.reading("fairseq shard", size, partial(_read_stack, bench.folder))


def _labels(bench):
    bench.clear()
    blocks = bench.count(1000)
    labels, ends = np.repeat(bench.random.integers(500, size=25_000, dtype=np.int32), 2), np.arange(1, 1001) * 50
    size, km, tsv = f"{1000 * blocks:,} lines of 50", bench.folder / "train.km", bench.folder / "train.tsv"
    utterances = [Utterance(f"u{number}", f"/a/u{number}.flac") for number in range(1000 * blocks)]

    def write(blocks):
        with km.open("wb") as file:
            writer = KmWriter(file)
            for _ in range(blocks):
                writer.write(labels, ends)

    def write_manifest(root):
        tsv.write_bytes("".join(manifest_line(root, utterance.path, 51200) for utterance in utterances).encode())

    write(1)  # These load the compiled code.
    for form in LABEL_FORMS.values():
        form.write(km, utterances[:1000], [bench.folder / str(n) for n in range(len(form.templates))])
    bench.writing(".km", size, partial(write, blocks), [km])
    bench.reading(".km", size, lambda: sum(1 for _ in read_km(km)), [km])
    bench.writing("fairseq manifest", f"{len(utterances):,} lines", partial(write_manifest, Path("/a")), [tsv])
    for form in LABEL_FORMS.values():
        paths = [bench.folder / str(number) for number in range(len(form.templates))]
        bench.writing(f"{form.name} labels", size, partial(form.write, km, utterances, paths), paths)


def _load_codebook(path):
    codebook = read_codebook(path)
    return codebook if isinstance(codebook, Codebook) else dict(codebook)


def _models(bench):
    k, count = bench.count(10_000), bench.count(2000)
    model, moments = Codebook(bench.frames(k, 768)), Moments(1e6, np.linspace(1, 9, 560), np.linspace(2, 5, 560))
    models = {f"s{number}": Codebook(bench.frames(100, 256)) for number in range(count)}
    alone = ("npz", "npy", "joblib", "faiss")
    cases = [
        *((CODEBOOK_FORMATS[name], "codebook", f"{k:,} x 768", model) for name in alone),
        *(
            (CODEBOOK_FORMATS[name], "codebook", f"{count:,} speakers of 100 x 256", models)
            for name in ("npz", "so-vits-svc")
        ),
        *((form, "statistics", "560 columns", moments) for form in STATISTICS_FORMATS.values()),
        (STATISTICS_FORMATS["kaldi"], "statistics", f"{count:,} speakers", dict.fromkeys(models, moments)),
    ]
    for form, family, size, content in cases:
        bench.clear()
        work, path = f"{form.name} {family}", bench.folder / "file"
        bench.writing(work, size, partial(form.write, path, content), [path])
        bench.reading(work, size, partial(_load_codebook if family == "codebook" else read_statistics, path))


def _indexes(bench):
    """The lists' centroids are given, so this times assigning the rows and writing them, and no fit."""
    bench.clear()
    count, path = bench.count(retrieval.MAX_INDEX_ROWS), bench.folder / "index"
    rows, size = bench.frames(count, 256), f"{count:,} rows of 256, assigned"
    with Compute.choose(device="cpu").backend() as backend:
        ways = {"fit": lambda rows, k: rows[:k], "assign": lambda rows, centroids: backend.labeller(centroids)(rows)}
        retrieval.write_rvc_index(path, rows[:1000], **ways)
        bench.writing("RVC index", size, partial(retrieval.write_rvc_index, path, rows, **ways), [path])
        bench.writing(
            "so-vits-svc index", size, partial(retrieval.write_so_vits_index, path, [(0, rows)], **ways), [path]
        )


def time_formats(folder, scale):
    """Rows of ``work``, ``size``, ``seconds`` and ``floor_s``. ``scale`` multiplies the size of every input."""
    bench = _Bench(folder / "inputs", scale)
    try:
        for section in (_lists, _archives, _small_files, _stacks, _labels, _models, _indexes):
            section(bench)
    finally:
        shutil.rmtree(bench.folder, ignore_errors=True)
    return bench.rows


def measure(run):
    with run.scratch() as folder:
        return time_formats(folder, 0.002 if run.small else 1)


def render(rows):
    return table(
        [
            {
                "Work": row["work"],
                "Size": row["size"],
                "Seconds": seconds(row["seconds"]),
                "The bytes alone": seconds(row["floor_s"]),
            }
            for row in rows
        ]
    )
