"""Every step through the command line, Dagster and Python, on a tiny corpus, the usual one and ten times that."""

import gc
import shutil
import timeit
from collections import defaultdict

import dagster as dg

import kmassets
from benchmarks.processes import KMASSETS, seconds_of
from benchmarks.report import table
from benchmarks.workloads import TRAIN, recordings

_UTTERANCES_A_SPEAKER = 10
_COMMANDS = {
    "features": "features {}/audio --shards 4 -o {}/features",
    "statistics": "cmvn {}/features -o {}/cmvn",
    "statistics from audio": "cmvn {}/audio -o {}/cmvn-audio",
    "fit": "fit {}/features -k 100 -o {}/km.bin",
    "fit from audio": "fit {}/audio -k 100 -o {}/audio.bin",
    "fit speakers": "fit {}/features --per-speaker -k 50 -o {}/speakers.pt",
    "label": "label {}/features --model {}/km.bin -o {}/labels",
    "label from audio": "label {}/audio --model {}/km.bin -o {}/labels-audio",
    "label by speaker": "label {}/features --model {}/speakers.pt -o {}/labels-speakers",
    "evaluate": "evaluate {}/labels/train.km --reference {}/labels-speakers/train.km",
    "sweep": "sweep {}/features -k 50,100,200 -o {}/sweep",
    "report": "report {}/labels/train.km --model {}/km.bin -o {}/report.html",
    "convert": "convert {}/km.bin {}/km.npz",
    "whole project": "run {}",
    "unchanged project": "run {}",
}
_STEPS = {
    "feature_shards": "features",
    "cmvn_stats": "statistics",
    "global_codebook": "fit",
    "speaker_codebooks": "fit speakers",
    "labels": "label",
    "merged_labels": "label",
    "speaker_labels": "label by speaker",
    "report": "report",
}


def measure(run):
    paths = recordings(run, TRAIN)[: 8 if run.small else None]
    for size, files in ("warm-up", paths[:4]), ("tiny", paths[:4]), ("usual", paths), ("ten times", paths * 10):
        with run.scratch() as folder:
            for number, file in enumerate(files):
                speaker = folder / "audio" / str(number // _UTTERANCES_A_SPEAKER)
                speaker.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, speaker / f"{number}.flac")
            times = {"Command": _commands(folder), "Dagster step": _steps(folder), "Python": _python(folder)}
        if size != "warm-up":
            yield {"size": size, "utterances": len(files), "seconds": times}


def _commands(folder):
    seconds_of(KMASSETS, "init", folder / "audio", "--dir", folder, "--shards", 4, "--speaker-k", 50)
    return {
        feature: seconds_of(KMASSETS, *(word.format(folder) for word in command.split()))
        for feature, command in _COMMANDS.items()
    }


def _steps(folder):
    """As the project's own history records them."""
    times = defaultdict(float)
    with dg.DagsterInstance.from_config(str(folder / ".dagster")) as instance:
        (only,) = instance.get_runs()
        for step in instance.get_run_step_stats(only.run_id):
            times[_STEPS.get(step.step_key, "listing and checks")] += step.end_time - step.start_time
    return times


def _python(folder):
    """Each call once, in a process that has already loaded its kernels."""
    audio, features, out = folder / "audio", folder / "features", folder / "python"
    model, speakers, labels = folder / "km.bin", folder / "speakers.pt", out / "labels"
    calls = {
        "features": lambda: kmassets.extract(audio, out / "features", shards=4),
        "statistics": lambda: kmassets.cmvn(features, out / "cmvn"),
        "statistics from audio": lambda: kmassets.cmvn(audio, out / "cmvn-audio"),
        "fit": lambda: kmassets.fit(features, 100, out / "km.bin"),
        "fit from audio": lambda: kmassets.fit(audio, 100, out / "audio.bin"),
        "fit speakers": lambda: kmassets.fit(features, 50, out / "speakers.pt", per_speaker=True),
        "label": lambda: kmassets.label(features, model, labels),
        "label from audio": lambda: kmassets.label(audio, model, out / "labels-audio"),
        "label by speaker": lambda: kmassets.label(features, speakers, out / "labels-speakers"),
        "evaluate": lambda: kmassets.evaluate(labels / "train.km", reference=out / "labels-speakers/train.km"),
        "convert": lambda: kmassets.Codebook.load(model).save(out / "km.npz"),
        "`Codebook.encode`": lambda: kmassets.Codebook.load(model).encode(sorted(audio.rglob("*.flac"))),
        "whole project": lambda: kmassets.Project(folder).run(),
        "unchanged project": lambda: kmassets.Project(folder).run(),
    }
    shutil.rmtree(folder / "out")
    return {feature: timeit.timeit(call, setup=gc.enable, number=1) for feature, call in calls.items()}


def render(rows):
    def cell(interface, feature):
        return " / ".join(f"{own[feature]:.2f}" for row in rows if feature in (own := row["seconds"][interface]))

    features = dict.fromkeys(feature for times in rows[0]["seconds"].values() for feature in times)
    cells = [{"Feature": name, **{way: cell(way, name) for way in rows[0]["seconds"]}} for name in features]
    sizes = " / ".join(f"{row['utterances']:,}" for row in rows)
    return f"{table(cells)}\n\nSeconds for {sizes} utterances of 12 s, with MFCC, k = 100, and 50 for each speaker."
