"""Several layers and residual steps, against plain fits and float64 brute force."""

import json
import pickle
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.formats.labels.km import separate_streams
from kmassets.frontends.encoder.front_end import EncoderFrontEnd
from kmassets.project.comparison import compare
from kmassets.project.run import Run
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.fit.fitter import Fitter
from tests import reference
from tests.frontends.test_encoder import save_model
from tests.project.site import Site

FRAMES = np.random.default_rng(0).normal(3, 2, (1500, 6)).astype(np.float32)
QUICK = {"effort": "quick", "threads": 1}


def lines(path):
    return [[int(word) for word in line.split()] for line in Path(path).read_text().splitlines()]


def residual_labels(frames, tables):
    """With what is left at the end."""
    columns = []
    for centroids in tables:
        columns.append(reference.nearest(frames, centroids))
        frames = frames - centroids[columns[-1]]
    return np.stack(columns, axis=1), frames


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    save_model(folder / "model", "hubert")
    write_tones(folder / "audio", "ab", range(3))
    return folder


@pytest.fixture(scope="module")
def layered(world):
    return km.fit(world / "audio", [7, 5], world / "km.npz", front_end=f"hf:{world}/model:3, 1", residual=2, **QUICK)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_each_step_is_the_plain_fit_of_what_was_left(dtype):
    frames = np.abs(FRAMES * 8).astype(dtype)
    codebook, left = km.fit(frames, [9, 4, 6], residual=3, **QUICK), frames
    assert list(codebook.streams) == ["r0", "r1", "r2"]
    for k, stream in zip([9, 4, 6], codebook.streams.values(), strict=True):
        np.testing.assert_array_equal(stream.centroids, km.fit(left, k, **QUICK).centroids)
        left = residual_labels(left, [stream.centroids])[1]
    units = pickle.loads(pickle.dumps(codebook)).label(frames)
    np.testing.assert_array_equal(units, residual_labels(frames, codebook.tables.values())[0])
    np.testing.assert_allclose(codebook.decode(units), frames - left, atol=1e-4)


def test_decode_undoes_normalisation_and_refuses_other_units():
    codebook = km.fit(FRAMES * 100, 40, residual=4, apply="global", **QUICK)
    assert np.square(codebook.decode(codebook.label(FRAMES * 100)) / 100 - FRAMES).mean() < 0.02 * FRAMES.var()
    assert codebook.decode(codebook.label(FRAMES[:0])).shape == (0, 6)
    np.testing.assert_array_equal(km.Codebook(FRAMES).decode([4, 2]), FRAMES[[4, 2]])
    for units, cause in ([[0, 0, -1, 0]], "r2 has no unit -1"), ([1, 2], "in 4 columns"), ([[0.5] * 4], "whole"):
        with pytest.raises(km.KmassetsError, match=cause):
            codebook.decode(units)


@pytest.mark.parametrize("apply", ["none", "global", "speaker"])
@pytest.mark.usefixtures("kmassets")
def test_layers_come_from_one_pass_and_equal_each_alone(world, monkeypatch, apply):
    audio, passes, extract = world / "audio", [], EncoderFrontEnd.extract_layers
    monkeypatch.setattr(EncoderFrontEnd, "extract_layers", lambda *given: passes.append(1) or extract(*given))
    codebook = km.fit(audio, [7, 5], front_end=f"hf:{world}/model:3,1", apply=apply, **QUICK)
    labels = km.label(audio, codebook, "all", threads=1)
    assert len(passes) == 6 * (2 + (apply == "speaker"))
    for layer, k in (3, 7), (1, 5):
        alone = km.fit(audio, k, front_end=f"hf:{world}/model:{layer}", apply=apply, **QUICK)
        assert (alone.id, alone.kind) == (codebook.streams[f"L{layer}"].id, codebook.streams[f"L{layer}"].kind)
        assert lines(labels.files[f"L{layer}"]) == lines(km.label(audio, alone, f"L{layer}", threads=1).path)
        assert len(Path(f"all/dict.L{layer}.km.txt").read_text().splitlines()) == k


