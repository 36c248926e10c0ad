"""Runs every command of the guides, word for word, and loads the results as each user's tool does."""

import json
import re
import shlex
import struct
from pathlib import Path

import faiss
import joblib
import numpy as np
import pytest
import soundfile
import torch
from sklearn.cluster import MiniBatchKMeans

from tests import reference, user_files
from tests.corpora import write_shards
from tests.formats.consumers import loaders
from tests.user_files import blobs, read_lines

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language=""):
    text = (DOCS / page).read_text(encoding="utf-8")
    return [
        code for kind, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE) if kind == language
    ]


@pytest.fixture
def follow(kmassets):
    def follow(page):
        for line in "".join(blocks(page)).replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line)
            assert program == "kmassets"
            kmassets(*arguments)

    return follow


@pytest.fixture
def speech(data):
    """Six recordings and their lengths."""
    return {path: soundfile.info(path).frames for path in sorted((data / "speech/librispeech_103").iterdir())[:6]}


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def funasr_recipe(speech):
    write("data/train.jsonl", (json.dumps({"key": path.stem, "source": str(path)}) for path in speech))
    write("conf/paraformer.yaml", ["frontend: WavFrontend", "frontend_conf: {n_mels: 80, lfr_m: 7, lfr_n: 6}"])


def test_every_guide_is_followed():
    assert {f"test_{page.stem.replace('-', '_')}" for page in (DOCS / "guides").iterdir()} <= set(globals())


