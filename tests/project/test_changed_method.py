"""A release whose default fit gives other centroids renumbers no project's units."""

from benchmarks.toy_project import write_tones
from kmassets.core.kmeans import loop
from tests.project.site import Site


def test_a_project_keeps_its_codebooks_until_it_is_asked_or_its_data_changes(tmp_path, monkeypatch, kmassets):
    options = {"speakers": {"k": 12}, "codebook": {"k": 40, "margin": 0.5}}
    with monkeypatch.context() as earlier:
        earlier.setattr("kmassets.core.kmeans.plan._SMALL_ROWS", 0)
        earlier.setattr(loop, "Round", None)
        site = Site(tmp_path / "p", **options).run()
    before, codebook = site.times(), site.choice["codebook"]
    speakers = site.facts("models", "speaker_codebooks.npz")["speakers"]
    anew = Site(tmp_path / "anew", **options).run()
    assert anew.choice["codebook"] != codebook
    assert anew.facts("models", "speaker_codebooks.npz")["speakers"]["b"] != speakers["b"]
    assert site.run().times() == before

    write_tones(site.folder / "train", "a", [50])
    assert (site.run().choice["decision"], site.choice["codebook"]) == ("kept", codebook)
    assert site.facts("models", "speaker_codebooks.npz")["speakers"]["b"] == speakers["b"]
    kmassets("run", site.folder, "--fresh")
    assert site.choice["codebook"] != codebook
