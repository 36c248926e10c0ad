"""Waveform to frames. Naming a front end is cheap; only opening one loads numba or torch."""

import re
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from kmassets.core.arrays import Float32s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.wording import suggesting
from kmassets.frontends.espnet.options import EspnetOptions, describe_espnet
from kmassets.frontends.kaldi.options import PRESETS, KaldiOptions, describe_kaldi

if TYPE_CHECKING:
    from kmassets.frontends.filterbank.design import Design

FILTER_BANKS = (*PRESETS, "espnet")
"""The names of the front ends that are not encoders."""
_HUB_PAGE = re.compile(
    r"(?:hf:)?(?:https?://)?(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+).*?(?::([\d,]+))?", re.IGNORECASE
)


class FrontEnd(Protocol):
    """Turns utterances into frames. Safe to call from several threads."""

    dim: int
    sample_rate: int
    precision: str
    """What it computes in, which is the nearest to the option that the device gains from."""
    quicker: Sequence[str]
    """Precisions that a long run should mention."""
    workers: int
    """How many utterances to run at once, each on its own Python thread."""
    working_bytes: int
    """An upper estimate of the private memory that one running extraction needs."""
    shared_bytes: int
    """And of what all extractions share, such as weights."""

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        """Yield consecutive (frames, dim) blocks; return the samples decoded, per channel at the file's own rate."""


def describe(name: str, options: Mapping[str, Any] = {}) -> FrameKind:
    """Check a front end's name and options, which may be text, and fill in every option that is not given."""
    name = name.strip()
    if name.lower() in PRESETS:
        return describe_kaldi(name.lower(), options)
    if name.lower() == "espnet":
        return describe_espnet(options)
    if page := _HUB_PAGE.fullmatch(name):
        remedy = f"Write hf:{page[1]}:{page[2] or 'LAYER, with the number of a layer'}"
        raise InputError(f"front end {name!r}", "this is the address of a model's page, not its name", remedy)
    if name.lower().startswith("hf:"):
        from kmassets.frontends.encoder.options import describe_encoder

        return describe_encoder(name, options)
    if "/" in name:
        remedy = f"For an encoder, write hf:{name}{'' if name.rpartition(':')[2].isdecimal() else ':LAYER'}"
    else:
        remedy = f"{suggesting(name, FILTER_BANKS)}Use {', '.join(FILTER_BANKS)} or hf:MODEL:LAYER, "
        remedy += "which is an encoder's layer, such as hf:facebook/hubert-base-ls960:9"
    raise InputError(f"front end {name!r}", "there is no such front end", remedy)


def is_encoder(kind: FrameKind) -> bool:
    """Whether the frames come from a neural network, and so cost far more than reading the audio."""
    return kind.front_end is not None and kind.front_end not in FILTER_BANKS


def open_front_end(kind: FrameKind, *, device: str = "cpu", threads: int = 1, memory: int = sys.maxsize) -> FrontEnd:
    """Build the front end that makes frames of this kind. Only encoders use ``device`` and ``memory``."""
    if kind.front_end is None:
        raise InputError("front end", "nothing says which one made these frames", "Name one with --front-end")
    kind = describe(kind.front_end, kind.options)  # It may come from a file.
    if not is_encoder(kind):
        from kmassets.frontends.filterbank.front_end import FilterBank

        return FilterBank(design_of(kind), threads=threads)
    from kmassets.frontends.encoder.front_end import EncoderFrontEnd

    return EncoderFrontEnd(kind, device=device, threads=threads, memory=memory)


def design_of(kind: FrameKind) -> "Design":
    """The steps of a front end that is not an encoder, from what ``describe`` gave."""
    from kmassets.frontends.espnet.design import espnet_design
    from kmassets.frontends.kaldi.design import kaldi_design

    if kind.front_end in PRESETS:
        return kaldi_design(kind.front_end, KaldiOptions(**kind.options))
    return espnet_design(EspnetOptions(**kind.options))
