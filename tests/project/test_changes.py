"""Only what changed is redone."""

import os
import shutil

import pytest

from benchmarks.kill_harness import outputs
from benchmarks.toy_project import write_tones
from kmassets import Project
from kmassets.backends.cpu.backend import CpuBackend
from kmassets.core.errors import BadFilesError
from kmassets.corpus.shards import audio
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.project.watch import Watch
from kmassets.stages.label.labeller import PieceLabeller
from kmassets.store import stamps
from tests.project.site import Site


@pytest.fixture
def calls(monkeypatch):
    """Records the arguments of every call of a function."""

    def watch(owner, name):
        seen, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (seen.append(given), real(*given))[1])
        return seen

    return watch


def test_an_unchanged_project_rewrites_nothing(site, kmassets):
    kmassets("run", site.folder)  # The checks have not been made yet.
    before = site.times()
    site.run()
    said = kmassets("run", site.folder)
    assert "Everything is up to date" in said
    assert "label_rate=100" in said
    assert site.times() == before


def test_a_dry_run_says_why_and_writes_nothing(site, kmassets):
    site.set(codebook={"k": 9})
    before = site.times()
    said = kmassets("run", site.folder, "--dry-run")
    assert "global_codebook: models, because k changed from 12 to 9" in said
    assert "\nlabels: " in said
    assert "feature_shards" not in said
    assert "speaker" not in said
    assert site.times() == before


def test_a_dry_run_of_a_new_project_makes_no_folder(tmp_path, kmassets):
    site = Site(tmp_path / "p")
    assert "features/valid_1_2, because it has not been made" in kmassets("run", site.folder, "--dry-run")
    assert sorted(path.name for path in site.folder.iterdir()) == ["kmassets.toml", "train", "valid"]


@pytest.mark.parametrize("store", [True, False])
def test_one_percent_more_audio_is_one_percent_of_the_work(tmp_path, calls, store):
    site = Site(tmp_path / "p", 33, features={"shards": 7, "store": store}, codebook={"margin": 0.5}).run()
    write_tones(site.folder / "train", "a", [50])
    extracted, labelled = calls(audio, "_extract"), calls(PieceLabeller, "__call__")
    site.run()
    assert site.choice["decision"] == "kept"
    # Stored frames are cheap to label, so their whole rank is. Of audio, only what is new is decoded.
    assert sum(rows.stop - rows.start for _, _, rows in labelled) == 48 * (15 if store else 1)
    if store:  # Otherwise the statistics and the fit have to read the audio again.
        assert [utterance.id for _, utterance, _ in extracted] == ["a/a-050"]
    assert not list(site.out.glob("*/.kmassets/previous/*"))
    shutil.copyfile(site.out / "models" / "codebook.npz", tmp_path / "codebook.npz")
    anew = Site(tmp_path / "anew", 33, codebook={"use": tmp_path / "codebook.npz"})
    write_tones(anew.folder / "train", "a", [50])
    site.assert_exact("train", anew.run().frames("train"))
    assert site.listed("train") == anew.listed("train")


def test_dither_does_not_depend_on_the_shard(tmp_path):
    one, five = (Site(tmp_path / str(n), features={"front_end": "funasr", "shards": n}).run() for n in (1, 5))
    assert [a.tobytes() for a in one.frames("train")] == [a.tobytes() for a in five.frames("train")]
    assert one.labels("train") == five.labels("train")


def test_a_changed_speaker_is_the_only_one_refitted(site):
    before = dict(zip(site.listed("train"), site.labels("train", "speaker_labels"), strict=True))
    write_tones(site.folder / "train", "b", [3], pitch=1.3)
    assert "b-003.wav changed" in site.pending()[0]
    assert site.run().facts("models", "speaker_codebooks.npz")["fitted"] == ["b"]
    after = dict(zip(site.listed("train"), site.labels("train", "speaker_labels"), strict=True))
    assert {name[0] for name in before if before[name] != after[name]} == {"b"}


