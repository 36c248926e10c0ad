"""The options of ESPnet's default front end, under the names that its ``frontend_conf`` gives them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from kmassets.core.codebook import FrameKind
from kmassets.frontends.options import (
    CHANNELS,
    FLAG,
    SAMPLE_RATE,
    SAMPLE_RATES,
    one_of,
    option,
    override,
    real,
    require,
    whole,
)


@dataclass(frozen=True)
class EspnetOptions:
    """Every step's settings, in the order of the steps. Lengths are in samples, frequencies in Hz."""

    channels: str = option("first", CHANNELS)
    sample_rate: int = option(16000, SAMPLE_RATE)
    pcm16: bool = option(default=True, rule=FLAG)
    n_fft: int = option(512, whole(16, 2**13))
    win_length: int = option(0, whole(0, 2**13))
    hop_length: int = option(128, whole(1, 2**15))
    center: bool = option(default=True, rule=FLAG)
    window: str = option("hann", one_of("hann", "hamming", "blackman", "bartlett", "rectangular"))
    normalized: bool = option(default=False, rule=FLAG)
    n_mels: int = option(80, whole(1, 1024))
    fmin: float = option(0.0, real(0, SAMPLE_RATES[-1]))
    fmax: float = option(0.0, real(0, SAMPLE_RATES[-1]))
    htk: bool = option(default=False, rule=FLAG)

    @property
    def top_freq(self) -> float:
        """Upper edge of the last filter."""
        return self.fmax or self.sample_rate / 2


def describe_espnet(given: Mapping[str, Any]) -> FrameKind:
    """The defaults with the user's options, if they can hold together."""
    where = "front end 'espnet'"
    options = override(EspnetOptions(), given, where=where)
    nyquist = options.sample_rate / 2
    require(
        where,
        (
            options.win_length == 0 or 1 < options.win_length <= options.n_fft,
            f"a window of {options.win_length} samples does not suit an n_fft of {options.n_fft}",
            "Give a win_length from 2 to n_fft",
        ),
        (
            options.fmin + 1 <= options.top_freq <= nyquist,
            f"the filters would run from {options.fmin:g} Hz to {options.top_freq:g} Hz",
            f"Keep fmin below fmax, and both within {nyquist:g} Hz",
        ),
    )
    return FrameKind("espnet", asdict(options), options.sample_rate / options.hop_length)
