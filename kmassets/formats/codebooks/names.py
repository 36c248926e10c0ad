"""The file names from which other tools, and their users, take the number of clusters, the layer or the encoder."""

import re
from pathlib import Path

from kmassets.core.codebook import FrameKind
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


def _encoder_facts(path: Path, front_end: str) -> dict[str, str]:
    """The layer, and the encoder's family if its own name tells it."""
    parts = re.fullmatch(r"hf:(?:.*[/\\])?(.+):(\d+)", front_end)
    if parts is None:
        cause = f"the name says an encoder's layer, and the codebook was fitted to frames of {front_end}"
        raise InputError(path, cause, "Choose a name without a layer")
    families = [family for family in _ENCODERS if family in parts[1].lower()]
    return {"layer": parts[2]} | ({"encoder": families[0]} if len(families) == 1 else {})
