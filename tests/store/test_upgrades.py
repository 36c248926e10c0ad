"""Moving a project or upgrading kmassets changes nothing, unless a fix has raised a revision."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import kmassets as km
from benchmarks.toy_project import write_tones
from kmassets.core.kmeans.plan import FitSettings
from kmassets.corpus import tasks
from kmassets.corpus.shards import audio
from kmassets.frontends import kinds
from kmassets.project import project
from kmassets.stages import revisions
from kmassets.stages.label.labeller import PieceLabeller
from tests.corpora import read_lines, visible_files, write_voices
from tests.project.site import Site


def with_new_setting(value):
    @dataclass(frozen=True)
    class Newer(FitSettings):
        patience: int = 3

    return lambda k, **loop: Newer(k, **loop, patience=value)


@pytest.mark.parametrize("store", [True, False])
def test_a_new_fit_setting_renumbers_nothing_until_it_is_used(tmp_path, monkeypatch, store):
    site = Site(tmp_path / "p", 3, features={"store": store}, speakers={"k": 3}, codebook={"margin": 0.9}).run()
    before, codebook = site.times(), site.choice["codebook"]
    monkeypatch.setattr(project, "FitSettings", with_new_setting(3))
    assert site.run().times() == before

    write_tones(site.folder / "train", "a", [50])
    assert (site.run().choice["decision"], site.choice["codebook"]) == ("kept", codebook)
    assert site.facts("models", "speaker_codebooks.npz")["fitted"] == ["a"]

    monkeypatch.setattr(project, "FitSettings", with_new_setting(4))
    assert "patience changed from 3 to 4" in site.pending()[0]


@pytest.mark.parametrize("store", [True, False])
def test_a_new_option_of_a_front_end_makes_nothing_stale(tmp_path, monkeypatch, store):
    site, real = Site(tmp_path / "p", 3, features={"store": store}, speakers={"k": 3}).run(), kinds.describe
    monkeypatch.setattr(kinds, "describe", lambda *a: replace(real(*a), options={**real(*a).options, "tilt": 0.5}))
    assert site.pending() == []


@pytest.mark.usefixtures("kmassets")
def test_a_corrected_kernel_labels_audio_again(monkeypatch):
    codebook = km.fit(write_voices("c"), 4)
    with monkeypatch.context() as patch:
        patch.setattr(
            PieceLabeller, "__call__", lambda _self, _piece, rows: np.zeros(rows.stop - rows.start, np.int32)
        )
        km.label("c", codebook, "l")
    monkeypatch.setattr(revisions, "LABELS", revisions.LABELS + 1)
    assert "makes it differently" in km.label("c", codebook, "l").ranks[0].redone
    km.label("c", codebook, "anew")
    assert read_lines("l/train.km") == read_lines("anew/train.km")
    assert km.label("c", codebook, "l").redone is None


@pytest.mark.usefixtures("kmassets")
def test_corrected_statistics_carry_no_sums_over(monkeypatch, decoded):
    km.cmvn(write_voices("c"), "s")
    monkeypatch.setattr(revisions, "STATISTICS", revisions.STATISTICS + 1)
    for _ in range(2):
        km.cmvn("c", "s")
        assert len(decoded) == 2 * 9


def test_a_corrected_decoder_extracts_only_the_files_that_it_concerns(tmp_path, monkeypatch, decoded):
    site = Site(tmp_path / "p", 3)
    write_tones(site.folder / "train", "b", [9], seconds=0.7)
    codebook = site.run().choice["codebook"]
    decoded.clear()
    monkeypatch.setattr(tasks, "REVISION", newer := tasks.REVISION + 1)
    monkeypatch.setattr(audio, "revision_of", lambda _kind, found: newer * (found.samples > 8000))
    assert (site.run().choice["codebook"], decoded) == (codebook, ["b/b-009"])


def with_encoder(folder, **features):
    from tests.frontends.test_encoder import save_model

    save_model(folder / "encoder", "hubert")
    return Site(folder, 2, features={"front_end": "hf:./encoder:1", **features}, codebook={"margin": 0.9})


@pytest.mark.parametrize(("store", "move"), [(True, shutil.move), (False, shutil.move), (True, shutil.copytree)])
def test_a_project_that_holds_its_encoder_can_be_renamed(tmp_path, decoded, store, move):
    site = with_encoder(tmp_path / "p", store=store)
    labels, codebook = site.run().labels("train"), site.choice["codebook"]
    site = Site(Path(move(site.folder, tmp_path / "renamed")), 0, **site.tables)
    shutil.rmtree(tmp_path / "p", ignore_errors=True)
    decoded.clear()
    assert (site.run().labels("train"), site.choice["codebook"], decoded) == (labels, codebook, [])

    write_tones(site.folder / "train", "c", [9])
    decoded.clear()
    assert (site.run().labels("train")[:-1], site.choice["codebook"]) == (labels, codebook)
    assert not store or decoded == ["c/c-009"]


def test_the_codebook_of_a_renamed_project_finds_its_encoder(tmp_path):
    site = with_encoder(tmp_path / "p").run()
    site = Site(site.folder.rename(tmp_path / "renamed"), 0, **site.tables).run()
    labels = km.label(site.folder / "train", site.out / "models" / "codebook.npz", tmp_path / "labels")
    assert [line.tolist() for _, line in labels] == site.labels("train")


@pytest.mark.parametrize("corpus", ["work/corpus", "work/data/corpus", "work/p/corpus"])
def test_a_project_moves_with_the_corpus_beside_it(kmassets, decoded, corpus):
    kmassets("init", write_voices(corpus).absolute(), "--dir", "work/p", "-k", 4)
    km.Project("work/p").run(fit_only=True)
    before = visible_files("work/p/out/models")
    Path("work").rename("moved")
    decoded.clear()
    km.Project("moved/p").run(fit_only=True)
    assert (visible_files("moved/p/out/models"), decoded) == (before, [])
