"""Six layers against the deepest alone, and residual steps on more frames than the memory budget. It needs Linux."""

import shutil

import numpy as np

import kmassets
from benchmarks.encoders import BASE
from benchmarks.label import nearest_in_float64
from benchmarks.processes import KMASSETS, seconds_of, usage_of
from benchmarks.report import table, target_row
from benchmarks.scale import write_shards
from benchmarks.workloads import HELD_OUT, recordings

_LAYERS, _STEPS = "2,4,6,8,10,12", 4


def measure(run):
    with run.scratch() as scratch:
        yield _layers(run, scratch)
        yield _residual(run, scratch / "frames")


def _layers(run, folder):
    (folder / "audio").mkdir()
    for path in recordings(run, HELD_OUT)[: 2 if run.small else 60]:
        shutil.copy(path, folder / "audio")
    k, model = 20 if run.small else 1000, folder / "six.npz"
    six = kmassets.fit(folder / "audio", k, model, front_end=f"hf:{BASE}:{_LAYERS}", effort="quick")
    six.streams["L12"].save(folder / "one.npz")

    def label(name, turn):
        output = folder / f"{name}{turn}"
        return seconds_of(KMASSETS, "label", folder / "audio", "--model", folder / f"{name}.npz", "-o", output)

    one, all_six = np.min([[label("one", turn), label("six", turn)] for turn in range(1 if run.small else 2)], axis=0)
    text = (folder / "one0/train.km").read_text()
    assert text == (folder / "six0/train.L12.km").read_text()
    return target_row(
        f"`label`, layers {_LAYERS} of {BASE}, k = {k:,}, {len(text.split()) / six.rate:.0f} s of audio",
        f"{all_six:.1f} s, {all_six / one:.2f}x layer 12 alone ({one:.1f} s)",
        "1.15x",
        all_six <= 1.15 * one,
    )


def _residual(run, folder, count=10):
    size, model, options = write_shards(run, folder, count), folder / "out/km.npz", (folder, "--memory", "1GB")
    fit = usage_of(KMASSETS, "fit", *options, "-k", 500, "--residual", _STEPS, "-o", model)
    label = usage_of(KMASSETS, "label", *options, "--model", model, "-o", folder / "out")
    private, (wrong, checked) = max(fit.private_bytes, label.private_bytes) / 1e9, _wrong_labels(folder, count)
    return target_row(
        f"{_STEPS} residual steps on {size:.1f} GB with `--memory 1GB`, k = 500",
        f"`fit` {fit.seconds:.1f} s, `label` {label.seconds:.1f} s, {private:.2f} GB private, "
        f"{wrong} wrong of {checked:,}",
        "1 GB, none wrong",
        private <= 1 and not wrong,
    )


def _wrong_labels(folder, count):
    """Of some frames from all over each shard."""
    shards = [np.load(folder / f"train_{rank}_{count}.npy", mmap_mode="r") for rank in range(count)]
    chosen = np.linspace(0, len(shards[0]) - 1, 1000, dtype=int)
    rows, wrong = np.concatenate([shard[chosen] for shard in shards]), 0
    for name, stream in kmassets.Codebook.load(folder / "out/km.npz").streams.items():
        written = np.array((folder / f"out/train.{name}.km").read_text().split(), int).reshape(count, -1)
        truth = nearest_in_float64(rows.astype(np.float64), stream.centroids.astype(np.float64))
        wrong, rows = wrong + int((truth != written[:, chosen].ravel()).sum()), rows - stream.centroids[truth]
    return wrong, _STEPS * len(rows)


render = table
