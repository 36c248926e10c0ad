"""Checkpoint files of fairseq, s3prl, WavLM and Soft-VC, put in the terms of a model in transformers' format."""

import ast
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kmassets.core.errors import InputError
from kmassets.frontends.encoder.tensor_files import Arrays, TensorFile, entries, opened

Settings = Mapping[Any, Any]

_MODELS = ("hubert", "wav2vec2", "contentvec", "wavlm")
_COMPUTED = {
    "activation_fn": ("gelu",),
    "layer_type": ("transformer",),
    "extractor_mode": ("default", "layer_norm", "group_norm_masked"),
    "pos_conv_depth": (1,),
    "quantize_input": (False,),
    "crop_seq_to_multiple": (1,),
}
"""The values that our network computes, of settings that are at the first of them unless a checkpoint says."""
_CONVOLUTIONS = "[(512,10,5)] + [(512,3,2)] * 4 + [(512,2,2)] * 2"
_MOST_CONVOLUTIONS = 64
_REMEDY = "Name the same model in transformers' format, or extract its features with its own code"

_NAMES = {
    r"(feature_extractor\.conv_layers\.\d+)\.0": r"\1.conv",
    r"(feature_extractor\.conv_layers\.\d+)\.2(\.1)?": r"\1.layer_norm",
    r"layer_norm": "feature_projection.layer_norm",
    r"post_extract_proj": "feature_projection.projection",
    r"encoder\.pos_conv\.[01](\.parametrizations\.weight)?": r"encoder.pos_conv_embed.conv\1",
    r"(encoder\.layers\.\d+)\.self_attn\.([qkv]_proj|out_proj)": r"\1.attention.\2",
    r"(encoder\.layers\.\d+)\.self_attn\.grep_linear": r"\1.attention.gru_rel_pos_linear",
    r"(encoder\.layers\.\d+)\.self_attn\.relative_attention_bias": r"\1.attention.rel_attn_embed",
    r"(encoder\.layers\.\d+)\.self_attn_layer_norm": r"\1.layer_norm",
    r"(encoder\.layers\.\d+)\.fc1": r"\1.feed_forward.intermediate_dense",
    r"(encoder\.layers\.\d+)\.fc2": r"\1.feed_forward.output_dense",
    r"encoder\.layers\.\d+\.final_layer_norm|encoder\.layer_norm|final_proj": r"\g<0>",
}
"""From fairseq's name of a layer to transformers'."""
_SOFT_VC_NAMES = {
    r"^feature_extractor\.conv(\d)\.": r"feature_extractor.conv_layers.\1.0.",
    r"^feature_extractor\.norm0\.": "feature_extractor.conv_layers.0.2.",
    r"^feature_projection\.norm\.": "layer_norm.",
    r"^feature_projection\.projection\.": "post_extract_proj.",
    r"^positional_embedding\.conv\.": "encoder.pos_conv.0.",
    r"^norm\.": "encoder.layer_norm.",
    r"^proj\.": "final_proj.",
    r"\.linear(\d)\.": r".fc\1.",
    r"\.norm1\.": ".self_attn_layer_norm.",
    r"\.norm2\.": ".final_layer_norm.",
}
"""From Soft-VC's to fairseq's."""


class Translated(NamedTuple):
    """What a folder in transformers' format would hold."""

    config: dict[str, Any]
    audio: dict[str, Any]
    """The options that give the model its audio as in training."""
    arrays: Arrays


def translate(path: Path) -> Translated | None:
    """Read a checkpoint file. None if it holds only tensors, with no settings to say what they are."""
    with opened(path) as file:
        if found := _settings(file):
            model, task = found
            arrays = file.arrays(file.content.get("model_weight") or file.content.get("model"))
            if inner := {name.partition("w2v_model.")[2]: own for name, own in arrays.items() if "w2v_model." in name}:
                arrays, (model, trained_on) = inner, _before_fine_tuning(path, model)
                task = {**trained_on, **task}
        elif arrays := _from_soft_vc(file):
            model, task = {"encoder_layers": sum(name.endswith("fc1.weight") for name in arrays)}, {}
        else:
            return None
    config = _config(path, model)
    # Every one of these tools normalises with torch's layer_norm.
    audio = {"normalize": task.get("normalize", False), "normalize_eps": 1e-5}
    return Translated(config, audio | {"sample_rate": task.get("sample_rate", 16000)}, _renamed(path, arrays, config))


def _settings(file: TensorFile) -> tuple[Settings, Settings] | None:
    """A checkpoint's settings of the model, and its settings of the task."""
    if "model_cfg" in file.content:
        return entries(file.content["model_cfg"]), entries(file.content.get("task_cfg"))
    return _model_and_task(file.content.get("cfg")) or _model_and_task(file.content.get("args"))


def _model_and_task(value: object) -> tuple[Settings, Settings] | None:
    """Separate the model's settings from the task's. WavLM's ``cfg`` and fairseq's ``args`` hold both together."""
    settings = entries(value)
    if model := entries(settings.get("model")):
        return model, entries(settings.get("task"))
    return (settings, settings) if settings.keys() & {"arch", "encoder_layers"} else None


