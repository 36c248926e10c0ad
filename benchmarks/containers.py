"""`kmassets label` on the same flac files, loose and in each container. MFCC leaves reading its largest share."""

import filecmp
import os
import shutil
from collections import defaultdict

from benchmarks.packing import CONTAINERS
from benchmarks.processes import KMASSETS, seconds_of, usage_of
from benchmarks.report import outcome, seconds, table
from benchmarks.workloads import TRAIN, recordings

_LOOSE, _TARGET = "Loose files", 1.15
_RUNS_BY_COPIES = {1: 3, 10: 2}


def measure(run):
    files = recordings(run, TRAIN)[: 6 if run.small else None]
    speech = [(file.stem, file.stem.partition("-")[0], file) for file in files]
    with run.scratch() as folder:
        os.environ["KMASSETS_WORK"] = str(folder / "work")
        (loose := folder / _LOOSE / "0").mkdir(parents=True)
        for file in files:
            shutil.copy(file, loose)
        for name, pack in CONTAINERS.items():
            pack(speech, folder / name / "0", len(speech))
        seconds_of(KMASSETS, "fit", loose, "-k", 100, "--effort", "quick", "-o", folder / "km.npz")
        for copies, runs in ({2: 1} if run.small else _RUNS_BY_COPIES).items():
            for name in (_LOOSE, *CONTAINERS):
                for copy in range(1, copies):
                    shutil.copytree(folder / name / "0", folder / name / str(copy))
            yield from _race(folder, copies * len(files), runs)


def _race(folder, utterances, runs):
    """In turns, so that a busy moment costs no container all its runs. Every run makes its indexes anew."""
    usages = defaultdict(list)
    os.sync()
    for _ in range(runs):
        for name in (_LOOSE, *CONTAINERS):
            output = folder / "labels" / name
            for earlier in (output, folder / "work"):
                shutil.rmtree(earlier, ignore_errors=True)
            usages[name].append(usage_of(KMASSETS, "label", folder / name, "--model", folder / "km.npz", "-o", output))
    for name, own in usages.items():
        yield {
            "input": name,
            "utterances": utterances,
            "seconds": min(usage.seconds for usage in own),
            "loose_s": min(usage.seconds for usage in usages[_LOOSE]),
            "private_bytes": max(usage.private_bytes for usage in own),
            "same": filecmp.cmp(*(folder / "labels" / each / "train.km" for each in (name, _LOOSE)), shallow=False),
        }


def render(rows):
    return table(
        [
            {
                "Input": row["input"],
                "Utterances": f"{row['utterances']:,}",
                "Seconds": seconds(row["seconds"]),
                "Private memory": f"{row['private_bytes'] / 1e9:.2f} GB",
                "Labels": "the same" if row["same"] else "**differ**",
                "Of the loose files' time": f"{(ratio := row['seconds'] / row['loose_s']):.2f}x",
                "Target": "" if row["input"] == _LOOSE else outcome(f"at most {_TARGET}x", ratio <= _TARGET),
            }
            for row in rows
        ]
    )
