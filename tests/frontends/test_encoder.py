import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends import describe, open_front_end
from kmassets.frontends.encoder.layers import Layers

TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "conv_dim": [16] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
MODELS = {
    "hubert": ("HubertModel", {}),
    "hubert_large": ("HubertForCTC", LARGE),
    "hubert_odd": (
        "HubertModel",
        {"conv_pos_batch_norm": True, "feat_proj_layer_norm": False, "num_conv_pos_embeddings": 9, "conv_bias": True},
    ),
    "wav2vec2": ("Wav2Vec2ForPreTraining", {}),
    "wav2vec2_large": ("Wav2Vec2Model", LARGE),
    "wavlm": ("WavLMModel", {}),
    "wavlm_large": ("WavLMModel", {**LARGE, "num_buckets": 32, "max_bucket_distance": 100}),
}


def save_model(folder, name, settings=(), **arguments):
    """A tiny model with every parameter random, so that none can be ignored unnoticed."""
    torch.manual_seed(0)
    model_class = getattr(transformers, MODELS[name][0])
    model = model_class(model_class.config_class(**TINY | MODELS[name][1] | dict(settings))).eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.15 * torch.randn_like(tensor))
    model.save_pretrained(folder, **arguments)
    return model.base_model


def block_output(model, samples, layer):
    outputs = []
    with model.encoder.layers[layer - 1].register_forward_hook(lambda *call: outputs.append(call[2])), torch.no_grad():
        model(torch.tensor(samples, dtype=torch.float32)[None])
    return (outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0])[0].numpy()


def assert_close(ours, theirs, tolerance=1e-4):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def opened(model, layer, **options):
    return open_front_end(describe(f"hf:{model}:{layer}", options))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def hubert(tmp_path):
    return save_model(tmp_path, "hubert")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("onednn", [True, False])  # Without it, the code is that of the GPU and of ARM.
def test_every_architecture_matches_transformers(name, onednn, noise, record, run, tmp_path, monkeypatch):
    if not onednn:
        monkeypatch.setattr("kmassets.frontends.encoder.layers.has_onednn", lambda *_: False)
    model, samples = save_model(tmp_path, name), np.resize(noise[:15001], 100_000)
    utterance, front_end = record(samples), opened(tmp_path, 3, normalize=False)
    frames, decoded = run(front_end, utterance)
    assert (frames.shape, decoded) == ((312, 32), 100_000)
    assert_close(frames, block_output(model, samples, 3))
    [(second, first)] = front_end.extract_layers(utterance, [2, 1])
    assert_close(first, block_output(model, samples, 1))
    np.testing.assert_array_equal(second, run(opened(tmp_path, 2, normalize=False), utterance)[0])


@pytest.mark.slow
def test_a_published_model_matches_transformers(data, run):
    name, path = "facebook/wav2vec2-base-960h", data / "speech/librispeech_103/103-1240-0000.flac"
    kind = describe(f"hf:{name}:6")
    assert (kind.rate, kind.options["normalize"], len(kind.options["revision"])) == (50, False, 40)
    assert describe(kind.front_end, kind.options) == kind
    samples = soundfile.read(path, dtype="float32")[0]
    with torch.no_grad():
        outputs = transformers.AutoModel.from_pretrained(name)(torch.tensor(samples)[None], output_hidden_states=True)
    assert_close(run(open_front_end(kind), Utterance("a", str(path)))[0], outputs.hidden_states[6][0].numpy())


@pytest.mark.parametrize("length", [16000, 12879, 12880, 4559, 400])
def test_audio_is_normalised_whole_and_then_chunked(length, noise, record, run, tmp_path):
    model, samples = save_model(tmp_path, "hubert_large"), noise[:length]
    normalised = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-5)
    expected = [block_output(model, normalised[start : start + 4240], 2) for start in range(0, length - 399, 4160)]
    frames, decoded = run(opened(tmp_path, 2, max_chunk=4000, normalize_eps=1e-5), record(samples))
    assert decoded == length
    assert_close(frames, np.concatenate(expected))


