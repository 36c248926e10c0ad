import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import faiss
import joblib
import numpy as np
import pytest

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.moments import Moments
from kmassets.formats import retrieval
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.formats.statistics.speaker_table import write_speaker_table
from tests import reference
from tests.formats.consumers import loaders
from tests.user_files import blobs, rvc_experiment, so_vits_centres, so_vits_indexes, so_vits_project


def written():
    return sorted(path.name for path in Path().iterdir() if path.name != ".kmassets")


def test_help_loads_no_numpy():
    script = """
import sys
from kmassets.cli import main
for words in (["convert"], ["index"], *(["drop-in", name] for name in main.commands["drop-in"].commands)):
    main([*words, "--help"], standalone_mode=False)
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_published_codebook_survives_every_format(kmassets, data):
    source = data / "kmeans/km_100h_c128/km_feat_layer_22"
    centres = np.fromfile(source, "<f4", 128 * 1024, offset=765).reshape(128, 1024)
    kmassets("convert", source, "a.npz")
    kmassets("convert", "a.npz", "b.index")
    kmassets("convert", "b.index", "c.pt", "--speaker", "派蒙")
    kmassets("convert", "c.pt", "new/d.pt", "--speaker", "派蒙", "--to", "speechbrain")
    assert "Wrote e.npy" in kmassets("convert", "new/d.pt", "e.npy")
    assert "Up to date: e.npy" in kmassets("convert", "new/d.pt", "e.npy")
    np.testing.assert_array_equal(joblib.load("new/d.pt").cluster_centers_, centres.astype(np.float64), strict=True)
    for found in (so_vits_centres("c.pt")["派蒙"], np.load("e.npy")):
        np.testing.assert_array_equal(found, centres, strict=True)


@pytest.mark.parametrize("to", loaders.NORMALISERS)
def test_statistics_normalise_alike_in_every_format(kmassets, data, to):
    source, frames = data / "cmvn/wenet/global_cmvn", blobs(5, 80)
    assert "54,068,199 frames" in kmassets("convert", source, "out", "--to", to)
    expected = loaders.NORMALISERS["wenet"](source, frames)
    np.testing.assert_allclose(loaders.NORMALISERS[to](Path("out"), frames), expected, atol=1e-5)  # float32 files.


def test_one_speakers_statistics(kmassets, data):
    source = data / "cmvn/wenet/global_cmvn"
    kmassets("convert", source, "cmvn.ark", "--speaker", "s1")
    assert Path("cmvn.ark").read_bytes().startswith(b"s1 \0BDM ")
    assert "--speaker with one of s1" in kmassets("convert", "cmvn.ark", "global_cmvn", fails=True)
    assert "has no speaker 's2'" in kmassets("convert", "cmvn.ark", "global_cmvn", "--speaker", "s2", fails=True)
    kmassets("convert", "cmvn.ark", "global_cmvn", "--speaker", "s1")
    for key, value in json.loads(source.read_text()).items():
        np.testing.assert_allclose(json.loads(Path("global_cmvn").read_text())[key], value, rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("am.mvn cmvn.json", "needs a frame count"),
        ("am.mvn km.bin", "am.mvn: holds CMVN statistics, and km.bin stands for a codebook"),
        ("am.mvn x --to speechbrain", "speechbrain stands for a codebook"),
        ("am.mvn x.npz", "which statistics format"),
        ("am.mvn am.mvn", "is an input, and would be overwritten"),
        ("c.npy .  --to npz", "is a folder"),
        ("c.npy x --to wenet", "c.npy: is a codebook, and wenet stands for CMVN statistics"),
        ("c.npy x --to typo", "not a codebook format"),
        ("c.npy x.ark", "c.npy: is a codebook"),
        ("c.npy gcmvn.npz", "c.npy: is a codebook"),
        ("c.npy feats_stats.npz --to espnet", "c.npy: is a codebook"),
        ("c.npy kmeans_10000.pt --speaker a", "Name it kmeans_4.pt"),
        ("c.npy LS_hubert_k1000_L7.pt --to speechbrain", "Name it LS_hubert_k4_L7.pt"),
        ("c.npy kmeans.pt", "Name it with --speaker"),
        ("c.npy km.bin --speaker a", "Leave out --speaker"),
        ("absent km.bin", "No such file"),
    ],
)
def test_refusals_write_nothing(kmassets, data, arguments, cause):
    shutil.copy(data / "cmvn/funasr_paraformer_large_online/am.mvn", ".")
    np.save("c.npy", blobs(4, 3))
    assert cause in kmassets("convert", *arguments.split(), fails=True)
    assert written() == ["am.mvn", "c.npy"]


@pytest.mark.parametrize("output", ["global_cmvn", "km.bin", "feats_stats.npz --to espnet", "anything"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'// train\n{"mean_stats": [1]}', "is neither a codebook nor CMVN statistics: it begins '// train"),
        (b"PAR1\x15\x04", "is neither a codebook nor CMVN statistics"),
        ('{"mean_stats": [1]}'.encode("utf-16"), "is UTF-16 text"),
        (b"\x80\x04K\x01.", "cannot be read as a codebook"),
        (b"<html>Not found</html>", "is neither a codebook nor CMVN statistics"),
    ],
)
def test_a_bad_source_is_blamed_whatever_the_output(kmassets, content, cause, output):
    Path("given").write_bytes(content)
    assert f"given: {cause}" in kmassets("convert", "given", *output.split(), fails=True)


def test_a_layer_is_not_claimed_for_mfcc(kmassets):
    CODEBOOK_FORMATS["npz"].write(Path("c.npz"), Codebook(blobs(4, 3), FrameKind("mfcc")))
    assert "frames of mfcc" in kmassets("convert", "c.npz", "a_hubert_k4_L7.pt", "--to", "speechbrain", fails=True)


def test_only_a_revised_format_is_written_again(kmassets, monkeypatch):
    np.save("c.npy", centres := blobs(4, 3))
    commands = [("convert", "c.npy", f"{to}.pt", "--to", to) for to in ("speechbrain", "torchaudio")]
    with monkeypatch.context() as patch:  # The format before its revision.
        patch.setitem(CODEBOOK_FORMATS, "speechbrain", replace(CODEBOOK_FORMATS["joblib"], name="speechbrain"))
        for command in commands:
            kmassets(*command)
    assert read_codebook(Path("speechbrain.pt")).id == Codebook(centres).id
    assert ["Wrote" in kmassets(*command) for command in commands * 2] == [True, False, False, False]
    np.testing.assert_array_equal(loaders.speechbrain("speechbrain.pt", centres), range(4))


def test_every_speaker_counts_in_the_summary_and_the_name(kmassets):
    speakers = {"a": Codebook(blobs(2, 3)), "b": Codebook(np.full((5, 4), 0.1)), "c": Codebook(blobs(3, 3))}
    CODEBOOK_FORMATS["npz"].write(Path("c.npz"), speakers)
    said = kmassets("convert", "c.npz", "kmeans_5.pt")
    assert "3 or 4 columns" in said
    assert "rounded to float32" in said
    assert "Name it kmeans_5.pt" in kmassets("convert", "c.npz", "kmeans_3.pt", fails=True)


def test_our_own_table_of_speakers_converts(kmassets):
    write_speaker_table(Path("table.npz"), {"a b": Moments(4, np.array([2.0]), np.array([1.0]))})
    kmassets("convert", "table.npz", "global_cmvn", "--speaker", "a b")
    assert json.loads(Path("global_cmvn").read_text()) == {"mean_stat": [8], "var_stat": [20], "frame_num": 4}


def test_a_transform_is_never_lost(kmassets):
    np.save("x.npy", blobs(200, 3))
    kmassets("fit", "x.npy", "-k", 4, "--apply", "global", "-o", "c.npz")
    Path("km.bin").write_text("earlier")
    assert "lose that transform" in kmassets("convert", "c.npz", "km.bin", fails=True)
    assert Path("km.bin").read_text() == "earlier"


def test_rounding_is_reported(kmassets):
    np.save("c.npy", np.full((4, 3), 0.1))
    assert "rounded to float32" in kmassets("convert", "c.npy", "km.bin")
    assert "rounded" not in kmassets("convert", "c.npy", "c.npz")


def assert_indexes(index, rows):
    """Every row is kept in order, and a query near one finds it first among eight real neighbours."""
    np.testing.assert_array_equal(index.reconstruct_n(0, index.ntotal), rows)
    np.testing.assert_array_equal(loaders.retrieve(index, rows + np.float32(1e-4))[:, 0], rows)


@pytest.mark.parametrize("source", ["logs/声 1", "logs/声 1/3_feature256"])
def test_rvc_index(kmassets, source):
    rvc_experiment("logs/声 1", frames := blobs(800, 256))
    kmassets("index", source, "-o", "logs/声 1")
    first = Path("logs/声 1/added_IVF20_Flat_nprobe_1_声 1_v1.index")
    assert_indexes(faiss.read_index(str(first)), frames)
    assert "Up to date" in kmassets("index", source, "-o", "logs/声 1")
    kmassets("index", source, "-o", "voice.index", "--threads", 1, "--memory", "100MB")
    assert Path("voice.index").read_bytes() == first.read_bytes()
    rvc_experiment("logs/声 1", blobs(400, 256))
    kmassets("index", source, "-o", "logs/声 1")
    assert [path.name for path in first.parent.glob("*.index")] == ["added_IVF10_Flat_nprobe_1_声 1_v1.index"]


def test_too_many_frames_become_cluster_centres(kmassets, monkeypatch):
    monkeypatch.setattr(retrieval, "MAX_INDEX_ROWS", 1000)
    monkeypatch.setattr(retrieval, "REPLACEMENT_CENTRES", 100)
    rvc_experiment("a", blobs(1000, 256))
    rvc_experiment("b", frames := blobs(1001, 256))
    kmassets("index", "a", "-o", "a")
    assert faiss.read_index("a/added_IVF25_Flat_nprobe_1_a_v1.index").ntotal == 1000
    assert "100 cluster centres of its 1,001 frames" in kmassets("index", "b", "-o", "b")
    index = faiss.read_index("b/added_IVF2_Flat_nprobe_1_b_v1.index")
    # A frame lies about 256 from the middle of its group, and 512 from another frame of it.
    assert reference.inertia(frames, index.reconstruct_n(0, 100)) < 256


def test_so_vits_index(kmassets):
    speakers = {"zoe": blobs(300, 8, 1), "派蒙": blobs(20, 8, 2), "al": blobs(500, 8, 3)}
    so_vits_project(speakers)
    command = "index", "dataset/44k", "--config", "configs/config.json", "-o", "logs/44k"
    kmassets(*command)
    indexes = so_vits_indexes("logs/44k/feature_and_index.pkl")
    assert list(indexes) == [0, 1, 2]
    for number, frames in enumerate(speakers.values()):
        assert_indexes(indexes[number], frames)
    Path("configs/config.json").write_text('{"spk": {"al": 0, "gone": 1}}')
    assert "has no frames of 'gone'" in kmassets(*command, fails=True)
    assert "does not number them: zoe, 派蒙" in kmassets(*command, "--skip-bad")
    (index,) = so_vits_indexes("logs/44k/feature_and_index.pkl").values()
    assert_indexes(index, speakers["al"])


def test_an_index_that_so_vits_could_not_search(kmassets):
    so_vits_project({"a": blobs(7, 8)})
    command = "index", "dataset/44k", "--config", "configs/config.json", "-o", "logs/44k"
    Path("configs/config.json").write_text('{"spk": {"a": 0}, "model": {"ssl_dim": 768}}')
    assert "768 columns (ssl_dim), and the features have 8" in kmassets(*command, fails=True)
    Path("configs/config.json").write_text('{"spk": {"a": 0}, "model": {"ssl_dim": 8}}')
    assert "too few for retrieval" in kmassets(*command)


def test_an_index_of_audio_needs_its_front_end(kmassets, data):
    audio = data / "speech/librispeech_test_other/367"
    assert "--front-end" in kmassets("index", audio, "-o", "a.index", fails=True)
    kmassets("index", audio, "-o", "a.index", "--front-end", "mfcc")
    kmassets("features", audio, "-o", "features")
    index = faiss.read_index("a.index")
    np.testing.assert_array_equal(index.reconstruct_n(0, index.ntotal), np.load("features/train_0_1.npy"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("dataset/44k -o out", "--config"),
        ("dataset/44k -o out/a.pkl", "--config"),
        ("dataset/44k -o out/a.index", "several speakers (a, b)"),
        ("dataset/44k -o out/a.index --config configs/config.json", "is a .pkl"),
        ("dataset/44k/a -o out --config configs/config.json", "names no speakers"),
        ("dataset -o out --config configs/config.json --speaker-pattern 44k", "none of the config's speakers"),
        ("logs/x -o out/trained.index", "'trained'"),
        ("logs/x -o out/Trained.index", "'trained'"),
        ("logs/x -o out/added_IVF1_Flat_nprobe_1_x_v2.index", "the name says v2"),
        ("logs/x -o out", "RVC takes 256"),
        ("logs/x -o out/a.index --memory 1MB", "Pass --memory"),
        ("logs/nan -o out/a.index", "0_0.npy: frame 0 of utterance 0_0 holds NaN"),
    ],
)
def test_index_refusals(kmassets, arguments, cause):
    so_vits_project({"a": blobs(40, 8), "b": blobs(40, 8)})
    rvc_experiment("logs/x", blobs(40, 8))
    rvc_experiment("logs/nan", blobs(40, 256) * np.nan)
    assert cause in kmassets("index", *arguments.split(), fails=True)
    assert not list(Path("out").glob("[!.]*"))
