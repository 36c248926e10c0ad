"""Each check passes on a sound project, and fails on the fault that it is for."""

import itertools
import shutil

import numpy as np
import pytest

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.analysis import checks
from kmassets.core.errors import InputError
from kmassets.project import graph
from kmassets.project.checks import Check, labels, scan
from kmassets.project.checks.frames import finite_features, split_inertia
from kmassets.project.checks.labels import cluster_balance, current_codebook, label_lines, label_rate
from kmassets.project.project import Project
from kmassets.project.run import Run
from tests import reference
from tests.analysis.test_report import data_of, text_of, verdicts
from tests.project.site import Site

CHECKS = finite_features, split_inertia, label_lines, label_rate, cluster_balance, current_codebook


def verdict(check, site):
    project = Project(site.folder)
    return Check(graph.MERGED, check, is_error=True)(Run(project), project.executor())


def failure(check, site):
    found = verdict(check, site)
    assert not found.passed
    return found.description


def test_a_sound_project_passes_and_is_read_once(site, monkeypatch):
    first = [verdict(check, site) for check in CHECKS]
    assert [found.description for found in first if not found.passed or "Not checked" in found.description] == []
    before = site.times()
    monkeypatch.delattr(scan, "count_units")
    assert [verdict(check, site) for check in CHECKS] == first
    assert site.times() == before


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_frame_that_is_not_finite(site, tmp_path, split):
    stored = site.as_stored(tmp_path / "stored").run()
    assert verdict(finite_features, stored).passed
    frames = np.load(path := stored.folder / "feat" / f"{split}_1_2.npy")
    frames[50, 3] = np.inf
    np.save(path, frames)
    project = Project(stored.folder)
    Run(project).make([graph.FEATURES], project.executor())
    assert f"{split}_1_2.npy: frame 2 of utterance" in failure(finite_features, stored)


@pytest.mark.parametrize("name", ["valid.km", "valid.tsv"])
def test_a_lost_line(site, name):
    assert verdict(label_lines, site).passed
    path = site.out / "labels" / name
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert "valid.km has" in failure(label_lines, site)


@pytest.mark.parametrize("audio", ["here", "elsewhere"])
def test_a_wrong_rate(site, tmp_path, audio):
    stored = site.as_stored(tmp_path / "stored")
    if audio == "elsewhere":
        shutil.rmtree(site.folder)
    with pytest.raises(InputError, match=r"at 50 a second .* it has 96\.0"):
        stored.set(splits={"valid": stored.tables["splits"]["valid"] | {"rate": 50}}).run()
    assert not (stored.out / "labels" / "valid.km").exists()


def test_one_line_that_is_shorter_than_its_audio(site, tmp_path):
    stored = site.as_stored(tmp_path / "stored")
    write_tones(site.folder / "valid", "z", [901], seconds=1)
    assert failure(label_rate, stored.run()).startswith("In valid, 1 of 4 lines, such as that of z/z-901")


def test_a_wrong_estimate_of_a_duration_fails_nothing(site, monkeypatch):
    real = checks.timed_sample
    monkeypatch.setattr(
        checks, "timed_sample", lambda *given: [t._replace(seconds=9, plain=False) for t in real(*given)]
    )
    assert verdict(label_rate, site).figures["valid/labels_a_second"] == 96


def test_dead_and_lopsided_clusters(tmp_path):
    np.save(tmp_path / "x.npy", np.repeat(np.eye(8), [93, 1, 1, 1, 1, 1, 1, 1], axis=0))
    np.save(tmp_path / "codebook.npy", np.concatenate([np.eye(8), np.full((2, 8), 9)]))
    site = Site(tmp_path, 0, splits={"train": "x.npy"}, codebook={"use": "codebook.npy"}).run()
    expected = "2 of 10 units label no frame of train. The imbalance is 8.7: unit 0 has 93% of train."
    assert failure(cluster_balance, site) == expected


def test_a_valid_split_of_other_sounds(site):
    write_tones(site.folder / "valid", "az", range(900, 902), pitch=1.7)
    assert "The inertia of valid" in failure(split_inertia, site.run())
    exact = reference.inertia(np.concatenate(site.frames("valid")), np.load(site.out / "models" / "centroids.npy"))
    assert verdict(split_inertia, site).figures["valid"] == pytest.approx(exact)


def test_labels_of_an_earlier_codebook(site):
    project = Project(site.set(codebook={"seed": 1}).folder)
    Run(project).make([graph.CHOICE, graph.CODEBOOK], project.executor())
    assert "train.km is from codebook" in failure(current_codebook, site)


def test_labels_that_were_edited(site):
    path = site.out / "labels" / "valid.km"
    path.write_text(f"{(site.labels('valid')[0][0] + 1) % 12} {path.read_text().split(' ', 1)[1]}")
    said = failure(current_codebook, site)
    assert "valid.km was edited" in said
    assert "are not the nearest centroids" in said


def test_the_report_shows_each_verdict_and_follows_audio_that_is_cut_and_mended(site, tmp_path):
    stored = site.as_stored(tmp_path / "stored")
    page, path = stored.out / "report.html", site.folder / "valid/z/z-901.wav"
    names = [check.__name__ for check in CHECKS]
    km.Project(stored.folder).run()
    assert verdicts(page) == dict.fromkeys(names, "passed")
    whole = path.read_bytes()
    write_tones(site.folder / "valid", "z", [901], seconds=1)
    with pytest.raises(km.KmassetsError, match="label_rate failed"):
        km.Project(stored.folder).run()
    assert verdicts(page) == dict.fromkeys(names, "passed") | {"label_rate": "error"}
    assert "Do not train on these labels" in text_of(page)
    path.write_bytes(whole)
    km.Project(stored.folder).report()
    assert "All 6 checks passed" in text_of(page)


def test_a_report_made_without_the_audio_is_made_again(site, tmp_path):
    stored = site.as_stored(tmp_path / "stored")
    (speaker := max((site.folder / "train").iterdir())).rename(away := tmp_path / "away")
    project = km.Project(stored.folder)
    assert "as long as their manifest says" in project.run().checks["label_rate"].description
    assert (data_of(stored.out / "report.html")["sound"]["unheard"] > 0, project.pending()) == (True, [])
    away.rename(speaker)
    assert project.pending()[0].endswith("can now be read")
    assert "manifest says" not in project.run().checks["label_rate"].description
    assert data_of(stored.out / "report.html")["sound"]["unheard"] == 0


@pytest.mark.parametrize(("store", "moved", "passes"), [(False, 3, True), (False, 64, False), (True, 1, False)])
def test_frames_that_are_computed_again_may_differ_a_little(site, monkeypatch, store, moved, passes):
    site.set(features={"store": store}).run()
    exact, calls = labels.nearest_by_brute_force, itertools.count()
    monkeypatch.setattr(labels, "nearest_by_brute_force", lambda *given: exact(*given) + (next(calls) < moved))
    assert verdict(current_codebook, site).passed == passes


def test_the_inertia_of_plain_vectors_is_not_that_of_a_hundred_rows(tmp_path):
    rows = np.random.default_rng(0).standard_t(2, size=(2000, 3))
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "codebook.npy", np.eye(3))
    site = Site(tmp_path, 0, splits={"train": "x.npy"}, codebook={"use": "codebook.npy"}).run()
    assert verdict(split_inertia, site).figures["train"] == pytest.approx(reference.inertia(rows, np.eye(3)), rel=1e-5)