def test_ranks_python_and_stored_features_agree(kmassets, world, layered):
    command = "label", world / "audio", "--model", world / "km.npz", "--shards", 2, "-o", "out"
    kmassets(*command, "--rank", 1)
    assert not list(Path("out").glob("*.km"))
    assert "streams L3, L3r1, L1, L1r1" in kmassets(*command, "--form", "units")
    assert "Wrote" not in kmassets(*command)
    files = sorted((world / "audio").rglob("*.*"))
    units = km.Codebook.load(world / "km.npz").encode(files)
    for column, stream in enumerate(layered.streams):
        assert lines(f"out/train.{stream}.km") == [own[:, column].tolist() for own in units]
    assert layered.encode(np.zeros(10, np.float32), 16000).shape == (0, 4)
    km.extract(world / "audio", "feat", front_end=layered.front_end)
    stored = km.label("feat", layered, "stored")
    assert [own.tolist() for _, own in stored] == [own.tolist() for own in units]
    tables = [layered.tables["L1"], layered.tables["L1r1"]]
    expected, left = residual_labels(np.hsplit(np.load("feat/train_0_1.npy"), 2)[1], tables)
    np.testing.assert_array_equal(np.concatenate(units)[:, 2:], expected)
    figures = km.evaluate(stored.files["L1r1"], features="feat", model=layered).figures
    assert (figures["k"], figures["speakers"], figures["rate"]) == (5, 2, 50)
    assert figures["inertia"] == pytest.approx(np.square(left).sum(axis=1).mean(), rel=1e-5)
    kmassets("report", "out/train.L1.km", "--model", world / "km.npz", "-o", "page.html")
    assert "Stream L1r1" in Path("page.html").read_text(encoding="utf-8")
    km.label(world / "audio", layered.streams["L1"], "out", replace=True)
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == [
        "dict.km.txt",
        "train.km",
        "train.tsv",
        "train_0_1.km",
    ]


def test_new_audio_is_labelled_beside_the_old_lines(tmp_path):
    write_tones(tmp_path / "audio", "a", [0, 2])
    codebook = km.fit(tmp_path / "audio", 4, residual=3, **QUICK)
    before = km.label(tmp_path / "audio", codebook, tmp_path / "out")
    write_tones(tmp_path / "audio", "a", [1])
    after = km.label(tmp_path / "audio", codebook, tmp_path / "out")
    assert after.ranks[0].facts.reused_frames == before.frames
    units = codebook.encode(sorted(tmp_path.glob("audio/*/*")))
    assert lines(after.files["r2"]) == [own[:, 2].tolist() for own in units]


def test_exports_have_their_consumers_names(kmassets, world, layered):
    kmassets("convert", world / "km.npz", "espnet/km.mdl")
    for stream, name in ("L3", "L3/km_7_RVQ_0"), ("L1r1", "L1/km_5_RVQ_1"):
        np.testing.assert_array_equal(joblib.load(f"espnet/{name}.mdl").cluster_centers_, layered.tables[stream])
    assert "residual" in kmassets("convert", world / "km.npz", "kmeans/a_hubert.pt", "--to", "speechbrain", fails=True)
    kmassets("fit", world / "audio", "--front-end", layered.front_end, "-k", "4,3", "-o", "km.npz")
    kmassets("convert", "km.npz", "kmeans/Tones_hubert.pt", "--to", "speechbrain")
    assert sorted(path.name for path in Path("kmeans").glob("*.pt")) == [
        "Tones_hubert_k3_L1.pt",
        "Tones_hubert_k4_L3.pt",
    ]
    assert km.Codebook.load("kmeans/Tones_hubert_k3_L1.pt").kind.layer == 1