@pytest.mark.parametrize(("length", "pad"), [(16000, 40), (8640, 40), (4400, 300), (330, 40)])
def test_padding_follows_normalising_and_lies_only_at_the_ends(length, pad, noise, record, run, tmp_path):
    model, samples = save_model(tmp_path, "hubert_large"), noise[:length]
    padded = np.pad((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7), pad)
    expected = [block_output(model, padded[start : start + 4240], 2) for start in range(0, len(padded) - 399, 4160)]
    frames, decoded = run(opened(tmp_path, 2, max_chunk=4000, pad=pad), record(samples))
    assert (decoded, len(frames)) == (length, (length + 2 * pad - 80) // 320)
    assert_close(frames, np.concatenate(expected))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    save_model(folder, "hubert")
    return folder


@settings(max_examples=25, deadline=None, derandomize=True)
@given(max_chunk=st.integers(4000, 6000), length=st.integers(400, 16000))
@example(max_chunk=4160, length=4 * 4160 - 640)
@example(max_chunk=4001, length=4001)
@example(max_chunk=4160, length=4560)
def test_chunks_lose_no_frame_and_leave_short_audio_whole(max_chunk, length, base, noise, record, run):
    utterance = record(noise[:length])
    chunked, whole = (run(opened(base, 1, max_chunk=size), utterance)[0] for size in (max_chunk, 16000))
    assert len(chunked) == len(whole) == (length - 400) // 320 + 1
    assert length > max_chunk or np.array_equal(chunked, whole)


@pytest.mark.usefixtures("hubert")
@pytest.mark.parametrize(("length", "count"), [(0, 0), (399, 0), (400, 1), (720, 2)])
def test_short_silence(length, count, record, run, tmp_path):
    frames, decoded = run(opened(tmp_path, 1, normalize=True), record(np.zeros(length)))
    assert (len(frames), decoded) == (count, length)


@pytest.mark.parametrize(("model", "trained"), [("hubert", False), ("wavlm_large", True)])
def test_audio_is_normalised_as_in_training_unless_an_option_says(model, trained, tmp_path):
    save_model(tmp_path, model)
    name = f"hf:{tmp_path}:1"
    assert describe(name).options["normalize"] is trained
    (tmp_path / "processor_config.json").write_text('{"feature_extractor": {"do_normalize": true}}')
    assert describe(name).options["normalize"] is trained
    recorded = describe(name, {"normalize": not trained})
    assert describe(name, recorded.options).options["normalize"] is not trained
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False, sampling_rate=8000).save_pretrained(tmp_path)
    assert (describe(name).options["normalize"], describe(name).rate) == (False, 25)


