"""From audio to an encoder's units, beside other runtimes, with the share of labels that each keeps."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import soundfile
import torch
from threadpoolctl import threadpool_limits

import kmassets
from benchmarks import encoder_peers as peers
from benchmarks.processes import KMASSETS, usage_of
from benchmarks.report import outcome, seconds, table, verdict
from benchmarks.sections import CACHE
from benchmarks.timing import best_of
from benchmarks.workloads import HELD_OUT, TRAIN, frames, recordings
from kmassets.core.corpus import Utterance
from kmassets.frontends import describe, open_front_end

BASE, OTHER, LAYER, K = "facebook/wav2vec2-base-960h", "facebook/w2v-bert-2.0", 6, 500
OPTIONS = {BASE: {"normalize": True}, OTHER: {}}
TARGETS = {"float32": (None, 1), "16bit": (0.998, 1.7), "8bit": (0.98, 1.5)}
"""The share of labels that each precision must keep, and its lead over the fastest peer that keeps as many."""
_FLOAT32_ERROR = 1e-4


def measure(run):
    paths = recordings(run, HELD_OUT)
    for name in BASE, OTHER:
        yield from _race(run, name, paths[1:3] if run.small else paths[::4])
    with run.scratch() as folder:
        yield from _commands(run, folder)


def ours(run, name, precision):
    kind = describe(f"hf:{name}:{LAYER}", OPTIONS[name] | {"precision": precision})
    front_end = open_front_end(kind, threads=run.threads)
    return lambda path: np.concatenate(list(front_end.extract(Utterance(str(path), str(path)))))


def _codebook(run, name):
    """Fitted to other speakers than those of the race."""
    path = CACHE / f"{name.partition('/')[2]}{'-small' * run.small}.bin"
    if not path.exists():
        if name == BASE:
            rows = frames(run, "wide")
        else:
            with ThreadPoolExecutor(run.threads) as pool:
                files = recordings(run, TRAIN)[:: 80 if run.small else 2]
                rows = np.concatenate(list(pool.map(ours(run, name, "16bit"), files)))
        codebook = kmassets.fit(rows, k=K, seed=0)
        codebook.with_front_end(f"hf:{name}:{LAYER}", OPTIONS[name], trust=True).save(path)
    return kmassets.Codebook.load(path, threads=1)


def _contestants(run, name, example, folder):
    """Each is made when its turn comes. The first gives the reference."""
    model = peers.Truncated(name, LAYER)
    yield "transformers", "float32", peers.in_transformers(model)
    yield "transformers", "bfloat16", peers.in_transformers(model, torch.bfloat16)
    file = peers.exported(model, example, folder)
    yield "ONNX Runtime", "float32", peers.in_onnx_runtime(model, file)
    yield "ONNX Runtime", "dynamic int8", peers.in_onnx_runtime(model, file, int8=True)
    yield "OpenVINO", "float32", peers.in_openvino(model, file, run.threads, "f32")
    yield "OpenVINO", "bfloat16", peers.in_openvino(model, file, run.threads, "bf16")
    for precision in TARGETS:
        yield "kmassets", precision, ours(run, name, precision)


def _race(run, name, paths):
    """Files to labels, an utterance a thread."""
    codebook, reference, heard = _codebook(run, name), None, _seconds_in(paths)
    torch.set_num_threads(1)

    def units(encode, path):
        rows = encode(path)
        return rows, codebook.label(rows)

    with run.scratch() as folder, ThreadPoolExecutor(run.threads) as pool, threadpool_limits(1, "blas"):
        for runtime, precision, encode in _contestants(run, name, paths[0], folder):
            encode(paths[0])  # OpenVINO hangs if two threads make its first call.
            work = partial(lambda encode: list(pool.map(partial(units, encode), paths)), encode)
            first, _ = best_of(work, run._replace(small=True))  # Some runtimes compile for each length.
            taken, results = best_of(work, run)
            rows, labels = map(np.concatenate, zip(*results, strict=True))
            reference = reference or (rows, labels)
            yield {
                "model": name,
                "runtime": runtime,
                "precision": precision,
                "heard_s": heard,
                "speed": heard / min(first, taken),
                "same": float(np.mean(labels == reference[1])),
                "error": float(np.abs(rows - reference[0]).max() / np.abs(reference[0]).max()),
            }
    torch.set_num_threads(run.threads)


def _commands(run, folder):
    """Whole processes, from a folder of flac files to a file of labels; and the same speech as one recording."""
    audio, codebook = run.speech / HELD_OUT, _codebook(run, BASE).path
    if run.small:
        (audio := folder / "few").mkdir()
        (audio / "one.flac").write_bytes(recordings(run, HELD_OUT)[1].read_bytes())
    paths = sorted(audio.rglob("*.flac"))
    heard, theirs = _seconds_in(paths), folder / "theirs.km"

    def label(source, precision):
        out, options = folder / f"{source.stem}-{precision}", ("--option", f"precision={precision}", "--device", "cpu")
        return usage_of(KMASSETS, "label", source, "--model", codebook, *options, "-o", out), out

    def row(work, heard, usage, same=None):
        busy = usage.cpu_seconds / usage.seconds / run.threads
        return {"work": work, "heard_s": heard, "seconds": usage.seconds, "busy": busy, "same": same}

    usage = usage_of(sys.executable, "-m", peers.__name__, BASE, LAYER, audio, codebook, theirs)
    yield row("A loop in transformers and scikit-learn", heard, usage, 1)
    for precision in TARGETS:
        usage, out = label(audio, precision)
        found, expected = (np.array(path.read_text().split()) for path in (min(out.glob("*.km")), theirs))
        yield row(f"`kmassets label`, {precision}", heard, usage, float(np.mean(found == expected)))
    speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths])
    heard = 20 if run.small else 3600
    soundfile.write(folder / "long.flac", np.resize(speech, heard * 16000), 16000)
    yield row("`kmassets label`, 8bit, one recording", heard, label(folder / "long.flac", "8bit")[0])


def _seconds_in(paths):
    return sum(soundfile.info(path).duration for path in paths)


def render(rows):
    parts = []
    for name in BASE, OTHER:
        own = [row for row in rows if row.get("model") == name]
        parts += [f"Layer {LAYER} of `{name}`, on {own[0]['heard_s']:.0f} s of speech:"]
        parts += [table([_race_cells(row, own) for row in own])]
    commands = [row for row in rows if "work" in row]
    parts += [f"Whole commands with `{BASE}`, start-up included:"]
    return "\n\n".join([*parts, table([_command_cells(row, commands[0]) for row in commands])])


def _race_cells(row, rows):
    cells = {
        "Runtime": f"{row['runtime']}, {row['precision']}",
        "Times real time": f"{row['speed']:.1f}",
        "Against transformers": f"{row['speed'] / rows[0]['speed']:.2f}x",
        "Same labels": f"{row['same']:.2%}",
        "Target for labels": "",
        "Lead at equal labels": "",
        "Its target": "",
    }
    if row["runtime"] != "kmassets":
        return cells
    share, lead = TARGETS[row["precision"]]
    others = [other for other in rows if other["runtime"] != "kmassets"]
    if share is None:
        rivals = [other for other in others if other["precision"] == "float32"]
        kept = outcome(f"frames within {_FLOAT32_ERROR:.0e} ({row['error']:.0e})", row["error"] <= _FLOAT32_ERROR)
    else:
        rivals, kept = (
            [other for other in others if other["same"] >= share],
            outcome(f"{share:.1%}", row["same"] >= share),
        )
    best = max(rivals, key=lambda other: other["speed"])
    ratio = row["speed"] / best["speed"]
    return cells | {
        "Runtime": f"**{cells['Runtime']}**",
        "Target for labels": kept,
        "Lead at equal labels": f"{ratio:.2f}x {best['runtime']}, {best['precision']}",
        "Its target": verdict(ratio, lead),
    }


def _command_cells(row, script):
    speed = row["heard_s"] / row["seconds"]
    return {
        "Work": row["work"],
        "Minutes of speech": f"{row['heard_s'] / 60:.0f}",
        "Seconds": seconds(row["seconds"]),
        "Times real time": f"{speed:.1f}",
        "Against the loop": f"{speed * script['seconds'] / script['heard_s']:.2f}x",
        "Same labels": "" if row["same"] is None else f"{row['same']:.2%}",
        "Cores busy": f"{row['busy']:.0%}",
    }
