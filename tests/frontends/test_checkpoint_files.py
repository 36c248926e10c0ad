"""Checkpoint files of fairseq and its relatives, read without them."""

import os
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends import describe
from tests.frontends.checkpoints import fairseq_checkpoint, fairseq_settings, fairseq_weights
from tests.frontends.test_encoder import assert_close, block_output, opened, save_model


class DictConfig:
    """Pickles as OmegaConf's containers do."""

    def __init__(self, content, parent=None):
        self._parent = parent
        self._content = {
            key: DictConfig(own, self) if isinstance(own, dict) else AnyNode(own, self) for key, own in content.items()
        }


class AnyNode:
    def __init__(self, value, parent):
        self._val, self._parent = value, parent


def args(model):
    return Namespace(**fairseq_settings(model), arch="wav2vec2", normalize=True, task="audio_pretraining")


def fine_tuned(model, **own):
    weights = fairseq_weights(model, "w2v_encoder.w2v_model.") | {"w2v_encoder.proj.weight": torch.ones(2, 32)}
    return {"cfg": {"model": {"_name": "hubert_ctc", **own}, "task": {"normalize": True}}, "model": weights}


def wavlm(model):
    own = {"relative_position_embedding": True, "gru_rel_pos": True, "max_distance": 100, "normalize": True}
    return {"cfg": fairseq_settings(model) | own, "model": fairseq_weights(model)}


def contentvec(model):
    content = fairseq_checkpoint(model, normalize=True, _name="contentvec", extractor_mode="group_norm_masked")
    predictor = "encoder.cond_layer_norm.weight_ln.weight", "encoder.layers.3.final_layer_norm.weight_ln.weight"
    return content | {"model": content["model"] | dict.fromkeys(predictor, torch.ones(32, 4))}


def s3prl(model):
    cfg = fairseq_checkpoint(model, normalize=True)["cfg"]
    return {"task_cfg": cfg["task"], "model_cfg": cfg["model"], "model_weight": fairseq_weights(model)}


FORMS = {
    "cfg": ("hubert_large", lambda model: fairseq_checkpoint(model, normalize=True)),
    "OmegaConf": (
        "hubert",
        lambda model: (own := fairseq_checkpoint(model, normalize=True)) | {"cfg": DictConfig(own["cfg"])},
    ),
    "args": ("wav2vec2", lambda model: {"args": args(model), "model": fairseq_weights(model)}),
    "fine-tuned": ("hubert_large", lambda model: fine_tuned(model, w2v_args=fairseq_checkpoint(model)["cfg"])),
    "fine-tuned from args": ("wav2vec2_large", lambda model: fine_tuned(model, w2v_args=args(model))),
    "s3prl": ("wav2vec2", s3prl),
    "WavLM": ("wavlm_large", wavlm),
    "ContentVec": ("hubert", contentvec),
}


def test_fairseqs_own_file_gives_fairseqs_own_frames(data, run):
    folder, audio = data / "fairseq/tiny_hubert", data / "fairseq/hubert_tests/6313-76958-0021.flac"
    frames, _ = run(opened(folder / "checkpoint_best.pt", 2), Utterance("a", str(audio)))
    assert_close(frames, np.load(folder / "layer2.npy"))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_model_that_its_folder_is(form, zipped, noise, record, run, tmp_path):
    model, quiet = save_model(tmp_path / "folder", FORMS[form][0]), noise / 20  # Then the epsilon matters.
    torch.save(FORMS[form][1](model), tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    normalised = torch.nn.functional.layer_norm(torch.tensor(quiet), quiet.shape).numpy()
    assert_close(run(opened(tmp_path / "a.pt", 3), record(quiet))[0], block_output(model, normalised, 3))
    assert len({describe(f"hf:{tmp_path / name}:3").options["weights"] for name in ("a.pt", "folder")}) == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_weights_a_batch_norm_and_no_projection(dtype, noise, record, run, tmp_path):
    model = save_model(tmp_path, "hubert", {"conv_pos_batch_norm": True, "conv_dim": [32] * 7}).to(dtype)
    model.feature_projection.projection = torch.nn.Identity()
    torch.save(fairseq_checkpoint(model), tmp_path / "a.pt")
    assert_close(run(opened(tmp_path / "a.pt", 2), record(noise))[0], block_output(model.float(), noise, 2))


def test_soft_vc(noise, record, run, tmp_path):
    """Its blocks are torch's own."""
    model = save_model(tmp_path, "hubert", {"hidden_size": 24, "num_attention_heads": 12})
    block = torch.nn.TransformerEncoderLayer(24, 12, 8, activation="gelu", batch_first=True).eval()
    parts = {f"feature_extractor.conv{n}": own.conv for n, own in enumerate(model.feature_extractor.conv_layers)} | {
        "feature_extractor.norm0": model.feature_extractor.conv_layers[0].layer_norm,
        "feature_projection.norm": model.feature_projection.layer_norm,
        "feature_projection.projection": model.feature_projection.projection,
        "positional_embedding": model.encoder.pos_conv_embed,
        "norm": model.encoder.layer_norm,
        "encoder.layers.0": block,
        "proj": torch.nn.Linear(24, 8),
    }
    weights = {f"module.{name}.{key}": own for name, part in parts.items() for key, own in part.state_dict().items()}
    torch.save({"hubert": weights}, tmp_path / "soft.pt")
    with torch.no_grad():
        first = model(torch.tensor(np.pad(noise, 40))[None], output_hidden_states=True).hidden_states[0]
        expected = parts["proj"](block(first))[0].numpy()
    assert_close(run(opened(tmp_path / "soft.pt", 1, pad=40, final_proj=True), record(noise))[0], expected)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), "hubert")


