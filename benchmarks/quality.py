"""PNMI of our codebooks beside the fairseq recipe's, and what evaluating and sweeping cost.

``python -m benchmarks.quality DATA`` prints the comparison. DATA holds ``speech`` and ``fairseq/speechlm``.
"""

import statistics
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.timing import best_of
from kmassets.backends.compute import Compute
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.rows import Rows
from kmassets.formats.labels.km import KmWriter
from kmassets.frontends import describe
from kmassets.stages.evaluate import evaluate
from kmassets.stages.features import extract_features, stored_split
from kmassets.stages.fit.overall import fit_codebook
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.label.shards import label_ranks
from kmassets.stages.normalise import Normaliser
from kmassets.stages.splits import Source, open_split
from kmassets.stages.sweep.results import write_results
from kmassets.stages.sweep.run import Grid, sweep

ENCODER = "hf:facebook/wav2vec2-base-960h:6"
COMPARED = ("mfcc", 100, 10), (ENCODER, 100, 5)
"""Front end, k and the number of seeds."""
SWEPT = 100, 200, 500, 1000, 2000


def write_phones(data, path):
    """SpeechLM's phone ids as a table by name, which serves any part of its utterances."""
    stem = data / "fairseq/speechlm/phone_unit/train_sample100"
    names = [Path(row.split("\t")[0]).stem for row in stem.with_suffix(".tsv").read_text().splitlines()[1:]]
    lines = stem.with_suffix(".phn").read_text().splitlines()
    path.write_text("".join(f"{name}\t{','.join(line.split())}\n" for name, line in zip(names, lines, strict=True)))
    return path


def compare_with_recipe(data, compared=COMPARED):
    """Each engine's PNMI for each seed, fitted and measured on all of ``speech/librispeech_103``."""
    with tempfile.TemporaryDirectory() as name, Job(Compute.choose(device="cpu", threads=1)) as job:
        folder = Path(name)
        phones = write_phones(data, folder / "phones.tsv")
        for front_end, k, seeds in compared:
            audio = open_split(Source(data / "speech/librispeech_103", front_end=describe(front_end)))
            extract_features(audio, folder / "features", job)
            split, row = stored_split(audio, folder / "features", job), {"front_end": front_end, "k": k}
            for engine in ("native", "sklearn"):
                requests = [FitRequest(FitSettings(k, seed=seed), engine) for seed in range(seeds)]
                row[engine] = [_pnmi(split, request, phones, folder, job) for request in requests]
            yield row


def _pnmi(split, request, phones, folder, job):
    codebook = LabelCodebook.load(fit_codebook(split, request, folder / "codebook.npz", job).paths[0])
    (rank,) = label_ranks(split, codebook, Normaliser(), folder / "labels", job, replace=True)
    return evaluate(rank.paths[0], reference=phones, upsample=None).figures["pnmi"]


def time_evaluation(run):
    """100 million labels of 500 units, alone and against 40 phones. ``peak_bytes`` is all that Python allocates."""
    count = 10**6 if run.small else 10**8
    with tempfile.TemporaryDirectory() as name:
        labels, phones = (_random_labels(Path(name) / f"{k}.km", count, k) for k in (500, 40))
        for how, reference in (("alone", None), ("against a reference", phones)):
            work = partial(evaluate, labels, reference=reference)
            tracemalloc.start()  # This call also warms up the timed ones.
            work()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            work_name = f"Evaluate {count:,} labels {how}"
            yield {"work": work_name, "seconds": best_of(work, run)[0], "target": 10.0, "peak_bytes": peak}


def _random_labels(path, count, k):
    rng = np.random.default_rng(k)
    with path.open("wb") as file:
        writer = KmWriter(file)
        for _ in range(count // 10**6):
            writer.write(rng.integers(k, size=10**6, dtype=np.int32), np.arange(500, 10**6 + 1, 500))
    return path


def time_sweep(run):
    """From the shard's file to five codebooks and their page, against five bare fits of the same rows in memory."""
    for name in ("narrow", "wide"):
        rows, ks = workloads.frames(run, name), sorted({workloads.clusters(run, k) for k in SWEPT})
        with tempfile.TemporaryDirectory() as folder, Job(Compute.choose(device="cpu", threads=run.threads)) as job:
            source = Source(workloads.shard(run, name), name)
            if run.small:
                np.save(Path(folder) / "rows.npy", rows)
                source = Source(Path(folder) / "rows.npy")
            _fits(rows[:2000], [10], job)
            _sweep(source, [10], folder, job)
            fits, _ = best_of(partial(_fits, rows, ks, job), run)
            swept, _ = best_of(partial(_sweep, source, ks, folder, job), run)
        yield {"work": f"Sweep {name}, k = {ks}", "seconds": swept, "target": 1.5 * fits, "fits_seconds": fits}


def _fits(rows, ks, job):
    for k in ks:
        fit_centroids(job.backend, lambda sample: Rows([rows], sample), rows.shape, FitSettings(k))


def _sweep(source, ks, folder, job):
    write_results(sweep(open_split(source), Grid(ks), Path(tempfile.mkdtemp(dir=folder)), job), job)


if __name__ == "__main__":
    print("| Front end | k | Seeds | kmassets | fairseq's recipe |\n|---|---|---|---|---|")
    for found in compare_with_recipe(Path(sys.argv[1])):
        both = found["native"], found["sklearn"]
        cells = [f"{statistics.mean(each):.4f} ± {statistics.stdev(each):.4f}" for each in both]
        print(f"| `{found['front_end']}` | {found['k']} | {len(both[0])} | {' | '.join(cells)} |", flush=True)
