"""From audio to labels with one feature switched on, through Python, the command line and Dagster."""

import json
import logging
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple

import boto3
from moto.server import ThreadedMotoServer

import kmassets
from benchmarks import packing
from benchmarks.processes import KMASSETS, seconds_of
from benchmarks.report import table
from benchmarks.workloads import TRAIN, recordings

_ENCODER = "hf:facebook/wav2vec2-base-960h"
_SIZES, _ENCODER_SIZES = (4, 2510), (4, 60)
_TABLES = {"front_end": "features", "options": "features", "residual": "codebook", "balance": "codebook"}


class Variation(NamedTuple):
    source: str = "flac"
    fit: dict = {}  # noqa: RUF012
    label: dict = {}  # noqa: RUF012
    sizes: tuple = _SIZES


VARIATIONS = {
    "None: MFCC of flac files": Variation(),
    "m4a files": Variation("m4a"),
    "A tar": Variation("tar"),
    "Parquet": Variation("parquet"),
    "A tar on S3": Variation("s3"),
    "The `espnet` front end": Variation(fit={"front_end": "espnet"}),
    "Four residual steps": Variation(fit={"residual": 4}),
    "Two inputs, balanced": Variation(fit={"balance": 0.5}),
    "2,000 subwords": Variation(label={"subwords": 2000}),
    "Five more label forms": Variation(label={"forms": ["jsonl", "parquet", "asr2", "slamkit", "fastabx"]}),
    "Audio written for fairseq": Variation("tar", label={"write_audio": True}),
    "Layers 3 and 6 of wav2vec 2.0 in `8bit`": Variation(
        fit={"front_end": f"{_ENCODER}:3,6", "options": {"precision": "8bit"}}, sizes=_ENCODER_SIZES
    ),
}


def measure(run):
    files = recordings(run, TRAIN)[: 6 if run.small else None]
    with run.scratch() as folder, _s3() as client:
        os.environ["KMASSETS_WORK"] = str(folder / "work")
        sources = _Sources(folder / "sources", files, client)
        for name, variation in VARIATIONS.items():
            tiny, large = variation.sizes
            for count, is_timed in (tiny, False), (tiny, True), (6 if run.small else large, True):
                inputs = [sources.get(variation.source, count)]
                if "balance" in variation.fit:
                    inputs.append(sources.get("tar", max(1, count // 10)))
                seconds = {}
                for way, job in _WAYS.items() if is_timed else [("Python", _python)]:
                    for earlier in ("work", "out"):
                        shutil.rmtree(folder / earlier, ignore_errors=True)
                    (folder / "out").mkdir()
                    seconds[way] = job(inputs, variation, folder / "out")
                if is_timed:
                    yield {"feature": name, "utterances": count, "seconds": seconds}


class _Sources:
    """The same speech in each form and size, made when it is first needed."""

    def __init__(self, folder, files, client):
        self._folder, self._files, self._client = folder, files, client

    def get(self, form, count):
        place = self._folder / f"{form}-{count}"
        if not place.exists():
            place.mkdir(parents=True)
            files = (self._files[number % len(self._files)] for number in range(count))
            getattr(self, f"_{form}")([(f"{n:05}", str(n // 10), file) for n, file in enumerate(files)], place)
        return f"s3://speech/{place.name}" if form == "s3" else str(place)

    def _flac(self, speech, place):
        for key, _, file in speech:
            shutil.copyfile(file, place / (key + file.suffix))

    def _m4a(self, speech, place):
        for _, _, file in speech:
            if not (coded := self._folder / f"{file.stem}.m4a").exists():
                subprocess.run(["ffmpeg", "-v", "error", "-i", file, "-aac_coder", "fast", coded], check=True)
        self._flac([(key, speaker, self._folder / f"{file.stem}.m4a") for key, speaker, file in speech], place)

    def _tar(self, speech, place):
        packing.webdataset(speech, place, 500)

    def _parquet(self, speech, place):
        packing.parquet(speech, place, 500)

    def _s3(self, speech, place):
        self._tar(speech, place)
        for tar in place.iterdir():
            self._client.put_object(Bucket="speech", Key=f"{place.name}/{tar.name}", Body=tar.read_bytes())


@contextmanager
def _s3():
    """A server on loopback, which shares the cores with the work."""
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    client = boto3.client("s3")
    client.create_bucket(Bucket="speech")
    try:
        yield client
    finally:
        server.stop()


def _python(inputs, variation, out):
    start = time.perf_counter()
    codebook = kmassets.fit(inputs, 100, out / "km.npz", **variation.fit)
    kmassets.label(inputs[0], codebook, out / "labels", options=variation.fit.get("options"), **variation.label)
    return time.perf_counter() - start


def _flags(keywords):
    for key, value in keywords.items():
        if key == "options":
            yield from (f"--option={name}={own}" for name, own in value.items())
        elif key == "forms":
            yield from (f"--form={form}" for form in value)
        else:
            yield f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")


def _commands(inputs, variation, out):
    flags = _flags({"options": variation.fit.get("options", {}), **variation.label})
    fit = seconds_of(KMASSETS, "fit", *inputs, "-k", 100, "-o", out / "km.npz", *_flags(variation.fit))
    return fit + seconds_of(KMASSETS, "label", inputs[0], "--model", out / "km.npz", "-o", out / "labels", *flags)


def _project(inputs, variation, out):
    seconds_of(KMASSETS, "init", inputs[0], "--dir", out)
    splits = dict(zip(("train", "other"), inputs, strict=False))
    lines = [f"splits.{split} = {json.dumps(path)}" for split, path in splits.items()]
    lines += ["features.shards = 4", f"codebook.splits = {json.dumps(list(splits))}"]
    for key, value in (variation.fit | variation.label).items():
        entries = {f"{key}.{name}": own for name, own in value.items()} if key == "options" else {key: value}
        lines += [f"{_TABLES.get(key, 'labels')}.{name} = {json.dumps(own)}" for name, own in entries.items()]
    (out / "kmassets.toml").write_text("\n".join(lines), "utf-8")
    return seconds_of(KMASSETS, "run", out)


_WAYS = {"Python": _python, "Commands": _commands, "Dagster": _project}


def render(rows):
    def cells(own):
        times = {way: " / ".join(f"{row['seconds'][way]:.1f}" for row in own) for way in _WAYS}
        return {"Utterances": " / ".join(f"{row['utterances']:,}" for row in own), **times}

    features = dict.fromkeys(row["feature"] for row in rows)
    return table([{"Feature": name, **cells([row for row in rows if row["feature"] == name])} for name in features])