def test_a_fine_tuned_model_may_only_name_its_settings(model, tmp_path):
    torch.save(fine_tuned(model, w2v_args=None, w2v_path="/gone/first.pt"), tmp_path / "tuned.pt")
    torch.save(fine_tuned(model, w2v_args=None, w2v_path="/gone/first.pt"), tmp_path / "first.pt")
    with pytest.raises(InputError, match=r"only in .gone.first\.pt.*beside this one"):
        describe(f"hf:{tmp_path}/tuned.pt:3")
    torch.save(fairseq_checkpoint(model), tmp_path / "first.pt")
    assert describe(f"hf:{tmp_path}/tuned.pt:3").options["normalize"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"_name": "data2vec_audio"}, "the model is 'data2vec_audio'"),
        ({"layer_type": "conformer"}, "layer_type is 'conformer'"),
        ({"activation_fn": "gelu_accurate"}, "activation_fn is 'gelu_accurate'"),
        ({"pos_conv_depth": 5}, "pos_conv_depth is 5"),
        ({"quantize_input": True}, "quantize_input is True"),
        ({"crop_seq_to_multiple": 2}, "crop_seq_to_multiple is 2"),
        ({"relative_position_embedding": True}, "without gru_rel_pos"),
        ({"conv_feature_layers": "list(open('ran', 'w'))"}, "conv_feature_layers"),
        ({"conv_feature_layers": "[(16, 2, 2)] * 10000000000"}, "conv_feature_layers"),
        ({"encoder_layers": "${task.layers}"}, "not a positive integer"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name(setting, message, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(fairseq_checkpoint(model, **setting), "a.pt")
    with pytest.raises(InputError, match=message):
        describe("hf:a.pt:1")
    assert not (tmp_path / "ran").exists()


def test_an_unknown_part_and_bare_tensors_are_refused(model, tmp_path):
    content = fairseq_checkpoint(model)
    content["model"]["encoder.layers.0.adapter_layer.W_a"] = torch.ones(2)
    for saved, message in (content, "not computed, encoder.layers.0.adapter_layer"), (content["model"], "no settings"):
        torch.save(saved, tmp_path / "a.pt")
        with pytest.raises(InputError, match=message):
            describe(f"hf:{tmp_path}/a.pt:1")


def test_no_code_in_the_file_runs_and_torch_is_not_loaded(model, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(fairseq_checkpoint(model) | {"task_state": Call()}, tmp_path / "a.pt")
    code = "import sys, kmassets.frontends as f; f.describe(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, f"hf:{tmp_path}/a.pt:1"], text=True).split()
    assert not {"torch", "transformers", "huggingface_hub"} & set(modules)
    opened(tmp_path / "a.pt", 1)
    assert not (tmp_path / "ran").exists()


@settings(max_examples=20)
@given(kept=st.floats(0, 0.99), zipped=st.booleans())
def test_a_file_that_is_cut_short_is_refused(kept, zipped, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("cut") / "a.pt"
    torch.save(fairseq_checkpoint(model), path, _use_new_zipfile_serialization=zipped)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(InputError, match="damaged"):
        describe(f"hf:{path}:1")
