"""The keywords that the functions share, which are the commands' options, and what they stand for."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import ParamSpec, TypedDict, TypeVar

import numpy as np

from kmassets.backends.compute import Compute, GpuKernel
from kmassets.core import objects
from kmassets.core.codebook import FrameKind
from kmassets.core.files import as_path
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.elsewhere import open_anywhere
from kmassets.corpus.input import FrontEndChoice, Input
from kmassets.execution.choice import open_executor
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.frontends.kinds import as_recorded
from kmassets.stages.features import Features
from kmassets.stages.work import Result, omissions
from kmassets.store.ownership import Overwrite

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Result)
PathName = str | PathLike[str]
Source = PathName | Features
"""Audio, a list of audio or stored features, or what ``extract`` gave."""


class MachineOptions(TypedDict, total=False):
    """What a call may use, and what it may do without asking."""

    threads: int | None
    memory: str | int | None
    device: str
    gpu_kernel: GpuKernel
    ray_address: str | None
    skip_bad: bool
    replace: bool
    reporter: Reporter | None


class InputOptions(TypedDict, total=False):
    """What there is to say about an input."""

    split: str | None
    front_end: str | None
    options: Mapping[str, object] | None
    shards: int | None
    root: PathName | None
    manifest: PathName | None
    rate: float | None
    rows: tuple[int, int | None] | None
    speaker_pattern: str | None
    audio_column: str | None


class Options(InputOptions, MachineOptions, total=False):
    """Both."""


def with_plain_numbers(function: Callable[P, T]) -> Callable[P, T]:
    """Hand it Python's numbers for numpy's, such as a k out of ``np.arange``, which no receipt could record."""

    def plain(value: object) -> object:
        if type(value) is tuple:
            return tuple(map(plain, value))
        return value.item() if isinstance(value, np.generic) else value

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        return function(*map(plain, arguments), **{name: plain(value) for name, value in keywords.items()})  # type: ignore[arg-type]

    return call


@contextmanager
def executing(given: MachineOptions, most_devices: int | None = None) -> Iterator[Executor]:
    """The executor of one call."""
    if unknown := given.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no keyword {min(unknown)!r}. See docs/python.md.")
    objects.forget()
    compute = Compute.choose(
        threads=given.get("threads"),
        memory=given.get("memory"),
        device=given.get("device", "auto"),
        gpu_kernel=given.get("gpu_kernel", "auto"),
        ray_address=given.get("ray_address"),
    )
    overwrite = Overwrite.ANYTHING if given.get("replace") else Overwrite.NOTHING
    skip_bad = given.get("skip_bad", False)
    with open_executor(compute, given.get("reporter"), overwrite, skip_bad=skip_bad, most_devices=most_devices) as own:
        yield own


def announced(result: R, given: MachineOptions) -> R:
    """A caller that prints no summary still hears of what its corpus lost."""
    if not given.get("reporter") and (lines := list(omissions(result.skipped, result.left_out))):
        logging.getLogger("kmassets").warning("\n".join(lines))
    return result


def optional_path(name: PathName | None) -> Path | None:
    """As a path, if it was given."""
    return None if name is None else as_path(name)


def input_of(source: Source, given: InputOptions) -> Input:
    """The source with all that was said of it."""
    path, split, nshard = source, "train", None
    if isinstance(source, Features):
        path, split, nshard = source.path, source.source.split, source.source.nshard
    elif not isinstance(source, str | PathLike):
        remedy = "Give a path or Features. To label an array, use Codebook.label"
        raise TypeError(f"The source is of type {type(source).__name__}. {remedy}.")
    return Input(
        as_path(path),  # type: ignore[arg-type]
        given.get("split") or split,
        bool(given.get("front_end") or given.get("options")),
        nshard if given.get("shards") is None else given["shards"],
        optional_path(given.get("root")),
        given.get("rows"),
        optional_path(given.get("manifest")),
        given.get("rate"),
        given.get("speaker_pattern"),
        given.get("audio_column"),
    )


def front_end_of(given: InputOptions, recorded: Callable[[], FrameKind | None] = lambda: None) -> FrontEndChoice:
    """The one that is named, or mfcc. ``recorded`` gives the one behind the output at hand."""
    return lambda: as_recorded(given.get("front_end") or "mfcc", given.get("options") or {}, recorded)


def corpus_of(source: Source, given: InputOptions, front_end: FrontEndChoice, executor: Executor) -> Corpus:
    """List the source, wherever the executor can reach it."""
    return open_anywhere(input_of(source, given), front_end, executor)
