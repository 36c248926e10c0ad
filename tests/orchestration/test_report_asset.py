import shutil
from pathlib import Path

import dagster as dg
import numpy as np
import pytest
from sklearn.metrics import homogeneity_score

from kmassets import Project


def store(split, phones):
    """One utterance for each row of phones, with features at 50 Hz and a reference at 100."""
    frames = 9 * np.eye(6)[phones.ravel()] + np.random.default_rng(0).normal(size=(phones.size, 6))
    np.save(f"{split}_0_1.npy", frames.astype(np.float32))
    np.savetxt(f"{split}_0_1.len", [phones.shape[1]] * len(phones), "%d")
    np.savetxt(f"{split}.phn", phones.repeat(2, axis=1), "%d")


def report_metadata():
    with dg.DagsterInstance.from_config(".dagster") as instance:
        latest = instance.get_latest_materialization_event(dg.AssetKey("report"))
    return {key: value.value for key, value in latest.asset_materialization.metadata.items()}


def test_figures_of_a_reclustering_stand_beside_the_previous_ones(kmassets):
    rng = np.random.default_rng(0)
    store("train", rng.integers(2, size=(40, 50)))
    store("valid", phones := rng.integers(6, size=(20, 50)))
    splits = "".join(f'{s} = {{ features = ".", rate = 50, reference = "{s}.phn" }}\n' for s in ("train", "valid"))
    Path("kmassets.toml").write_text(f"[splits]\n{splits}[codebook]\nk = 6\n")

    def pnmi():
        return pytest.approx(homogeneity_score(phones.ravel(), np.loadtxt("out/labels/valid.km").ravel()), abs=1e-5)

    kmassets("run")
    before, metadata = pnmi(), report_metadata()
    assert metadata["valid/pnmi"] == before
    assert "valid/previous_pnmi" not in metadata

    store("train", rng.integers(6, size=(60, 50)))
    assert "out of date" in kmassets("report", fails=True)
    said = kmassets("run")
    metadata = report_metadata()
    assert (metadata["valid/pnmi"], metadata["valid/previous_pnmi"]) == (pnmi(), before)
    assert "train/previous_pnmi" not in metadata  # Its reference is now that of other utterances.
    page = Path("out/report.html").read_text(encoding="utf-8")
    for text in ("valid, previous codebook", f"{metadata['valid/previous_pnmi']:.4f}", "it replaced", "label_rate=50"):
        assert text in page
    assert f"(was {metadata['valid/previous_pnmi']:.4f})" in said


def test_the_page_follows_its_reference_and_lists_what_was_skipped(kmassets, data):
    Path("audio/a").mkdir(parents=True)
    for path in (data / "speech/fsdd").glob("*_theo_0.wav"):
        shutil.copy(path, "audio/a")
    Path("audio/a/<b>.wav").touch()
    settings = '[features]\nskip_bad = true\n[codebook]\nk = 5\n[splits.train]\npath = "audio"\n'
    Path("kmassets.toml").write_text(settings)
    kmassets("run")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count(r'\u003cb\u003e.wav","the file is empty"') == 1
    assert "Standard deviation" in page
    assert Project(".").pending() == []

    shutil.copy("out/labels/train.km", "same.km")
    Path("kmassets.toml").write_text(settings + 'reference = "same.km"\n')
    assert Project(".").pending()[0].startswith("report: ")
    assert "Wrote" in kmassets("report", ".")
    assert "PNMI 1.0000" in kmassets("run")
