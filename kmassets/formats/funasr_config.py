"""What FunASR's training YAML, with Hydra's ``++key=value`` overrides, says about computing CMVN statistics."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from kmassets.core.errors import InputError
from kmassets.formats.binary_file import read_head
from kmassets.formats.untrusted import parsing

MAX_YAML_BYTES = 2**20
_FRONT_ENDS = ("WavFrontend", "wav_frontend", "WavFrontendOnline")
_SAME_OPTIONS = ("window", "n_mels", "frame_length", "frame_shift", "lfr_m", "lfr_n", "dither", "snip_edges")
_OPTIONS = {name: name for name in _SAME_OPTIONS} | {"fs": "sample_rate"}
_SAMPLE_SCALES = {"true": "32768", "false": "1"}

_Table = dict[Any, Any]


class CmvnConfig(NamedTuple):
    """The settings that decide the statistics and their files."""

    data: Path
    cmvn_file: Path
    front_end: dict[str, str]
    """Options of our ``funasr`` front end, as text."""
    share: float | None
    """The share of the utterances to measure. None means all."""
    unused: list[str]
    """The keys that have no effect on the statistics."""


def read_cmvn_config(file: Path | None, overrides: Sequence[str]) -> CmvnConfig:
    """Read the settings from a YAML file and overrides. A ``model`` folder's ``config.yaml`` may stand in."""
    config = _overridden(_load(file) if file else {}, overrides)
    if "frontend" not in config and (model := _take(config.copy(), "model")) and Path(model, "config.yaml").is_file():
        config = _overridden(_load(Path(model, "config.yaml")), overrides)
    name, table = _take(config, "frontend"), config.pop("frontend_conf", None)
    if name is None and not table:
        remedy = "No model is downloaded, so give its YAML with --config-path and --config-name"
        raise InputError(file or "frontend", "there are no front-end settings", remedy)
    if name not in {None, *_FRONT_ENDS}:
        raise InputError("frontend", f"{name} is not a front end that kmassets has", "Use WavFrontend")
    if not isinstance(table, dict | None):
        raise InputError("frontend_conf", "it is not a table", "Write keys under it, as in ++frontend_conf.lfr_m=7")
    table = dict(table or {})
    given = {ours: _take(table, theirs) for theirs, ours in _OPTIONS.items()} | {"seed": _take(config, "seed")}
    upscale = (_take(table, "upsacle_samples") or "true").lower()  # FunASR's spelling.
    if upscale not in _SAMPLE_SCALES:
        raise InputError("upsacle_samples", f"it cannot be {upscale!r}", "Give true or false")
    options = {key: value for key, value in given.items() if value is not None} | {"scale": _SAMPLE_SCALES[upscale]}
    data, cmvn_file = _take(config, "train_data_set_list"), Path(_take(config, "cmvn_file") or "cmvn.json")
    if data is None:
        raise InputError("train_data_set_list", "it is not set", "Pass ++train_data_set_list=train.jsonl")
    if cmvn_file.is_dir() or cmvn_file.name.lower() == "am.mvn":
        raise InputError(cmvn_file, "cmvn_file cannot name this", "Name the JSON file: am.mvn is written beside it")
    share = _share(_take(config, "scale") or "-1")
    unused = [f"frontend_conf.{key}" for key, value in table.items() if value is not None]
    return CmvnConfig(Path(data), cmvn_file, options, share, unused + list(map(str, config)))


def _load(file: Path) -> _Table:
    path = file if file.suffix in {".yaml", ".yml"} or file.is_file() else file.with_name(f"{file.name}.yaml")
    with parsing(path, "YAML"):
        content = read_head(path, MAX_YAML_BYTES + 1)
        if len(content) > MAX_YAML_BYTES:
            raise ValueError(f"it is past the limit of {MAX_YAML_BYTES:,} bytes")
        config = yaml.safe_load(content.decode("utf-8-sig"))
    if not isinstance(config, dict):
        raise InputError(path, "is not a table of settings", "Give FunASR's training YAML")
    return config


def _overridden(config: _Table, overrides: Sequence[str]) -> _Table:
    """``key=value``, ``+key=value`` and ``++key=value`` set a dotted key, and ``~key`` removes one."""
    for override in overrides:
        dotted, equals, text = override.lstrip("+~").partition("=")
        *parents, key = dotted.split(".")
        if not key or not (equals or override.startswith("~")):
            raise InputError(repr(override), "this is not an override", "Write one such as ++cmvn_file=cmvn.json")
        table = config
        for parent in parents:
            if not isinstance(table.get(parent), dict):
                table[parent] = {}
            table = table[parent]
        if override.startswith("~"):
            table.pop(key, None)
            continue
        with parsing(Path(dotted), "a value"):  # Other text stays as it is, so that no path turns into a number.
            value = yaml.safe_load(text) if text[:1] in "{['\"" or text == "null" else text
        merges = isinstance(value, dict) and isinstance(table.get(key), dict)
        table[key] = table[key] | value if merges else value
    return config


def _take(table: _Table, key: str) -> str | None:
    """Remove a key, and give its value as text."""
    value = table.pop(key, None)
    if isinstance(value, dict | list) or "${" in str(value):
        raise InputError(key, "it is not one plain value", "Write the value itself")
    return None if value is None else str(value)


def _share(scale: str) -> float | None:
    try:
        share = float(scale)
    except ValueError:
        share = math.nan
    if math.isnan(share):
        raise InputError("scale", f"{scale!r} is not a number", "Give the share of the utterances, or -1 for all")
    return share if 0 < share < 1 else None