@pytest.mark.parametrize(
    ("layers", "more", "cause"),
    [
        ("1,3", "-k 4 -o km.bin", "holds one stream, not 2"),
        ("1,3", "-k 4,5,6 -o km.npz", "has 2 streams (L1, L3)"),
        ("1", "-k 1,000 -o km.npz", "Write 1000"),
        ("1,1", "-k 4 -o km.npz", "names a layer twice"),
        ("1,9", "-k 4 -o km.npz", "no layer 9"),
        ("1", "-k 4 --residual 0 -o km.npz", "not a number of steps"),
        ("1", "-k 4 --residual 2 --per-speaker -o km.npz", "each has one stream"),
    ],
)
def test_refusals_name_their_cause(kmassets, world, layers, more, cause):
    name = f"hf:{world}/model:{layers}"
    assert cause in kmassets("fit", world / "audio", "--front-end", name, *more.split(), fails=True)
    assert not list(Path().glob("km.*"))


def test_one_stream_is_stored_as_before(tmp_path):
    km.fit(FRAMES, [5], tmp_path / "km.npz", residual=1, **QUICK)
    with zipfile.ZipFile(tmp_path / "km.npz") as archive:
        assert archive.namelist() == ["model.json", "centroids.npy", "codebook.json"]
        assert json.loads(archive.read("codebook.json")) == {"version": 1, "speakers": None}
        assert not any(word in archive.read("model.json") for word in (b"streams", b"residual", b'"ks"'))


def test_a_project_keeps_its_streams_through_changes(tmp_path, monkeypatch):
    site, names = Site(tmp_path, 4, codebook={"k": [12, 5], "residual": 2, "margin": 0.0}).run(), ["r0", "r1"]

    def assert_exact():
        tables = [np.load(site.out / "models" / f"centroids.{name}.npy") for name in names]
        expected = [residual_labels(own, tables)[0] for own in site.frames("valid")]
        for column, name in enumerate(names):
            assert site.labels(f"valid.{name}") == [own[:, column].tolist() for own in expected]

    assert_exact()
    first, starts, fit = site.project.codebook, [], Fitter.fit
    monkeypatch.setattr(Fitter, "fit", lambda *given, **more: starts.append(more["start"]) or fit(*given, **more))
    write_tones(tmp_path / "train", "d", range(24), pitch=1.7)
    assert site.run().choice["decision"] == "replaced"
    assert [own.tolist() for own in starts] == [own.tolist() for own in first.tables.values()]
    assert_exact()
    km.Project(tmp_path).run()
    with site.project.executor() as executor:
        (compared,) = compare(Run(site.project), executor, [Codebooks.load(site.out / "models/codebook.npz")])
    left = residual_labels(np.concatenate(site.frames("valid")), km.Project(tmp_path).codebook.tables.values())[1]
    assert (compared.k, compared.inertia) == (17, pytest.approx(np.square(left).sum(axis=1).mean(), rel=1e-5))
    assert "valid.r1" in (site.out / "report.html").read_text()
    assert len(list(site.out.glob("label_sets/*/dict.r1.km.txt"))) == 2
    assert site.set(codebook={"k": 12, "residual": None}).run().choice["decision"] == "fresh"
    site.assert_exact("valid")
    assert not [*site.out.glob("labels/*.r1.*"), *site.out.glob("models/*.r1.*")]


@settings(max_examples=30)
@given(st.lists(st.integers(0, 5), max_size=6), st.integers(2, 4), st.integers(1, 9))
def test_streams_are_separated_wherever_blocks_end(tmp_path_factory, lengths, streams, size):
    labels, ends = np.arange(sum(lengths) * streams, dtype=np.int32), np.cumsum(lengths, dtype=np.int64) * streams
    starts = range(0, len(labels) + 1, size)
    blocks = [(labels[at : at + size], ends[(at <= ends) & (ends < at + size)] - at) for at in starts]
    folder = tmp_path_factory.mktemp("km")
    separate_streams(blocks, [folder / str(stream) for stream in range(streams)])
    for stream in range(streams):
        assert lines(folder / str(stream)) == [own[stream::streams].tolist() for own in np.split(labels, ends)[:-1]]
