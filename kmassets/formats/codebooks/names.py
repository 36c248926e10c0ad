"""The file names from which other tools, and their users, take the number of clusters, the layer or the encoder."""

import re
from pathlib import Path

from kmassets.core.codebook import Codebook, FrameKind, stream_place
from kmassets.core.errors import InputError

_ENCODERS = ("hubert", "wavlm", "wav2vec2")
_CUSTOMS = (
    rf".*?(?:_(?P<encoder>{'|'.join(_ENCODERS)}))?_k(?P<k>\d+)_L(?P<layer>\d+)\.pt",  # SpeechBrain
    r".*_L(?P<layer>\d+)_km(?P<k>\d+)\.bin",  # fairseq's published codebooks
    r"km_(?P<k>\d+)(?:_RVQ_\d+)?\.mdl",  # ESPnet
    r"kmeans_(?P<k>\d+)\.pt",  # so-vits-svc
)


def check_name(path: Path, k: int | None, kind: FrameKind | None) -> None:
    """Refuse a customary name that says what is untrue. What is not known of the codebook is taken on trust."""
    found = next(filter(None, (re.fullmatch(custom, path.name, re.IGNORECASE) for custom in _CUSTOMS)), None)
    if found is None:
        return
    stated = {key: text.lower().lstrip("0") or "0" for key, text in found.groupdict().items() if text}
    true = {} if k is None else {"k": str(k)}
    if kind and kind.front_end and "layer" in stated:
        true |= _encoder_facts(path, kind.front_end)
    wrong = sorted((key for key in true if stated.get(key, true[key]) != true[key]), key=found.start)
    if not wrong:
        return
    name = path.name
    for key in reversed(wrong):
        name = name[: found.start(key)] + true[key] + name[found.end(key) :]
    said, held = (", ".join(f"{key} = {facts[key]}" for key in wrong) for facts in (stated, true))
    raise InputError(path, f"the name says {said}, and the codebook has {held}", f"Name it {name}")


def stream_files(path: Path, consumer: str, codebook: Codebook) -> dict[str, Codebook]:
    """Each stream by the name that its consumer looks for, from the folder of ``path``, whose name is their stem."""
    if not codebook.several:
        return {path.name: codebook}
    layers, files = codebook.steps_by_layer, {}
    for stream, own in codebook.streams.items():
        (layer, step), k = stream_place(stream), len(own.centroids)
        if consumer == "speechbrain":
            if step or not layer:
                cause = f"SpeechBrain takes one codebook for each layer, and {stream} is a residual step"
                raise InputError(path, cause, "Fit without --residual, or choose another format")
            name = re.sub(r"(_k\d+)?(_L\d+)?(\.pt)?$", "", path.name, flags=re.IGNORECASE) + f"_k{k}_L{layer}.pt"
        elif consumer == "espnet" or path.suffix.lower() == ".mdl":
            stem = re.sub(r"(_\d+)?(_RVQ_\d+)?(\.mdl)?$", "", path.name, flags=re.IGNORECASE)
            name = f"L{layer}/" * (len(layers) > 1) + f"{stem}_{k}" + f"_RVQ_{step}" * (len(layers[0]) > 1) + ".mdl"
        else:
            name = f"{path.stem}.{stream}{path.suffix}"
        files[name] = own
    return files


def _encoder_facts(path: Path, front_end: str) -> dict[str, str]:
    """The layer, and the encoder's family if its own name tells it."""
    parts = re.fullmatch(r"hf:(?:.*[/\\])?(.+):(\d+)", front_end)
    if parts is None:
        cause = f"the name says an encoder's layer, and the codebook was fitted to frames of {front_end}"
        raise InputError(path, cause, "Choose a name without a layer")
    families = [family for family in _ENCODERS if family in parts[1].lower()]
    return {"layer": parts[2]} | ({"encoder": families[0]} if len(families) == 1 else {})
