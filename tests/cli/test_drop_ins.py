import json
from pathlib import Path

import joblib
import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import MiniBatchKMeans

from kmassets.core.errors import InputError
from kmassets.formats.funasr_config import read_cmvn_config
from tests import reference
from tests.formats.consumers import loaders
from tests.user_files import blobs, fairseq_shards, read_lines, so_vits_centres, so_vits_project, vecs

FRAMES = blobs(1200, 8)
WELL_FITTED = 8.5  # With a centroid in each group, a frame's squared distance is about its 8 columns.
YAML = """\
model: Paraformer
model_conf: {ctc_weight: 0.0}
frontend: WavFrontend
frontend_conf:
    fs: 16000
    window: hamming
    n_mels: 20  # 注释
    frame_length: 25
    frame_shift: 10
    lfr_m: 1
    lfr_n: 1
    cmvn_file: null
dataset_conf:
    batch_size: 64
"""


@pytest.fixture
def drop_in(kmassets):
    return lambda line, **options: kmassets("drop-in", *line.split(), **options)


def test_fairseqs_two_steps(drop_in):
    fairseq_shards("feat", FRAMES, 3, "valid")
    output = drop_in("learn_kmeans.py feat valid 3 new/km.pt 12 --percent -1 --n_init 5 --tol=0 --max_no 7")
    assert "Not used: --n_init, --tol, --max_no_improvement." in output
    centres = joblib.load("new/km.pt").cluster_centers_
    assert reference.inertia(FRAMES, centres) < WELL_FITTED
    for name in ("valid_0_3.npy", "valid_2_3.npy"):
        Path("feat", name).unlink()
    drop_in("dump_km_label feat valid new/km.pt 3 1 lab")
    assert [path.name for path in Path("lab").glob("[!.]*")] == ["valid_1_3.km"]
    np.testing.assert_array_equal(
        read_lines("lab/valid_1_3.km"), reference.nearest(FRAMES[400:800], centres).reshape(20, 20)
    )


def test_the_sample_does_not_depend_on_the_shards(drop_in):
    for nshard in (1, 3):
        fairseq_shards("feat", FRAMES, nshard)
        output = drop_in(f"learn_kmeans feat train {nshard} km{nshard} 12 --percent 0.25 --seed 3")
        assert "300 frames" in output
        assert "Not used" not in output
    assert Path("km1").read_bytes() == Path("km3").read_bytes()


def test_the_sklearn_engine_gets_the_scripts_options(drop_in):
    fairseq_shards("feat", FRAMES, 2)
    options = {"init": "random", "max_iter": 3, "batch_size": 64, "n_init": 2, "reassignment_ratio": 0.1, "tol": 0.01}
    line = " ".join(f"--{name} {value}" for name, value in options.items())
    assert "Not used" not in drop_in(f"learn_kmeans feat train 2 km 9 --engine sklearn --seed 4 {line}")
    np.random.seed(4)  # noqa: NPY002  As the script does.
    theirs = MiniBatchKMeans(9, compute_labels=False, max_no_improvement=100, **options).fit(FRAMES)
    np.testing.assert_allclose(joblib.load("km").cluster_centers_, theirs.cluster_centers_, atol=1e-4)


def test_a_new_model_overwrites_a_rank_as_the_script_would(drop_in):
    fairseq_shards("feat", FRAMES, 2)
    for k in (3, 4):
        drop_in(f"learn_kmeans feat train 2 km{k} {k}")
    drop_in("dump_km_label feat train km3 2 0 lab")
    Path("lab/train_1_2.km").write_text("the script's\n")
    assert "train_0_2.km is still from another model" in drop_in("dump_km_label feat train km4 2 1 lab")
    assert set(Path("lab/train_1_2.km").read_text().split()) == set("0123")
    drop_in("dump_km_label feat train km4 2 1 lab --replace")
    assert [path.name for path in Path("lab").glob("*.km")] == ["train_1_2.km"]


def test_train_cluster(drop_in):
    speakers = {"派蒙 (v2)": FRAMES, "few": blobs(30, 8, 1)}
    so_vits_project(speakers)
    Path("dataset/44k/empty").mkdir()
    drop_in("train_cluster")
    shapes = {name: centres.shape for name, centres in so_vits_centres("logs/44k/kmeans_1000.pt").items()}
    assert shapes == {"派蒙 (v2)": (1000, 8), "few": (30, 8)}
    drop_in("train_cluster --dataset dataset/44k --output out -k 12")
    centres = so_vits_centres("out/kmeans_12.pt")["派蒙 (v2)"]
    assert reference.inertia(FRAMES, centres) < WELL_FITTED
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
        with pytest.warns(UserWarning, match="TORCH_FORCE"):
            labels = loaders.so_vits("out/kmeans_12.pt", FRAMES)
    np.testing.assert_array_equal(labels, reference.nearest(FRAMES, centres))


@pytest.mark.parametrize("name", ["x.fvecs", "x.bvecs", "x.npy"])
def test_distributed_kmeans(drop_in, name):
    rows = (FRAMES + 128).astype("u1" if name == "x.bvecs" else "f4")
    rows[:100] = rows[1000:] = 0
    np.save(name, rows) if name == "x.npy" else vecs(name, rows)
    output = drop_in(f"distributed_kmeans --indata {name} --i0 100 --i1 1000 --k 12 --gpu -2 --out c --port 1")
    assert "Not used: --port. To use several machines" in output
    centroids = np.load("c.npy")
    assert (centroids.shape, centroids.dtype) == ((12, 8), np.float32)
    assert reference.inertia(rows[100:1000], centroids) < WELL_FITTED + 1  # Bytes are rounded.
    output = drop_in(f"distributed_kmeans --indata {name} --i1 -1 --k 5 --niter 3 --out c.npy --store_each_iteration")
    assert "all 1,200 frames in 3 steps" in output


