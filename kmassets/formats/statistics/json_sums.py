"""FunASR's ``cmvn.json`` and WeNet's ``global_cmvn``: the same raw sums, under keys that differ by a letter."""

import json
from functools import partial
from pathlib import Path

from kmassets.core.moments import Moments
from kmassets.formats.statistics.interface import StatisticsFormat
from kmassets.formats.statistics.values import from_sums, read_text, to_sums

_FUNASR_KEYS = ("mean_stats", "var_stats", "total_frames")
_WENET_KEYS = ("mean_stat", "var_stat", "frame_num")


def read(path: Path) -> Moments:
    """Read FunASR's or WeNet's JSON file of sums."""
    content = json.loads(read_text(path))
    for keys in (_FUNASR_KEYS, _WENET_KEYS):
        if keys[0] in content:
            sums, squares, count = (content[key] for key in keys)
            return from_sums(float(count), sums, squares)
    raise ValueError(f"its JSON has neither FunASR's {_FUNASR_KEYS[0]} nor WeNet's {_WENET_KEYS[0]}")


def _encode(keys: tuple[str, ...], moments: Moments) -> bytes:
    count, sums, squares = to_sums(moments)
    return f"{json.dumps(dict(zip(keys, (sums.tolist(), squares.tolist(), count), strict=True)))}\n".encode()


FUNASR = StatisticsFormat("funasr", "cmvn.json", partial(_encode, _FUNASR_KEYS))
WENET = StatisticsFormat("wenet", "global_cmvn", partial(_encode, _WENET_KEYS))