def test_a_new_k_keeps_the_features_and_the_speakers(site):
    patterns = "features/**/*", "cmvn/**/*", "speaker_labels/**/*"
    before = list(map(site.times, patterns))
    site.set(codebook={"k": 7}).run()
    assert list(map(site.times, patterns)) == before
    assert len((site.out / "labels" / "dict.km.txt").read_text().splitlines()) == 7
    site.assert_exact("valid")


def test_another_shard_count_extracts_and_fits_nothing(site, calls):
    before, extracted = site.labels("train"), calls(audio, "_extract")
    site.set(features={"shards": 30}).run()  # More shards than utterances.
    assert (extracted, site.choice["decision"], site.labels("train")) == ([], "unchanged", before)
    assert site.facts("models", "speaker_codebooks.npz")["fitted"] == []
    assert not list(site.out.glob("*/*_2.*"))


@pytest.mark.parametrize("harm", ["edited", "deleted"])
def test_harm_to_any_output_is_noticed_and_mended(tmp_path, harm):
    site = Site(tmp_path / "p", 2, speakers={"k": 4}, features={"shards": 1}).run()
    whole = outputs(site.folder)
    for name, content in whole.items():
        if harm == "deleted":
            (site.out / name).unlink()
        else:  # Of the same size.
            middle = len(content) // 2
            (site.out / name).write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        assert site.pending(), name
        assert outputs(site.run().folder) == whole, name


def test_a_touched_file_is_hashed_once_and_changes_nothing(site, calls):
    before = site.times("*/[!.]*")
    os.utime(site.folder / "train" / "a" / "a-000.wav", (1, 1))
    assert site.pending() == []
    opened = calls(stamps, "hash_file")
    site.run()
    assert (opened, site.times("*/[!.]*")) == ([], before)


def test_a_moved_project_computes_nothing_again(site, tmp_path, calls):
    before = site.labels("train"), site.choice["codebook"]
    site.folder = site.folder.rename(tmp_path / "moved é")
    site.out = site.folder / "out"
    extracted, labellers = calls(audio, "_extract"), calls(CpuBackend, "labeller")
    site.run()
    assert (extracted, labellers) == ([], [])
    assert (site.labels("train"), site.choice["codebook"]) == before
    assert (site.out / "labels" / "train.tsv").read_text(encoding="utf-8").startswith(f"{site.folder / 'train'}\n")


def test_removed_audio_leaves_every_file(site):
    shutil.rmtree(site.folder / "train" / "c")
    site.run().assert_exact("train")
    assert len(site.listed("train")) == len(site.labels("train", "speaker_labels")) == 16
    assert sorted(site.facts("models", "speaker_codebooks.npz")["speakers"]) == ["a", "b"]


@pytest.mark.parametrize("store", [True, False])
def test_bad_audio_stops_a_run_unless_it_is_to_be_skipped(tmp_path, kmassets, store):
    site = Site(tmp_path / "p", features={"store": store}, speakers={"k": 4})
    (site.folder / "train" / "a" / "a-000.wav").write_bytes(b"not audio")
    with pytest.raises(BadFilesError, match=r"a-000\.wav"):
        site.run()
    said = kmassets("run", site.set(features={"skip_bad": True}).folder)
    assert "Skipped 1 bad input" in said
    assert "failed" not in said
    assert len(site.listed("train")) == len(site.labels("train")) == 23
    assert "a-000.wav" in kmassets("run", site.set(features={"skip_bad": None}).folder, fails=True)


def test_new_weights_in_an_encoders_folder_are_seen_by_a_quick_look(tmp_path):
    from tests.frontends.test_encoder import save_model

    save_model(tmp_path / "model", "hubert_large")
    project = Project(Site(tmp_path, 1, features={"front_end": "hf:model:1"}).folder)
    with project.executor() as executor:
        Run(project).make([graph.CORPUS], executor)
    watch = Watch.load(project, "train")
    assert watch.look == watch.look_now(project)
    with (tmp_path / "model/model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(bytes(4))
    assert watch.look != watch.look_now(project)


def test_a_project_that_is_kept_open_follows_its_file(tmp_path):
    site = Site(tmp_path, 2).run()
    project = Project(tmp_path)
    site.set(codebook={"k": 5})
    assert project.pending()
    project.run()
    assert len(project.codebook.centroids) == 5
