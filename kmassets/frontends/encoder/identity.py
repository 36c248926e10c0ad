"""An encoder is known by its weights, whatever their place, their file format or the head that comes with them."""

import json
from contextlib import suppress

import numpy as np

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import KmassetsError
from kmassets.core.file_cache import recalled
from kmassets.core.torch_pickle import widened
from kmassets.frontends.encoder.checkpoint import Checkpoint
from kmassets.frontends.encoder.tensor_files import Arrays

_REVISION = 1  # Raise it when the same files would get another name.
_DECISIVE = {
    "conv_stride": None,
    "do_stable_layer_norm": False,
    "num_attention_heads": None,
    "encoder_attention_heads": None,
    "encoder_num_attention_heads": None,
    "layer_norm_eps": 1e-5,
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "activation_function": "gelu",
    "encoder_hidden_act": "gelu",
    "max_bucket_distance": 800,
    "position_embeddings_type": None,
    "rotary_embedding_base": 10000,
    "left_max_position_embeddings": 64,
    "squeeze_factor": None,
}
"""The settings that change frames without changing the shape of any tensor, and their usual values."""


def name_weights(checkpoint: Checkpoint, *, final_proj: bool) -> str:
    """A hash of the model's design and of every weight that frames depend on, as float32."""
    design = {key: value for key, usual in _DECISIVE.items() if (value := checkpoint.config.get(key, usual)) != usual}
    text = json.dumps(design, sort_keys=True)

    def hashes() -> tuple[str, str]:
        head = {name: array for name, array in checkpoint.arrays.items() if name.startswith("final_proj.")}
        rest = {name: array for name, array in checkpoint.arrays.items() if name not in head}
        return _hash(text, rest), _hash("", head)

    question = _REVISION, checkpoint.config.get("model_type"), text
    return "+".join(recalled(checkpoint.weight_files(), question, hashes, tuple[str, str])[: 1 + final_proj])


def _hash(design: str, arrays: Arrays) -> str:
    import xxhash  # Deferred: the encoder imports with numpy and torch alone.

    digest = xxhash.xxh3_64(design.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(widened(array), "<f4").data)
    return digest.hexdigest()


def agree(one: str, other: str) -> bool:
    """Whether two names of weights are of one model. That of the projection counts if both have it."""
    return all(own == theirs for own, theirs in zip(one.split("+"), other.split("+"), strict=False))


def same_weights(one: FrameKind, other: FrameKind) -> bool:
    """Whether the frames come from the same model, at any layers. Nothing is downloaded to find out.

    A record from before ``weights`` existed has only a ``revision``, which holds for one set of files.
    """
    weights, revisions = ([kind.options.get(key) for kind in (one, other)] for key in ("weights", "revision"))
    if all(weights):
        return agree(*map(str, weights))
    if not all(revisions):
        return _model(one.portable_name) == _model(other.portable_name)
    if revisions[0] == revisions[1]:
        return True
    found = [_at_hand(kind) for kind in (one, other)]
    if any(own and own.has_revision(str(theirs)) for own, theirs in zip(found, revisions[::-1], strict=True)):
        return True
    for index, own in enumerate(found):
        if own and not weights[index]:
            weights[index] = name_weights(own, final_proj=bool((one, other)[index].options.get("final_proj")))
    return all(weights) and agree(*map(str, weights))


def _at_hand(kind: FrameKind) -> Checkpoint | None:
    """The model, if it still is where and as the record says."""
    revision = str(kind.options["revision"])
    with suppress(KmassetsError):
        checkpoint = Checkpoint(_model(kind.front_end), revision, downloads=False)
        if checkpoint.has_revision(revision):
            return checkpoint
    return None


def _model(front_end: str | None) -> str:
    return str(front_end).removeprefix("hf:").rpartition(":")[0]