def _before_fine_tuning(path: Path, model: Settings) -> tuple[Settings, Settings]:
    """Find the encoder's settings, which a fine-tuned checkpoint holds or leaves to one that it names."""
    if found := _model_and_task(model.get("w2v_args")):
        return found
    first = Path(str(model.get("w2v_path")))
    for place in filter(os.path.isfile, (first, path.parent / first.name)):
        with opened(place) as file:
            if (found := _settings(file)) and "w2v_path" not in found[0]:  # All of fairseq's files have like names.
                return found
    cause = f"the settings of its encoder are only in {first}, which it was fine-tuned from and which is not there"
    raise InputError(path, cause, "Put that file back, or beside this one")


def _from_soft_vc(file: TensorFile) -> Arrays:
    """Read Soft-VC's HuBERT, whose only settings are those in its code: fairseq's defaults."""
    stored = file.arrays(file.content.get("hubert", file.content))
    arrays: Arrays = {}
    for own, array in (
        stored.items() if any(name.endswith("feature_extractor.conv0.weight") for name in stored) else ()
    ):
        name = own.removeprefix("module.")
        for pattern, replacement in _SOFT_VC_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "in_proj_" in name:
            thirds = zip("qkv", np.split(array, 3), strict=True)
            arrays |= {name.replace("in_proj_", f"{letter}_proj."): third for letter, third in thirds}
        else:
            arrays[name] = array
    return arrays


def _config(path: Path, model: Settings) -> dict[str, Any]:
    """Put settings in transformers' terms, and refuse a model that our network would compute wrongly."""
    name = model.get("_name") or model.get("arch") or _MODELS[0]
    if name not in _MODELS:
        raise InputError(path, f"the model is {name!r}, and those that are read are {', '.join(_MODELS)}", _REMEDY)
    relative = bool(model.get("relative_position_embedding"))
    if relative and not model.get("gru_rel_pos"):
        raise InputError(
            path, "it has relative_position_embedding without gru_rel_pos, which is not computed", _REMEDY
        )
    for key, computed in _COMPUTED.items():
        if model.get(key, computed[0]) not in computed:
            cause = f"its {key} is {model[key]!r}, and only {' or '.join(map(repr, computed))} is computed"
            raise InputError(path, cause, _REMEDY)
    text = model.get("conv_feature_layers", _CONVOLUTIONS)
    try:
        _, kernels, strides = map(list, zip(*_listed(ast.parse(str(text).strip(), mode="eval").body), strict=True))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        cause = f"its conv_feature_layers, {str(text)[:80]!r}, is not a list of (channels, kernel, stride)"
        raise InputError(path, cause, _REMEDY) from error
    return {
        "model_type": "wavlm" if relative else "hubert",
        "conv_kernel": kernels,
        "conv_stride": strides,
        "feat_extract_norm": "layer" if model.get("extractor_mode") == "layer_norm" else "group",
        "do_stable_layer_norm": bool(model.get("layer_norm_first")),
        "num_hidden_layers": model.get("encoder_layers", 12),
        "num_attention_heads": model.get("encoder_attention_heads", 12),
        "layer_norm_eps": 1e-5,
    } | ({"max_bucket_distance": model.get("max_distance", 1280)} if relative else {})


def _listed(node: ast.expr) -> list[Any]:
    """The value of lists that are added and repeated. fairseq gives this text to ``eval``."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _listed(left) + _listed(right)
        case ast.BinOp(part, ast.Mult(), ast.Constant(int(times))) | ast.BinOp(
            ast.Constant(int(times)), ast.Mult(), part
        ):
            if len(once := _listed(part)) * times > _MOST_CONVOLUTIONS:
                raise ValueError("too many layers")
            return once * times
        case _:
            return list(ast.literal_eval(node))


def _renamed(path: Path, arrays: Arrays, config: dict[str, Any]) -> Arrays:
    """Give tensors transformers' names. Those of training alone are left out, and unknown ones are refused."""
    renamed = {}
    for name, array in arrays.items():
        layer, _, part = name.rpartition(".")
        block = re.match(r"encoder\.layers\.(\d+)\.", name)
        if name.startswith("encoder.cond_layer_norm.") or (block and _is_past(int(block[1]), config)):
            continue  # ContentVec's predictor, which takes a speaker's embedding.
        if layer == "encoder.pos_conv.0" and f"{layer}.running_var" in arrays:
            renamed[f"encoder.pos_conv_embed.batch_norm.{part}"] = array
        elif part == "grep_a":
            renamed[name.replace("self_attn.grep_a", "attention.gru_rel_pos_const")] = array
        elif found := next(filter(None, (re.fullmatch(pattern, layer) for pattern in _NAMES)), None):
            renamed[f"{found.expand(_NAMES[found.re.pattern])}.{part}"] = array
        elif name.startswith(("encoder.", "feature_extractor.")):
            raise InputError(path, f"its encoder has a part that is not computed, {name}", _REMEDY)
    if (norm := renamed.get("encoder.layer_norm.weight")) is None:
        raise InputError(path, "it holds no weights of an encoder", "Name a checkpoint of a whole model")
    width = config["hidden_size"] = len(norm)
    if "feature_projection.projection.weight" not in renamed:  # The convolutions are as wide as the blocks.
        renamed["feature_projection.projection.weight"] = np.eye(width, dtype=np.float32)
        renamed["feature_projection.projection.bias"] = np.zeros(width, np.float32)
    return renamed


def _is_past(block: int, config: Settings) -> bool:
    return isinstance(config["num_hidden_layers"], int) and block >= config["num_hidden_layers"]
