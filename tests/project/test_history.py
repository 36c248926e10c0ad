"""Re-clustering, earlier codebooks and the sets of labels."""

import shutil

import numpy as np
import pytest

from benchmarks.toy_project import write_tones
from kmassets.core.errors import InputError
from kmassets.stages.label.sets import label_sets
from tests.project.site import Site


def add_different_audio(site):
    write_tones(site.folder / "train", "d", range(24), pitch=1.7)
    return site


def test_a_better_codebook_keeps_the_ids_and_reports_the_change(site, kmassets):
    first, old, before = site.choice["codebook"], np.load(site.out / "models" / "centroids.npy"), site.frames("train")
    said, choice = kmassets("run", add_different_audio(site).folder), site.choice
    assert (choice["decision"], choice["previous"]) == ("replaced", first)
    new, frames = np.load(site.out / "models" / "centroids.npy"), np.concatenate(site.frames("train"))
    distances = [((frames[:, None].astype(float) - centroids) ** 2).sum(2) for centroids in (old, new)]
    changed, inertia = distances[0].argmin(1) != distances[1].argmin(1), distances[1].min(1).mean()
    assert choice["changed_share"] == pytest.approx(changed.mean())
    assert choice["inertia"] == pytest.approx(inertia)
    assert choice["drift"] == pytest.approx(np.sqrt(((new - old) ** 2).sum(1).mean() / inertia), rel=1e-5)
    assert changed[: sum(map(len, before))].mean() < 0.5  # A fresh fit would change 11 in 12.
    assert f"it replaced {first}" in said
    site.assert_exact("valid")


def test_the_margin_decides(site):
    valid = site.times("labels/valid*")
    assert add_different_audio(site).set(codebook={"margin": 0.99}).run().choice["decision"] == "kept"
    assert site.choice["improvement"] > 0.01
    assert site.times("labels/valid*") == valid


def test_new_valid_audio_fits_nothing(site):
    before = site.times("models/**/*")
    write_tones(site.folder / "valid", "y", range(5), pitch=1.7)
    site.run().assert_exact("valid")
    assert site.times("models/**/*") == before


@pytest.mark.parametrize(
    "change", [{"codebook": {"k": 11}}, {"codebook": {"seed": 1}}, {"features": {"front_end": "wenet"}}]
)
def test_other_settings_mean_a_fresh_fit(site, tmp_path, kmassets, change):
    first = site.choice["codebook"]
    said = kmassets("run", site.set(**change).folder)
    assert site.choice["codebook"] == Site(tmp_path / "anew", **change).run().choice["codebook"]
    assert f"do not mean what those of {first} did" in said


def test_a_fresh_fit_can_be_asked_for(site, tmp_path, kmassets):
    add_different_audio(site).run()
    assert "a fresh fit" in kmassets("run", site.folder, "--fresh", "--dry-run")
    assert site.choice["decision"] == "replaced"
    kmassets("run", site.folder, "--fresh")
    assert site.choice["codebook"] == add_different_audio(Site(tmp_path / "anew")).run().choice["codebook"]
    site.assert_exact("train")


def test_going_back(site, kmassets):
    first, valid = site.choice["codebook"], site.labels("valid")
    second = add_different_audio(site).run().choice["codebook"]
    listing = kmassets("codebooks", site.folder).splitlines()
    assert [(line[0], line.split("Codebook ")[1][:12]) for line in listing[:2]] == [(" ", first), ("*", second)]
    kmassets("codebooks", site.folder, "--go-back", first)
    assert site.run().labels("valid") == valid
    assert "keeps no codebook" in kmassets("codebooks", site.folder, "--go-back", "0" * 12, fails=True)
    site.set(codebook={"k": 5}).run()
    assert f'use = "{first}"' in kmassets("codebooks", site.folder, "--go-back", first, fails=True)


def test_a_pinned_codebook_stays_whatever_the_data(site):
    first, valid = site.choice["codebook"], site.labels("valid")
    add_different_audio(site).set(codebook={"use": first}).run().assert_exact("train")
    assert site.labels("valid") == valid
    with pytest.raises(InputError, match="Remove it to fit one"):
        site.run(fresh=True)
    assert site.set(codebook={"use": None}).run().choice["previous"] == first


@pytest.mark.parametrize("lost", ["features", "labels", "models/history", "models/.kmassets"])
def test_losing_a_folder_does_not_change_the_units(site, lost):
    valid = add_different_audio(site).run().labels("valid")
    shutil.rmtree(site.out / lost)
    assert site.run().labels("valid") == valid


def test_label_sets_never_change_and_are_pruned(site, kmassets):
    (first,) = label_sets(site.out / "label_sets")
    names = sorted(path.name for path in first.glob("[!.]*"))
    assert names == ["dict.km.txt", "train.km", "train.tsv", "valid.km", "valid.tsv"]
    assert all((first / name).read_bytes() == (site.out / "labels" / name).read_bytes() for name in names)
    assert first.name in kmassets("run", site.folder)
    before = site.times(f"label_sets/{first.name}/*")
    (site.out / "labels" / "train.km").write_text("edited in place")
    site.set(codebook={"k": 5}).run().set(codebook={"k": 6}).run().set(codebook={"k": 12}).run()
    assert site.times(f"label_sets/{first.name}/*") == before
    assert kmassets("prune", site.folder, "--keep", 1).count("Deleted") == 2
    assert list(site.out.glob("label_sets/[!.]*")) == [first]  # The oldest, but the current one.
    assert site.pending() == []
