"""Work is filed under what was read, and whatever befalls an input or a receipt, the next run mends it."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

import kmassets as km
from benchmarks.toy_project import run_stages, write_tones
from kmassets.core.errors import InputError
from kmassets.corpus.shards import audio
from kmassets.corpus.shards.audio import _extract
from kmassets.frontends import audio as decoding
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.carry_over import CarryOver
from kmassets.store import stamps
from tests.corpora import (
    read_lines,
    utterances,
    visible_files,
    write_audio,
    write_per_file,
    write_shards,
    write_voices,
)
from tests.project.site import Site
from tests.project.walk import killed_at

COMMANDS = {
    "features": lambda out, **more: km.extract("c", out, **more),
    "labels": lambda out, **more: km.label("c", "km.npz", out, **more),
    "statistics": lambda out, **more: km.cmvn("c", out, **more),
    "codebook": lambda out, **more: km.fit("c", 3, f"{out}/km.npz", **more),
    "speakers": lambda out, **more: km.fit("c", 3, f"{out}/km.npz", per_speaker=True, **more),
}
each_command = pytest.mark.parametrize("make", COMMANDS.values(), ids=COMMANDS)


@pytest.fixture
def voices(kmassets):
    kmassets("fit", write_voices("c"), "-k", 4, "-o", "km.npz")


def assert_as_from_scratch(make, **more):
    shutil.rmtree("anew", ignore_errors=True)
    make("out", **more)
    make("anew", **more)
    assert visible_files("out") == visible_files("anew")


@each_command
@pytest.mark.parametrize("when", ["before it is read", "after it was read", "and put back"])
@pytest.mark.usefixtures("voices")
def test_a_file_replaced_during_a_run(monkeypatch, make, when):
    path = Path("c/bo/1.wav")
    original = path.read_bytes()

    def extract(front_end, utterance, scratch):
        if utterance.id == "bo/1" and when != "after it was read":
            write_audio(path, seed=77)
        frames = _extract(front_end, utterance, scratch)
        if utterance.id == "bo/1" and when != "before it is read":
            path.write_bytes(original) if when == "and put back" else write_audio(path, seed=77)
        return frames

    with monkeypatch.context() as patch:
        patch.setattr(audio, "_extract", extract)
        make("out")
    assert_as_from_scratch(make)


@pytest.mark.parametrize("kind", ["audio", "a file for each utterance", "shards"])
def test_a_file_that_differs_only_while_a_project_reads_it_in_place(tmp_path, kind):
    def project(folder):
        if kind == "audio":
            return Site(folder, 2, features={"store": False}, speakers={"k": 3})
        if kind == "shards":
            write_shards(folder / "train", utterances())
            return Site(folder, 0, splits={"train": "train"})
        write_per_file(folder / "train", {"a": utterances(4), "b": utterances(4, seed=1)})
        return Site(folder, 0, splits={"train": "train"}, speakers={"k": 3})

    site, anew = project(tmp_path / "p"), project(tmp_path / "anew").run()
    path = min(path for path in (site.folder / "train").rglob("*") if path.suffix in {".wav", ".npy"})
    original, run = path.read_bytes(), Run(km.Project(site.folder))
    with run.project.executor() as executor:
        run.make([graph.CORPUS, graph.FEATURES], executor)
        with path.open("r+b") as file:
            file.seek(128)
            file.write(bytes(64))
        run.make(graph.before_labels(run.project), executor)
    path.write_bytes(original)
    site.run()
    assert visible_files(site.out / "cmvn") == visible_files(anew.out / "cmvn")
    speakers = [visible_files(each.out / "models").get("speaker_codebooks.npz") for each in (site, anew)]
    assert speakers[0] == speakers[1]


@each_command
@pytest.mark.usefixtures("voices")
def test_two_clips_of_one_size_and_time_are_exchanged(make):
    one, other = Path("c/ann/1.wav"), Path("c/bo/1.wav")
    for path in (one, other):
        os.utime(path, ns=(10**18, 10**18))
    assert one.stat().st_size == other.stat().st_size
    make("out")
    aside = one.rename("aside")
    other.rename(one)
    aside.rename(other)
    assert_as_from_scratch(make)


def test_a_corpus_that_only_moved_is_not_hashed(kmassets, monkeypatch):
    kmassets("features", write_voices("c"), "-o", "f")
    hashed, real = [], stamps.hash_file
    monkeypatch.setattr(stamps, "hash_file", lambda path, *more: (hashed.append(path), real(path, *more))[1])
    kmassets("features", Path("c").rename("d"), "-o", "f")
    assert hashed == []


@each_command
@pytest.mark.usefixtures("voices")
def test_a_file_that_was_unreadable_once_is_tried_again(monkeypatch, make):
    def failing(real):
        def call(utterance, *more):
            if utterance.id == "bo/1":
                raise InputError(utterance.path, os.strerror(errno.EIO), "Check the disk")
            return real(utterance, *more)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "probe", failing(decoding.probe))
        make("out", skip_bad=True)
    without = visible_files("out")
    assert_as_from_scratch(make, skip_bad=True)
    assert visible_files("out") != without


@pytest.mark.usefixtures("kmassets")
def test_a_skipped_file_is_named_where_it_now_lies(decoded):
    write_voices("c").joinpath("bo/1.wav").write_text("not audio")
    km.extract("c", "f", skip_bad=True)
    decoded.clear()
    (problem,) = km.extract(Path("c").rename("d"), "f", skip_bad=True).skipped
    assert (Path(problem.place), decoded) == (Path("d/bo/1.wav").absolute(), [])


@pytest.mark.parametrize("make", [COMMANDS["features"], COMMANDS["labels"]], ids=["features", "labels"])
@pytest.mark.usefixtures("voices")
def test_an_earlier_shard_that_vanishes_drops_no_utterance(monkeypatch, make):
    make("out", shards=2)
    real = CarryOver.find

    def find(carry_over, keys):
        found = real(carry_over, keys)
        for path in filter(Path.exists, (Path(path) for own in found if own for path in own.paths)):
            path.unlink()
        return found

    with monkeypatch.context() as patch:
        patch.setattr(CarryOver, "find", find)
        assert len(make("out", shards=3)) == 9
    assert_as_from_scratch(make, shards=3)


@pytest.mark.parametrize("make", [COMMANDS["features"], COMMANDS["labels"]], ids=["features", "labels"])
@pytest.mark.usefixtures("voices")
def test_a_kill_at_any_moment_costs_only_the_new_audio(decoded, make):
    make("before", shards=2)
    write_audio("c/ann/00.wav", seed=99)
    make("anew", shards=2)
    for moment in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("before", "out")
        decoded.clear()
        with killed_at(moment):
            make("out", shards=2)
            break
        shutil.copytree("out", "copy", copy_function=shutil.copy)  # As a backup would, it loses the files' times.
        make("copy", shards=2)
        assert (visible_files("copy"), set(decoded)) == (visible_files("anew"), {"ann/00"}), moment
        shutil.rmtree("copy")
    assert moment > 20


@pytest.mark.parametrize("content", ["", "{"])
@pytest.mark.parametrize("name", ["labels/.kmassets/train.km.json", "features/.kmassets/train.tsv.json"])
def test_a_lost_receipt_drops_no_manifest(tmp_path, name, content):
    site = Site(tmp_path / "p", 2).run()
    (site.out / name).write_text(content)
    site.run()
    write_tones(site.folder / "train", "a", [7])
    run_stages(site.folder)
    for label_set in site.out.glob("label_sets/[!.]*"):
        assert len((label_set / "train.tsv").read_text().splitlines()) == len(read_lines(label_set / "train.km")) + 1
    assert len(site.listed("train")) == len(site.listed("train", "features")) == 7


@pytest.mark.usefixtures("kmassets")
@pytest.mark.parametrize("year", [1960, 2400])
def test_a_file_of_any_date(year):
    write_tones(Path("c"), "a", range(70), seconds=0.1)
    os.utime("c/a/a-000.wav", ((year - 1970) * 365 * 86400,) * 2)
    assert len(km.extract("c", "f")) == 70
    assert km.extract("c", "f").redone is None


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 100)], ids=["deleted", "cut"])
@pytest.mark.usefixtures("kmassets")
def test_a_lost_table_is_made_again(harm):
    write_tones(Path("c"), "a", range(70), seconds=0.1)
    km.extract("c", "anew")
    for number in range(2):
        km.extract("c", out := f"out{number}")
        harm(max(Path(out).glob(".kmassets/tables/*"), key=lambda path: path.stat().st_size * (-1) ** number))
        assert [name for name, _ in km.extract("c", out)] == [f"a/a-{each:03}" for each in range(70)]
        assert visible_files(out) == visible_files("anew")
