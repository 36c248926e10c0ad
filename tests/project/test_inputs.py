"""Projects of each kind of input, normalisation and codebook, against float64 brute force."""

import joblib
import numpy as np
import pytest
import torch

from kmassets.core.errors import InputError
from kmassets.formats.codebooks import read_codebook
from kmassets.project.checks.frames import finite_features, split_inertia
from kmassets.project.checks.labels import current_codebook, label_lines, label_rate
from kmassets.project.run import Run
from tests import reference
from tests.project.site import Site


def assert_checks_pass(site):
    for check in (finite_features, label_lines, label_rate, current_codebook):
        verdict = check(Run(site.project), site.project.executor())
        assert verdict.passed, verdict.description
    assert split_inertia(Run(site.project), site.project.executor()).figures["train"] > 0


def normalised(frames, among):
    among = np.concatenate(among).astype(np.float64)
    return [((own - among.mean(0)) / among.std(0)).astype(np.float32) for own in frames]


def test_a_second_split_is_labelled_with_the_codebooks_of_train(site, kmassets):
    site.assert_exact("valid", centroids=joblib.load(site.out / "models" / "km.bin").cluster_centers_)
    assert site.choice["fit"]["frames"] == 24 * 48
    own = torch.load(site.out / "models" / "kmeans_4.pt", weights_only=False)["a"]["cluster_centers_"]
    expected = [reference.nearest(frames, own).tolist() for frames in site.frames("valid")[:2]]
    assert site.labels("valid", "speaker_labels") == expected
    assert site.listed("valid", "speaker_labels") == ["a/a-900.wav", "a/a-901.wav"]
    assert "Left out of valid: 2 utterances of speakers with no codebook: z." in kmassets("run", site.folder)


def test_stored_shards_with_a_manifest_and_a_rate(site, tmp_path):
    stored = site.as_stored(tmp_path / "stored", speakers={"k": 4}).run()
    for name in ("labels/train.km", "labels/valid.tsv", "speaker_labels/train.km", "models/centroids.npy"):
        assert (stored.out / name).read_bytes() == (site.out / name).read_bytes()
    assert not list(stored.out.glob("features/*.npy"))
    assert stored.facts("labels", "train.km")["kind"]["rate"] == 100
    assert_checks_pass(stored)


def test_bare_stored_shards(site, tmp_path, kmassets):
    stored = site.as_stored(tmp_path / "stored", splits={"train": "feat", "valid": "feat"}).run()
    assert stored.labels("valid") == site.labels("valid")
    assert not list(stored.out.glob("labels/*.tsv"))
    assert "The label rate is unknown" in kmassets("run", stored.folder)
    assert_checks_pass(stored)
    (stored.folder / "feat" / "train_1_2.npy").unlink()
    assert "train_1_2" in kmassets("run", stored.folder, fails=True)


def test_plain_vectors(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(500, 6))
    np.save(tmp_path / "x.npy", vectors)
    site = Site(tmp_path, 0, splits={"train": "x.npy"}).run()
    site.assert_exact("train", vectors[:, None])
    assert_checks_pass(site)


def test_soft_pt_folders(tmp_path):
    random, frames = np.random.default_rng(0), []
    for speaker in ("anna b.", "李"):
        (tmp_path / "44k" / speaker).mkdir(parents=True)
        for number in range(3):
            frames.append(random.normal(size=(40, 256)).astype(np.float32))
            torch.save(torch.tensor(frames[-1].T[None].copy()), tmp_path / "44k" / speaker / f"{number}.wav.soft.pt")
    site = Site(tmp_path, 0, splits={"train": "44k"}, features={"shards": 2}, speakers={"k": 5}).run()
    site.assert_exact("train", frames)
    models = torch.load(site.out / "models" / "kmeans_5.pt", weights_only=False)
    expected = [reference.nearest(own, models["李"]["cluster_centers_"]).tolist() for own in frames[3:]]
    assert site.labels("train", "speaker_labels")[3:] == expected
    assert_checks_pass(site)


def test_global_normalisation_uses_the_statistics_of_train(site):
    site.set(cmvn={"apply": "global"}).run()
    centroids = read_codebook(site.out / "models" / "codebook.npz").centroids
    site.assert_exact("valid", normalised(site.frames("valid"), site.frames("train")), centroids)
    files = sorted(path.name for path in (site.out / "models").glob("[!.]*.*"))
    assert files == ["codebook.npz", "speaker_codebooks.npz"]  # The others cannot hold the transform.
    assert_checks_pass(site)


@pytest.mark.parametrize("store", [True, False])
def test_speaker_normalisation_uses_each_splits_own(site, tmp_path, store):
    other = Site(tmp_path / "other", cmvn={"apply": "speaker"}, features={"store": store}, speakers={"k": 4}).run()
    frames = site.frames("valid")
    expected = normalised(frames[:2], frames[:2]) + normalised(frames[2:], frames[2:])
    other.assert_exact("valid", expected, read_codebook(other.out / "models" / "codebook.npz").centroids)
    assert_checks_pass(other)


def test_a_published_codebook(tmp_path, data):
    features = np.load(data / "fairseq" / "hubert_tests" / "sample.large.L20.npy")
    np.save(tmp_path / "train_0_1.npy", features)
    (tmp_path / "train_0_1.len").write_text("596\n")
    given = data / "kmeans" / "km_100h_c500" / "km_feat_layer_20"
    site = Site(tmp_path, 0, splits={"train": "."}, codebook={"use": given}).run()
    (labels,) = site.labels("train")
    assert (labels[:8], sum(labels)) == ([40, 92, 92, 92, 135, 135, 135, 319], 126_162)
    assert_checks_pass(site)


def test_a_codebook_of_another_width_leaves_the_labels_and_the_codebook(site):
    before = site.times("labels/*") | site.times("models/*")
    np.save(site.folder / "narrow.npy", np.eye(5, dtype=np.float32))
    with pytest.raises(InputError, match=r"\(5, 5\)"):
        site.set(codebook={"use": "narrow.npy"}).run()
    assert site.times("labels/*") | site.times("models/*") == before


def test_an_encoder_whose_features_are_not_stored(tmp_path):
    from tests.frontends.test_encoder import save_model

    save_model(tmp_path / "tiny", "hubert")
    stored, unstored = (
        Site(tmp_path / str(store), 4, features={"front_end": "hf:../tiny:2", "store": store}).run()
        for store in (True, False)
    )
    unstored.assert_exact("valid", stored.frames("valid"))
    assert unstored.facts("cmvn", "cmvn")["sampled"]
    assert not list(unstored.out.glob("features/**/*.npy"))
    assert unstored.facts("labels", "train.km")["kind"]["rate"] == 50
    assert_checks_pass(unstored)
