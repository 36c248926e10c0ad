"""PNMI of our codebooks beside the fairseq recipe's: ``python -m benchmarks.pnmi DATA``.

DATA holds ``speech`` and ``fairseq/speechlm``.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from kmassets.backends.compute import Compute
from kmassets.core.kmeans.plan import FitSettings
from kmassets.frontends import describe
from kmassets.stages.evaluate import evaluate
from kmassets.stages.features import stored_split
from kmassets.stages.fit.overall import fit_codebook
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.label.shards import label_ranks
from kmassets.stages.normalise import Normaliser
from kmassets.stages.splits import Source, open_split

ENCODER = "hf:facebook/wav2vec2-base-960h:6"
COMPARED = ("mfcc", 100, 10), (ENCODER, 100, 5)
"""Front end, k and the number of seeds."""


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
            split, row = stored_split(audio, folder / "features", job), {"front_end": front_end, "k": k}
            for engine in ("native", "sklearn"):
                requests = [FitRequest(FitSettings(k, seed=seed), engine) for seed in range(seeds)]
                row[engine] = [_pnmi(split, request, phones, folder, job) for request in requests]
            yield row


def _pnmi(split, request, phones, folder, job):
    codebook = LabelCodebook.load(fit_codebook(split, request, folder / "codebook.npz", job).paths[0])
    (rank,) = label_ranks(split, codebook, Normaliser(), folder / "labels", job, replace=True)
    return evaluate(rank.paths[0], reference=phones, upsample=None).figures["pnmi"]


if __name__ == "__main__":
    print("| Front end | k | Seeds | kmassets | fairseq's recipe |\n|---|---|---|---|---|")
    for found in compare_with_recipe(Path(sys.argv[1])):
        both = found["native"], found["sklearn"]
        cells = [f"{statistics.mean(each):.4f} ± {statistics.stdev(each):.4f}" for each in both]
        print(f"| `{found['front_end']}` | {found['k']} | {len(both[0])} | {' | '.join(cells)} |", flush=True)
