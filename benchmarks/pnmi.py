"""PNMI of our codebooks beside the fairseq recipe's: ``python -m benchmarks.pnmi DATA``.

DATA holds ``speech`` and ``fairseq/speechlm``.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import kmassets as km

ENCODER = "hf:facebook/wav2vec2-base-960h:6"
COMPARED = ("mfcc", 100, 10), (ENCODER, 100, 5)
"""Front end, k and the number of seeds."""
_MACHINE = {"device": "cpu", "threads": 1, "replace": True}


def write_phones(data, path):
    """SpeechLM's phone ids as a table by name, which serves any part of its utterances."""
    stem = data / "fairseq/speechlm/phone_unit/train_sample100"
    names = [Path(row.split("\t")[0]).stem for row in stem.with_suffix(".tsv").read_text().splitlines()[1:]]
    lines = stem.with_suffix(".phn").read_text().splitlines()
    path.write_text("".join(f"{name}\t{','.join(line.split())}\n" for name, line in zip(names, lines, strict=True)))
    return path


def compare_with_recipe(data, compared=COMPARED):
    """Each engine's PNMI for each seed, fitted and measured on all of ``speech/librispeech_103``."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        phones, audio = write_phones(data, folder / "phones.tsv"), data / "speech/librispeech_103"
        for front_end, k, seeds in compared:
            options = {"normalize": True} if front_end == ENCODER else {}
            features = km.extract(audio, folder / "features", front_end=front_end, options=options, **_MACHINE)
            row = {"front_end": front_end, "k": k}
            for engine in ("native", "sklearn"):
                codebooks = (km.fit(features, k, seed=seed, engine=engine, **_MACHINE) for seed in range(seeds))
                labels = (km.label(features, codebook, folder / "labels", **_MACHINE) for codebook in codebooks)
                row[engine] = [km.evaluate(own, reference=phones, upsample=None).pnmi for own in labels]
            yield row


if __name__ == "__main__":
    print("| Front end | k | Seeds | kmassets | fairseq's recipe |\n|---|---|---|---|---|")
    for found in compare_with_recipe(Path(sys.argv[1])):
        both = found["native"], found["sklearn"]
        cells = [f"{statistics.mean(each):.4f} ± {statistics.stdev(each):.4f}" for each in both]
        print(f"| `{found['front_end']}` | {found['k']} | {len(both[0])} | {' | '.join(cells)} |", flush=True)
