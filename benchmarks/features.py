"""The section that reports the races of ``front_ends``."""

from benchmarks import front_ends
from benchmarks.report import seconds, table, verdict
from benchmarks.workloads import HELD_OUT, recordings


def measure(run):
    paths = recordings(run, HELD_OUT)
    kaldi, encoder = (paths[:3], paths[1:2]) if run.small else (paths, paths[::10])
    for race, files, target in (front_ends.race_kaldi, kaldi, 3), (front_ends.race_encoder, encoder, 2):
        for row in race(files, run.threads):
            yield {**row, "files": len(files), "target": target}


def render(rows):
    return table([_cells(row) for row in rows])


def _cells(row):
    ratio = row["peer_s"] / row["ours_s"]
    return {
        "Work": row["work"],
        "Utterances": row["files"],
        "Peer": row["peer"],
        "Its seconds": seconds(row["peer_s"]),
        "Ours": seconds(row["ours_s"]),
        "Ratio": f"{ratio:.2f}x",
        "Target": verdict(ratio, row["target"]),
    }
