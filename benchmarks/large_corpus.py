"""A project of a million utterances in a thousand ranks, beside one of ten such ranks. It needs 20 GB of disk."""

import sys

from benchmarks.processes import KMASSETS, usage_of
from benchmarks.report import table, target_row
from benchmarks.toy_project import write_tones

RANKS, FEW_RANKS, UTTERANCES_A_RANK, UTTERANCES_A_SPEAKER, SECONDS = 1000, 10, 1000, 250, 1
_SETTINGS = """\
[splits]
train = "audio"
[features]
front_end = "mfcc"
shards = {ranks}
[codebook]
k = 100
margin = 0.05
"""
_RUN = "import sys, kmassets; kmassets.Project(sys.argv[1]).run()"


def add_speakers(folder, prefix, ranks):
    """Each file is a hard link to one of a thousand recordings, so that the audio takes no space."""
    write_tones(folder / "recordings", [prefix], range(UTTERANCES_A_RANK), seconds=SECONDS)
    recordings = sorted((folder / "recordings" / prefix).iterdir())
    for number in range(ranks * UTTERANCES_A_RANK):
        speaker = folder / "audio" / f"{prefix}{number // UTTERANCES_A_SPEAKER:05}"
        if not number % UTTERANCES_A_SPEAKER:
            speaker.mkdir(parents=True)
        (speaker / f"{speaker.name}-{number:07}.wav").hardlink_to(recordings[number % len(recordings)])


def build(folder, ranks):
    add_speakers(folder, "a", ranks)
    (folder / "kmassets.toml").write_text(_SETTINGS.format(ranks=ranks), encoding="utf-8")
    return folder


def _one_rank(folder):
    """The least of three ranks' features and labels, made again in a finished project."""
    usages = []
    for rank in (1, 2, 3):
        for path in folder.glob(f"out/*/train_{rank}_*"):
            path.unlink()
        usages.append(usage_of(KMASSETS, "run", folder, "--rank", rank))
    return min(usages)


def measure(run):
    """Each figure is a whole process, start-up included."""
    ranks = 2 * FEW_RANKS if run.small else RANKS
    with run.scratch() as scratch:
        small, large = build(scratch / "small", FEW_RANKS), build(scratch / "large", ranks)
        usage_of(KMASSETS, "run", small)  # Compiles the kernels.
        (small / "out").rename(small / "warm-up")
        few, whole = usage_of(KMASSETS, "run", small), usage_of(KMASSETS, "run", large)
        each = (whole.private_bytes - few.private_bytes) / ((ranks - FEW_RANKS) * UTTERANCES_A_RANK)
        measured = (
            f"{_shown(whole)}: {each:.0f} bytes an utterance more than ten ranks' {few.private_bytes / 1e9:.2f} GB"
        )
        yield target_row("`kmassets run` from nothing", measured, "300 bytes", each <= 300)
        yield target_row("`kmassets run`, nothing changed", _shown(usage_of(KMASSETS, "run", large)), "", met=True)
        alone, among = _one_rank(small), _one_rank(large)
        ratio = max(among.seconds / alone.seconds, among.private_bytes / alone.private_bytes)
        measured = f"{_shown(among)}; among ten ranks, {_shown(alone)}"
        yield target_row("One rank's features and labels", measured, "2x", ratio <= 2)
        for prefix, name, command in (
            ("b", "`kmassets run`", (KMASSETS, "run")),
            ("c", "`Project.run()`", (sys.executable, "-c", _RUN)),
        ):
            add_speakers(large, prefix, max(1, ranks // 100))
            grown = usage_of(*command, large)
            measured = f"{_shown(grown)}: {grown.seconds / whole.seconds:.1%} of the run from nothing"
            yield target_row(
                f"{name}, 1% more audio in new folders", measured, "5%", grown.seconds <= whole.seconds / 20
            )


def _shown(usage):
    return f"{usage.seconds:.{int(usage.seconds < 100)}f} s, {usage.private_bytes / 1e9:.2f} GB"


render = table