@pytest.fixture
def offline_snapshot(tmp_path, monkeypatch):
    """The folder of me/model in the hub's cache, as `hf download` leaves it: with no record of absent files."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (references := tmp_path / "models--me--model/refs").mkdir(parents=True)
    (references / "main").write_text("a" * 40)
    return references.parent / "snapshots" / ("a" * 40)


def test_a_cached_model_with_only_a_torch_file_loads_offline(offline_snapshot, noise, record, run):
    model = save_model(offline_snapshot, "hubert")
    (offline_snapshot / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"model\.safetensors is not cached.*connection"):
        opened("me/model", 2)
    torch.save(model.state_dict(), offline_snapshot / "pytorch_model.bin")
    theirs = transformers.AutoModel.from_pretrained("me/model")
    assert_close(run(opened("me/model", 2), record(noise))[0], block_output(theirs, noise, 2))


@pytest.mark.usefixtures("offline_snapshot")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("hubert.pt", "no file of torch or safetensors"),
        ("absent.pt", "no such folder or file"),
        ("models/old/hubert", "no folder or file, and no name on the hub"),
        ("me/other", "config.json is not cached"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_for_its_real_cause(model, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hubert.pt").touch()
    with pytest.raises(InputError, match=message):
        describe(f"hf:{model}:9")


def test_contentvec_with_its_projection_from_a_torch_file(hubert, noise, record, run, tmp_path):
    with pytest.raises(InputError, match="no final_proj"):
        opened(tmp_path, 2, final_proj=True)
    hubert.final_proj = torch.nn.Linear(32, 8).requires_grad_(requires_grad=False)
    (tmp_path / "model.safetensors").unlink()
    torch.save(hubert.state_dict(), tmp_path / "pytorch_model.bin")
    expected = hubert.final_proj(torch.tensor(block_output(hubert, noise, 2))).numpy()
    assert_close(run(opened(tmp_path, 2, final_proj=True), record(noise))[0], expected)


def test_weights_in_several_files(noise, record, run, tmp_path):
    model = save_model(tmp_path, "hubert", max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_close(run(opened(tmp_path, 3), record(noise))[0], block_output(model, noise, 3))


@pytest.mark.parametrize("name", ["hubert", "wavlm_large"])
def test_bfloat16_is_close_but_another_kind(name, noise, record, run, tmp_path):
    save_model(tmp_path, name)
    rough, exact = (run(opened(tmp_path, 2, precision=dtype), record(noise))[0] for dtype in ("bfloat16", "float32"))
    assert_close(rough, exact, 0.1)
    assert np.abs(rough - exact).max() > 1e-3
    assert describe(f"hf:{tmp_path}:2", {"precision": "bfloat16"}) != describe(f"hf:{tmp_path}:2")


@pytest.mark.usefixtures("hubert")
def test_threads_change_no_byte_and_torchs_setting_is_kept(noise, record, run, tmp_path):
    utterance, before = record(np.tile(noise, 5)), torch.get_num_threads()
    alone, _ = run(opened(tmp_path, 3), utterance)
    front_end = open_front_end(describe(f"hf:{tmp_path}:3"), threads=3)
    with ThreadPoolExecutor(front_end.workers) as pool:
        for frames, _ in pool.map(lambda each: run(front_end, each), [utterance] * 9):
            np.testing.assert_array_equal(frames, alone)
    assert torch.get_num_threads() == before


def test_any_length_is_computed_in_a_few_shapes():
    shapes = set()

    def window_sums(rows):
        shapes.add(rows.shape)
        return rows.unfold(0, 5, 2).sum(2)

    for length in range(5, 1500):
        rows = torch.arange(length)[:, None]
        assert torch.equal(
            Layers(rows.device, "float32").in_tiles(window_sums, rows, window=5, hop=2), rows.unfold(0, 5, 2).sum(2)
        )
    assert len(shapes) == 8


def test_a_folder_is_known_by_its_path_and_its_weights(tmp_path, monkeypatch):
    folder = tmp_path / "my model: 2"
    save_model(folder, "hubert")
    monkeypatch.chdir(tmp_path)
    kind = describe(f"hf:{folder.name}:2")
    assert kind.front_end == f"hf:{folder.resolve()}:2"
    assert describe(kind.front_end, json.loads(json.dumps(kind.options))) == kind
    assert describe(f"hf:{shutil.copytree(folder, 'copy')}:2").options == kind.options
    weights = load_file(folder / "model.safetensors")
    save_file({key: tensor + 1 for key, tensor in weights.items()}, tmp_path / "other")
    (tmp_path / "other").replace(folder / "model.safetensors")
    assert describe(kind.front_end) != kind
    with pytest.raises(InputError, match="these are other weights"):
        open_front_end(kind)


@pytest.mark.usefixtures("hubert")
@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("hf:{}", {}, "hf:MODEL:LAYER"),
        ("hf:{}:0", {}, "from 1 to 3"),
        ("hf:{}:4", {}, "from 1 to 3"),
        ("hf:{}/absent:1", {}, "no such folder"),
        ("hf:{}:1", {"model_type": "bert"}, "hubert, wav2vec2, wavlm, whisper"),
        ("hf:{}:1", {"model_type": "wavlm", "hidden_act": "relu"}, "hidden_act is 'relu'"),
        ("hf:{}:1", {"conv_stride": [0] * 7}, "not a positive integer"),
        ("hf:{}:5", {"num_hidden_layers": 5}, "do not load as its settings describe"),
        ("hf:{}:1", {"num_attention_heads": 5}, "do not load as its settings describe"),
    ],
)
def test_refusals(name, config, message, tmp_path):
    edit_json(tmp_path / "config.json", **config)
    with pytest.raises(InputError, match=message):
        open_front_end(describe(name.format(tmp_path)))


def test_bad_weights_and_devices(hubert, noise, record, run, tmp_path):
    with pytest.raises(InputError, match="no such device"):
        open_front_end(describe(f"hf:{tmp_path}:1"), device="cuda:99")
    path = tmp_path / "model.safetensors"
    save_file({key: tensor * np.nan for key, tensor in hubert.state_dict().items()}, path)
    with pytest.raises(InputError, match="NaN or infinity"):
        run(opened(tmp_path, 1), record(noise))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="damaged"):
        opened(tmp_path, 1)
    path.unlink()
    with pytest.raises(InputError, match="no weights"):
        opened(tmp_path, 1)


@pytest.mark.usefixtures("hubert")
def test_describing_loads_no_torch(tmp_path):
    code = "import sys, kmassets.frontends as f; f.describe(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, f"hf:{tmp_path}:1"], text=True).split()
    assert not {"torch", "transformers", "numba"} & set(modules)