@pytest.fixture
def recordings(data, kmassets):  # noqa: ARG001  For its folder.
    """FunASR's list of four recordings, the last longer than its reader's limit of 20.48 s."""
    paths = sorted(
        (data / "speech/librispeech_test_other").glob("*/*.flac"), key=lambda path: soundfile.info(path).frames
    )
    paths = [*paths[:3], paths[-1]]
    lines = (
        json.dumps({"key": p.stem, "source": str(p), "source_len": soundfile.info(p).frames // 160}) for p in paths
    )
    Path("train.jsonl").write_text("\n".join(lines))
    Path("conf").mkdir()
    Path("conf/asr.yaml").write_text(YAML, encoding="utf-8-sig", newline="\r\n")
    return paths


def kaldi_fbank(path):
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type, options.mel_opts.num_bins = 0, "hamming", 20
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(16000, soundfile.read(path)[0] * 32768)
    return np.array([fbank.get_frame(frame) for frame in range(fbank.num_frames_ready)], np.float64)


def test_compute_audio_cmvn(drop_in, recordings):
    output = drop_in(
        "compute_audio_cmvn --config-path conf --config-name asr ++train_data_set_list=train.jsonl "
        "++frontend_conf.dither=0 +frontend_conf.cmvn_file=old.mvn ++dataset_conf.num_workers=0 ~model_conf"
    )
    assert "Not used: frontend_conf.cmvn_file, model, dataset_conf." in output
    frames = np.concatenate(list(map(kaldi_fbank, recordings)))
    assert json.loads(Path("cmvn.json").read_text())["total_frames"] == len(frames)
    expected = (frames - frames.mean(axis=0)) / frames.std(axis=0)
    for form, name in (("funasr", "cmvn.json"), ("am-mvn", "am.mvn")):
        np.testing.assert_allclose(loaders.NORMALISERS[form](Path(name), frames), expected, atol=1e-4)


@pytest.mark.usefixtures("recordings")
def test_a_model_folders_yaml_with_stacking_and_a_small_scale(drop_in):
    Path("conf/asr.yaml").rename("conf/config.yaml")
    output = drop_in(
        "compute_audio_cmvn ++model=conf train_data_set_list='train.jsonl' ++cmvn_file=new/1e3 ++scale=0.5 "
        '++frontend_conf={"lfr_m":7} ++frontend_conf.lfr_n=6'
    )
    assert "2 utterances" in output
    assert len(json.loads(Path("new/1e3").read_text())["mean_stats"]) == 140
    assert "<AddShift> 140 140" in Path("new/am.mvn").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("learn_kmeans feat train 2 km 3 --percent 0", "not a fraction"),
        ("learn_kmeans feat train 2 km 3 --percent 10", "not a fraction"),
        ("learn_kmeans feat train 3 km 3", "stored in 2 shards"),
        ("learn_kmeans feat train 2 km 5000", "1,200 frames"),
        ("learn_kmeans feat train 2 km 3 --engine sklearn --init best", "the library refused"),
        ("dump_km_label feat train feat/train_0_2.npy 2 2 lab", "no rank 2"),
        ("train_cluster --dataset audio", "preprocess_hubert_f0.py"),
        ("train_cluster --gpu --device cpu", "not both"),
        ("distributed_kmeans --server --indata x.npy", "--ray-address"),
        ("distributed_kmeans --client --servers a:1 --k 2", "--ray-address"),
        ("distributed_kmeans --indata feat/train_0_2.npy --k 2", "--out"),
        ("distributed_kmeans --test 1", "faiss's own tests"),
        ("compute_audio_cmvn ++model=iic/paraformer ++train_data_set_list=audio", "give its YAML"),
        ("compute_audio_cmvn ++frontend=WhisperFrontend", "WhisperFrontend is not"),
        ("compute_audio_cmvn ++frontend=WavFrontend", "train_data_set_list"),
        ("compute_audio_cmvn -cn asr ++train_data_set_list=audio ++cmvn_file=am.mvn", "cannot name this"),
        ("compute_audio_cmvn -cn asr ++train_data_set_list=audio ++frontend_conf.n_mels=x", "n_mels cannot be"),
        ("compute_audio_cmvn -cn asr ++train_data_set_list=${data}", "plain value"),
        ("compute_audio_cmvn -cn asr train.jsonl", "not an override"),
        ("compute_audio_cmvn -cn absent", "absent.yaml"),
    ],
)
def test_refusals(drop_in, line, cause):
    fairseq_shards("feat", FRAMES, 2)
    Path("audio/a").mkdir(parents=True)
    soundfile.write("audio/a/1.wav", np.zeros(800), 16000)
    Path("asr.yaml").write_text(YAML, encoding="utf-8")
    assert cause in drop_in(line, fails=True)


@settings(max_examples=200)
@given(at=st.integers(0, len(YAML)), cut=st.integers(0, 300), text=st.text("{}[]:,&*!-'\"\n a1.=~+\0", max_size=6))
def test_altered_yaml_and_overrides_give_settings_or_our_error(tmp_path, at, cut, text):
    (tmp_path / "a.yaml").write_text(YAML[:at] + text + YAML[at + cut :], encoding="utf-8")
    for override in ("seed=1", text, f"frontend_conf={text}", f"scale={text}"):
        try:
            config = read_cmvn_config(tmp_path / "a.yaml", [override, "++train_data_set_list=x"])
        except InputError:
            continue
        assert config.data == Path("x")
        assert all(isinstance(value, str) for value in config.front_end.values())
