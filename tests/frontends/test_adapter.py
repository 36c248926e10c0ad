"""Encoders that transformers builds for us, against transformers' own loading, processor and ``hidden_states``."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file, save_file

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends import describe, open_front_end
from tests.frontends.test_encoder import LARGE, TINY, assert_close, edit_json, opened

_BOTH = {"num_attention_heads": 2, "num_hidden_layers": 2}
_CONFORMER = {"hidden_size": 32, "intermediate_size": 48, **_BOTH}
MODELS = {
    "whisper": (
        "WhisperForConditionalGeneration",
        {"d_model": 16, "num_mel_bins": 128}
        | {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")},
    ),
    "w2v-bert": ("Wav2Vec2BertModel", _CONFORMER),
    "w2v-bert tuned": ("Wav2Vec2BertForCTC", _CONFORMER | {"add_adapter": True, "vocab_size": 5}),
    "moonshine": (
        "MoonshineForConditionalGeneration",
        {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 5}
        | {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in _BOTH.items()},
    ),
    "data2vec": ("Data2VecAudioForCTC", TINY | {"num_conv_pos_embeddings": 2}),
    "conformer": ("Wav2Vec2ConformerForPreTraining", TINY),
    "rotary": ("Wav2Vec2ConformerModel", TINY | {"position_embeddings_type": "rotary"}),
    "unispeech": ("UniSpeechModel", TINY),
    "unispeech-sat": ("UniSpeechSatForCTC", TINY | LARGE),
    "sew": ("SEWForCTC", TINY | {"conv_dim": [16] * 13}),
    "sew-d": ("SEWDForCTC", TINY | {"conv_dim": [16] * 13}),
    "mms": ("Wav2Vec2ForCTC", TINY | LARGE | {"adapter_attn_dim": 4}),
    "relu": ("HubertModel", TINY | {"hidden_act": "relu"}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(name):
        torch.manual_seed(0)
        folder, model_class = tmp_path_factory.mktemp("model"), getattr(transformers, MODELS[name][0])
        model = model_class(model_class.config_class(**MODELS[name][1]))
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor.add_(0.15 * torch.randn_like(tensor))
        model.save_pretrained(folder)
        if name == "whisper":
            transformers.WhisperFeatureExtractor(128).save_pretrained(folder)
        elif name.startswith("w2v-bert"):
            transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
        else:
            transformers.Wav2Vec2FeatureExtractor(do_normalize=name not in {"relu", "moonshine"}).save_pretrained(
                folder
            )
        return folder

    return save


def hidden_states(model, samples):
    """Each layer's frames, less those that the processor's mask calls padding."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model)
    model = transformers.AutoModel.from_pretrained(model)
    inputs = extractor(samples, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
    mask = inputs["attention_mask"][0]
    count = mask[::2].sum() if model.config.model_type == "whisper" else mask.sum()
    with torch.no_grad():
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        return [own[0, :count].numpy() for own in encoder(**inputs, output_hidden_states=True).hidden_states]


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_matches_transformers(name, saved, noise, record, run):
    samples = noise[:15801]  # w2v-BERT then has a filter bank left over.
    theirs, utterance = hidden_states(saved(name), samples), record(samples)
    last = describe(f"hf:{saved(name)}:{2 + (MODELS[name][1].get('num_hidden_layers') == 3)}")
    [ours] = open_front_end(last).extract_layers(utterance, range(1, last.layer + 1))
    for layer, frames in enumerate(ours, start=1):
        assert_close(frames, theirs[layer])
    assert 0 <= last.rate - len(ours[0]) < 3  # It lasts just under a second.
    np.testing.assert_array_equal(run(opened(saved(name), 1), utterance)[0], ours[0])


@pytest.mark.slow
def test_a_published_whisper_matches_transformers(data):
    name, path = "openai/whisper-tiny", data / "speech/librispeech_103/103-1240-0000.flac"
    theirs = hidden_states(name, soundfile.read(path, dtype="float32")[0])
    [ours] = opened(name, 4).extract_layers(Utterance("a", str(path)), [1, 2, 3, 4])
    for frames, expected in zip(ours, theirs[1:], strict=True):
        assert_close(frames, expected)


@pytest.mark.parametrize(("name", "overlap", "least"), [("whisper", 0, 1), ("w2v-bert", 240, 560)])
def test_long_audio_is_chunked_and_loses_no_frame(name, overlap, least, saved, noise, record, run):
    front_end = opened(saved(name), 1, max_chunk=8000)
    frames, decoded = run(front_end, record(noise[:15000]))
    assert (len(frames), decoded) == ((15000 - least) // 320 + 1, 15000)
    chunks = noise[: 8000 + overlap], noise[8000:15000]
    assert_close(frames, np.concatenate([hidden_states(saved(name), chunk)[1] for chunk in chunks]))
    assert [len(run(front_end, record(np.zeros(length)))[0]) for length in (least - 1, least)] == [0, 1]


def test_whisper_takes_thirty_seconds_at_a_time(saved, noise, record, run):
    assert len(run(opened(saved("whisper"), 1), record(np.resize(noise, 480_001)))[0]) == 1501
    with pytest.raises(InputError, match="at most 480000 samples"):
        describe(f"hf:{saved('whisper')}:1", {"max_chunk": 480_001})


@pytest.mark.parametrize("name", ["rotary", "w2v-bert"])  # The first notes the length of its last input.
def test_threads_change_no_byte(name, saved, noise, record, run):
    utterances, alone = [record(np.resize(noise, length)) for length in (3000, 4000, 90_000)], opened(saved(name), 2)
    expected = [run(alone, utterance)[0] for utterance in utterances]
    front_end, interval = open_front_end(describe(f"hf:{saved(name)}:2"), threads=3), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda each: run(front_end, each)[0], utterances[:2] * 10 + utterances[2:]))
    finally:
        sys.setswitchinterval(interval)
    for frames, own in zip(found, expected[:2] * 10 + expected[2:], strict=True):
        np.testing.assert_array_equal(frames, own)


@pytest.mark.parametrize("precision", ["bfloat16", "16bit", "8bit"])
def test_every_product_is_ours_and_follows_the_precision(precision, saved, noise, record, run, monkeypatch):
    monkeypatch.setattr(torch.nn.Linear, "forward", None)
    rough, exact = (
        run(opened(saved("w2v-bert"), 2, precision=own), record(noise))[0] for own in (precision, "float32")
    )
    assert_close(rough, exact, 0.1)
    assert precision != "bfloat16" or not np.array_equal(rough, exact)


def test_only_what_the_layer_needs_is_loaded_and_no_code_of_the_models(saved, noise, record, run, tmp_path):
    weights = load_file(saved("whisper") / "model.safetensors")
    needed = {key: own for key, own in weights.items() if ".encoder." in key and ".layers.1." not in key}
    save_file(needed, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_bytes((saved("whisper") / "config.json").read_bytes())
    (tmp_path / "own.py").write_text("raise SystemExit")
    edit_json(tmp_path / "config.json", auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    utterance = record(noise)
    np.testing.assert_array_equal(*(run(opened(own, 1), utterance)[0] for own in (tmp_path, saved("whisper"))))
    with pytest.raises(InputError, match=r"do not load as its settings describe.*layers\.1\."):
        opened(tmp_path, 2)
    edit_json(tmp_path / "config.json", encoder_attention_heads=3)
    with pytest.raises(InputError, match="transformers cannot build the model"):
        opened(tmp_path, 1)