def test_hubert(follow, speech, tmp_path):
    from tests.frontends.checkpoints import fairseq_checkpoint
    from tests.frontends.test_encoder import block_output, save_model

    paths = list(speech)
    for split, own in (("train", paths[:4]), ("valid", paths[4:])):
        write(f"data/{split}.tsv", [paths[0].parent, *(f"{path.name}\t{speech[path]}" for path in own)])
    for iteration, blocks in ("first", 6), ("second", 9):  # What fairseq's training would leave.
        model = save_model(tmp_path / "scratch", "hubert", {"num_hidden_layers": blocks})
        Path(iteration, "checkpoints").mkdir(parents=True)
        torch.save(fairseq_checkpoint(model), f"{iteration}/checkpoints/checkpoint_last.pt")
    theirs, centres = blobs(sum(lengths := [1 + (speech[path] - 400) // 320 for path in paths[:4]]), 8), blobs(5, 8, 1)
    write_shards("feat", matrices := np.split(theirs, np.cumsum(lengths)[:-1]), 2)
    published = MiniBatchKMeans(5)
    published.cluster_centers_ = centres
    joblib.dump(published, "published.bin")
    write("lab/train.km", (" ".join(map(str, line)) for line in (reference.nearest(own, centres) for own in matrices)))
    follow("guides/hubert.md")
    assert Path("checked/train.km").read_bytes() == Path("lab/train.km").read_bytes()
    assert Path("project/out/labels/valid.km").read_bytes() == Path("mfcc/labels/valid.km").read_bytes()
    for folder, split, hop, k in (
        ("mfcc", "train", 160, 100),
        ("mfcc", "valid", 160, 100),
        ("layer6", "train", 320, 500),
        ("layer6", "valid", 320, 500),
        ("layer9", "valid", 320, 500),
        ("layer9", "train", 320, 500),
    ):
        manifest, labels = (
            Path(folder, "labels", f"{split}.tsv").read_text(),
            read_lines(f"{folder}/labels/{split}.km"),
        )
        assert manifest == Path(f"data/{split}.tsv").read_text()
        samples = [int(row.split("\t")[1]) for row in manifest.splitlines()[1:]]
        assert list(map(len, labels)) == [1 + (count - 400) // hop for count in samples]
        assert Path(folder, "labels/dict.km.txt").read_text().splitlines() == [f"{unit} 1" for unit in range(k)]
    assert Path("array/train.km").read_bytes() == Path("mfcc/labels/train.km").read_bytes()
    frames = np.concatenate([np.load(f"layer9/features/train_{rank}_2.npy") for rank in range(2)])
    expected = block_output(model, soundfile.read(paths[0])[0], 9)
    np.testing.assert_allclose(frames[: len(expected)], expected, atol=1e-4 * np.abs(expected).max())
    for model in ("layer9/km.bin", "km_500.mdl", "kmeans/LibriSpeech_hubert_k500_L9.pt"):
        expected = reference.nearest(frames, joblib.load(model).cluster_centers_)
        np.testing.assert_array_equal(np.concatenate(labels), expected)
    espnet = Path("layer9/labels/espnet/train/pseudo_labels_km500.txt").read_text().splitlines()
    assert espnet[0].split() == [paths[0].stem, *map(str, labels[0])]
    units, durations = (read_lines(f"layer9/labels/train.{name}")[0] for name in ("units", "durations"))
    np.testing.assert_array_equal(np.repeat(units, durations), labels[0])


def test_language_model(follow, speech, monkeypatch, tmp_path):
    import datasets

    from benchmarks import packing
    from tests.frontends.test_encoder import save_model

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    recordings = [(path.stem, "103", path) for path in speech]
    packing.webdataset(recordings[:4], Path("corpus/train"), 2)
    packing.data_set(recordings[4:]).to_parquet("corpus/valid.parquet")
    Path("new.flac").write_bytes(recordings[5][2].read_bytes())
    save_model("hubert", "hubert", {"num_hidden_layers": 6})
    follow("guides/language-model.md")
    exec("".join(blocks("guides/language-model.md", "python")), names := {})
    corpus, model = names["corpus"], names["model"]
    assert list(corpus["train"]["id"]) == [key for key, _, _ in recordings[:4]]
    row = corpus["validation"][1]
    assert (row["id"], row["speaker"]) == recordings[5][:2]
    assert names["prompt"].tolist() == row["tokens"]
    assert len(row["tokens"]) < len(row["units"])
    assert names["units"][: len(row["units"])].tolist() == row["units"]
    assert model(names["tokens"], labels=names["tokens"]).loss < np.log(500) - 0.05  # Better than chance.


def test_voice_conversion(follow):
    speakers, voice = {"bob": blobs(10_400, 8), "alice": blobs(200, 8, 1)}, blobs(400, 768)
    user_files.so_vits_project(speakers)
    user_files.rvc_experiment("logs/alice", voice)
    follow("guides/voice-conversion.md")
    centres = user_files.so_vits_centres("logs/44k/kmeans_10000.pt")
    assert {name: len(own) for name, own in centres.items()} == {"bob": 10_000, "alice": 200}
    assert reference.inertia(speakers["bob"][:200], centres["bob"]) < 1  # Nearly every frame is its own cluster.
    indexes = user_files.so_vits_indexes("logs/44k/feature_and_index.pkl")
    indexes["rvc"] = faiss.read_index("logs/alice/added_IVF10_Flat_nprobe_1_alice_v2.index")
    for key, frames in ((0, speakers["bob"]), (1, speakers["alice"]), ("rvc", voice)):
        np.testing.assert_array_equal(loaders.retrieve(indexes[key], frames[:100])[:, 0], frames[:100])


def test_asr(follow, speech):
    funasr_recipe(speech)
    write("data/data.list", (json.dumps({"key": path.stem, "wav": str(path), "txt": ""}) for path in speech))
    matrices = {f"{speaker}-{n}": blobs(50, 13, n) + ord(speaker) for speaker in "ab" for n in range(2)}
    archive, index = b"", []
    for key, matrix in matrices.items():
        index.append(f"{key} feats.ark:{len(archive) + len(key) + 1}")
        archive += f"{key} \0BFM ".encode() + struct.pack("<BiBi", 4, 50, 4, 13) + matrix.tobytes()
    Path("feats.ark").write_bytes(archive)
    write("data/train/feats.scp", index)
    write("data/train/utt2spk", (f"{key} {key[0]}" for key in matrices))
    follow("guides/asr.md")

    counts = [1 + (samples - 400) // 160 for samples in speech.values()]
    assert json.loads(Path("funasr/cmvn.json").read_text())["total_frames"] == sum(-(-count // 6) for count in counts)
    assert np.isfinite(loaders.am_mvn(Path("funasr/am.mvn"), np.ones((1, 560)))).all()
    assert Path("data/am.mvn").read_bytes() == Path("funasr/am.mvn").read_bytes()
    assert json.loads(Path("wenet/global_cmvn").read_text())["frame_num"] == sum(counts)
    probe = blobs(3, 80)
    expected = loaders.NORMALISERS["wenet"](Path("wenet/global_cmvn"), probe)
    np.testing.assert_allclose(loaders.fairseq_statistics("gcmvn.npz", probe), expected, atol=1e-5)

    frames = np.concatenate(list(matrices.values()), dtype=np.float64)
    results = [loaders.NORMALISERS["kaldi"](Path("kaldi/cmvn.ark"), frames)]
    results.append(loaders.espnet_statistics("kaldi/feats_stats.npz", frames))
    for line, own in zip(Path("kaldi/train.cmvn.scp").read_text().splitlines(), np.split(frames, 2), strict=True):
        path, _, offset = line.split(maxsplit=1)[1].rpartition(":")
        results.append(loaders.by_matrix(loaders.kaldi_matrix(Path(path), int(offset)), own))
    for normalised in results:
        np.testing.assert_allclose([normalised.mean(axis=0), normalised.std(axis=0) - 1], 0, atol=1e-9)


def test_vector_search(follow):
    base, learn = blobs(5000, 16), (blobs(3000, 16, centres=256) + 128).astype("u1")
    user_files.vecs("base.fvecs", base)
    user_files.vecs("learn.bvecs", learn)
    follow("guides/vector-search.md")
    lists, names = np.concatenate(read_lines("lists/train.km")), {}
    np.testing.assert_array_equal(lists, reference.nearest(base, np.load("centroids.npy")))
    exec(*blocks("guides/vector-search.md", "python"), names)
    names["index"].add(base)
    sizes = [names["index"].invlists.list_size(number) for number in range(1024)]
    assert np.abs(sizes - np.bincount(lists, minlength=1024)).sum() <= 4  # faiss's float32 may flip a near tie.
    assert reference.inertia(learn, np.load("lloyd.npy")) < reference.inertia(learn, learn[:256]) / 2


def test_drop_ins(follow, speech):
    frames = blobs(2000, 8)
    user_files.fairseq_shards("feat", frames, 2)
    user_files.so_vits_project({"a": frames})
    user_files.vecs("base.fvecs", frames)
    funasr_recipe(speech)
    follow("drop-ins.md")
    expected = reference.nearest(frames[:1000], joblib.load("km.bin").cluster_centers_)
    np.testing.assert_array_equal(np.concatenate(read_lines("lab/train_0_2.km")), expected)
    assert user_files.so_vits_centres("logs/44k/kmeans_1000.pt")["a"].shape == (1000, 8)
    assert "<AddShift> 560 560" in Path("exp/am.mvn").read_text()
    assert np.load("centroids.npy").shape == (256, 8)
