"""Checks of the files that training reads. They report; what must stop a run is raised by its stage."""

from collections.abc import Iterator

import numpy as np

from kmassets.core.exact import nearest_by_brute_force
from kmassets.formats.labels.km import read_km
from kmassets.stages.job import Job
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.project.label_scan import scan_labels
from kmassets.stages.project.project import Project
from kmassets.stages.project.verdict import Verdict
from kmassets.store.receipt import read_receipt

_SECONDS_OFF = 0.1  # As fairseq allows.
_MOST_DEAD = 0.01
_MOST_IMBALANCE = 3.0
_RELABELLED_FRAMES = 64


def label_lines(project: Project, job: Job) -> Verdict:
    """Each split's .km has one line for each utterance of its manifest."""
    faults, figures = [], {}
    for split in project.nshards:
        scan, frames = scan_labels(project, job, split), project.frames(split, job)
        listed, figures[f"{split}/lines"] = scan["listed"], scan["lines"]
        if listed is None and frames.shards([0])[0].utterances is None:  # Bare shards have only their .len.
            pieces = (piece for shard in frames.shards() for piece in shard.pieces(job, project.out))
            listed = sum(len(piece.frames if piece.lengths is None else piece.lengths) for piece in pieces)
        if listed != scan["lines"]:
            faults.append(f"{split}.km has {scan['lines']:,} lines, and its manifest lists {listed or 0:,}.")
    return Verdict.of(faults, "Every split has a line for each utterance.", figures)


def label_rate(project: Project, job: Job) -> Verdict:
    """At the stated label rate, lines are as long as their audio."""
    faults, figures = [], {}
    for split in project.nshards:
        receipt, timed = read_receipt(project.out / "labels", f"{split}.km"), scan_labels(project, job, split)["timed"]
        rate, seconds = receipt.facts["rate"] if receipt else None, sum(row[2] for row in timed)
        if not isinstance(rate, int | float) or not seconds:
            continue
        measured = sum(row[1] for row in timed) / seconds
        figures[f"{split}/labels_a_second"] = measured
        if off := [name for name, count, length in timed if abs(count / rate - length) > _SECONDS_OFF + 1 / rate]:
            faults.append(
                f"In {split}, {len(off)} of {len(timed)} lines, such as that of {off[0]}, do not last as long as "
                f"their audio at {rate:g} labels a second. They have {measured:.1f} a second."
            )
    passed = "The lines last as long as their audio." if figures else "Not checked: no rate or no audio is known."
    return Verdict.of(faults, passed, figures)


def cluster_balance(project: Project, job: Job) -> Verdict:
    """Nearly every unit labels some frame of the train split, and no few of them take most frames."""
    sizes, k = np.array(scan_labels(project, job, "train")["sizes"], float), _published(project).k
    shares = sizes / max(sizes.sum(), 1)
    dead, imbalance = k - int(np.count_nonzero(sizes)), k * float(shares @ shares)
    faults = [f"{dead:,} of {k:,} units label no frame of train."] if dead > _MOST_DEAD * k else []
    if imbalance > _MOST_IMBALANCE:
        faults.append(f"The imbalance is {imbalance:.1f}: unit {shares.argmax()} has {shares.max():.0%} of train.")
    return Verdict.of(faults, "The units are in use and in balance.", {"dead": dead, "imbalance": imbalance})


def current_codebook(project: Project, job: Job) -> Verdict:
    """Every split's labels come from the codebook in out/models: by their receipts, and by labelling frames again."""
    codebook = _published(project)
    faults = [fault for split in project.nshards for fault in _strangers(project, job, codebook, split)]
    return Verdict.of(faults, f"All labels are those of codebook {codebook.id}.")


def _published(project: Project) -> LabelCodebook:
    return LabelCodebook.load(project.history.published)


def _strangers(project: Project, job: Job, codebook: LabelCodebook, split: str) -> Iterator[str]:
    receipt = read_receipt(project.label_folder(codebook), f"{split}.km")
    if receipt is None or receipt.facts["codebook"] != codebook.id:
        made = f"is from codebook {receipt.facts['codebook']}" if receipt else "has not been made"
        yield f"{split}.km {made}, and the current codebook is {codebook.id}."
        return
    if damage := receipt.damage():
        yield f"{damage} after it was written."
    normaliser, frames = project.label_normaliser(job, codebook, split), project.frames(split, job)
    written = next(read_km(receipt.paths[0]), [()])[0]
    first = frames.surveyed(job, [0])[0]
    for piece in first.select(np.arange(min(first.size, 1))).pieces(job, project.out):
        rows = normaliser(piece, slice(0, min(len(piece.frames), _RELABELLED_FRAMES)))
        if [nearest_by_brute_force(row, codebook.example.centroids) for row in rows] != list(written[: len(rows)]):
            yield f"The first labels of {split}.km are not the nearest centroids of their frames."
