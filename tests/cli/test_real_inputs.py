"""Other tools' real files through the command line, against facts that were worked out without kmassets."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import reference
from tests.user_files import read_lines

# Samples of each channel as soundfile decodes them, and the rate.
AUDIO = {
    **dict.fromkeys(["stereo.wav", "stereo.sph", "stereo.mp3"], (8000, 8000)),
    "stereo.opus": (8043, 8000),
    "big_buck_bunny_small.mp4": (254_976, 48_000),
    "mono_c0.wav": (4000, 8000),
    "mono_c0.opus": (4043, 8000),
    "common_voice_en_651325.mp3": (114_048, 48_000),
    "LJ002-0020.wav": (33_949, 22_050),
    "libri-1088-134315-0000_rvb.wav": (256_640, 16_000),
    "spk1_and_2_snt5.wav": (41_600, 16_000),
    "198-209-0000.ogg": (306_717, 22_050),
    "made_pcm24_16k.wav": (48_000, 16_000),
    "made_pcm24_44k1_stereo.wav": (132_300, 44_100),
}


def frames_of(samples, rate=16_000):
    return 1 + (round(samples * 16_000 / rate) - 400) // 160


def extracted():
    """Each listed file's name, with its samples and its frames."""
    rows = [line.split("\t") for line in Path("out/train.tsv").read_text(encoding="utf-8").splitlines()[1:]]
    lengths = map(int, Path("out/train_0_1.len").read_text().split())
    return [(Path(path).name, int(samples), length) for (path, samples), length in zip(rows, lengths, strict=True)]


def test_the_published_codebook_gives_the_known_labels(kmassets, data):
    features, model = data / "fairseq/hubert_tests/sample.large.L20.npy", data / "kmeans/km_100h_c500/km_feat_layer_20"
    kmassets("label", features, "--model", model, "-o", "out")
    (labels,) = read_lines("out/train.km")
    assert (len(labels), len(set(labels)), labels.sum()) == (596, 231, 126_162)
    assert labels[:10].tolist() == [40, 92, 92, 92, 135, 135, 135, 319, 135, 135]


def test_every_audio_format(kmassets, data):
    kmassets("features", data / "audio_formats", "-o", "out")
    assert sorted(extracted()) == sorted((name, audio[0], frames_of(*audio)) for name, audio in AUDIO.items())


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("wenet/test/resources/dataset/data.list", [68_496, 139_680]),
        ("wenet/test/resources/dataset/wav.scp", [68_496, 139_680]),
        ("wenet/test/resources/dataset", [68_496, 139_680]),
        ("lhotse/test/fixtures/libri/audio.json", [256_640]),
    ],
)
def test_lists_with_audio(kmassets, data, name, samples):
    kmassets("features", data / "lists" / name, "--root", data / "lists" / name.split("/")[0], "-o", "out")
    assert sorted(row[1:] for row in extracted()) == [(count, frames_of(count)) for count in samples]


def test_lhotse_cuts(kmassets, data):
    for cuts in (data / "lists/lhotse").rglob("cuts*.json"):
        expected = [frames_of(round(16_000 * cut["duration"])) for cut in json.loads(cuts.read_text())]
        kmassets("cmvn", cuts, "--root", data / "lists/lhotse", "-o", "out")
        assert json.loads(Path("out/cmvn.json").read_text())["total_frames"] == sum(expected)
    assert Path("out/am.mvn").exists()


@pytest.mark.parametrize("name", ["nemo/aishell_test_200.jsonl", "../fairseq/speechlm/asr/train_sample100.tsv"])
def test_a_list_whose_audio_is_elsewhere_points_to_the_root(kmassets, data, name):
    assert "--root" in kmassets("features", data / "lists" / name, "-o", "out", fails=True)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("kaldi/arks/tests/data/feats.ark", (2395, 13)),
        ("kaldi/arks/tests/data/feats_compressed.ark", (2395, 13)),
        ("kaldi/mini_librispeech2", (1987 + 693 + 969, 13)),
        ("vectors/siftsmall/siftsmall_learn_256pts.fbin", (256, 128)),
    ],
)
def test_stored_features(kmassets, data, name, shape):
    kmassets("cmvn", data / name, "-o", "out")
    statistics = json.loads(Path("out/cmvn.json").read_text())
    assert (statistics["total_frames"], len(statistics["mean_stats"])) == shape


def test_sift_vectors(kmassets, data):
    source = data / "vectors/siftsmall/siftsmall_query.fvecs"
    kmassets("fit", source, "-k", 8, "-o", "c.npy")
    kmassets("label", source, "--model", "c.npy", "-o", "out")
    rows = np.fromfile(source, "<f4").reshape(100, 129)[:, 1:]
    np.testing.assert_array_equal(
        np.concatenate(read_lines("out/train.km")), reference.nearest(rows, np.load("c.npy"))
    )
