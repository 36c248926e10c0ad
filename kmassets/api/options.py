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
from kmassets.core.wording import suggesting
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
    """Keywords that say what a call may use, and what it may do without asking."""

    threads: int | None
    """How many processor cores to use. By default, all that the process may use."""
    memory: str | int | None
    """The most memory to use, as text such as ``"4GB"`` or in bytes. By default, half of what there is."""
    device: str
    """Where to compute: ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. The default, ``"auto"``, uses a GPU if there is one."""
    gpu_kernel: GpuKernel
    """Which code finds the nearest centroids on a GPU: ``"auto"`` (the default), ``"torch"`` or ``"triton"``."""
    ray_address: str | None
    """The address of a Ray cluster to work on, or ``"local"`` to start one here. By default, Ray is not used."""
    skip_bad: bool
    """Whether to go on without the files that cannot be read, and log them. By default, they are an error."""
    replace: bool
    """Whether to overwrite an output that another tool wrote, or that is of another kind or another corpus.

    By default, that is an error. An input is never overwritten.
    """
    reporter: Reporter | None


class InputOptions(TypedDict, total=False):
    """Keywords that describe an input."""

    split: str | None
    """The part of the corpus, such as ``"valid"``, after which files are named. By default, ``"train"``."""
    front_end: str | None
    """What turns audio into frames: ``"mfcc"``, ``"funasr"``, ``"wenet"``, ``"espnet"`` or ``"hf:MODEL:LAYER"``.

    The default is the codebook's own front end when labelling, and otherwise ``"mfcc"``.
    """
    options: Mapping[str, object] | None
    """Options of the front end, such as ``{"n_mels": 40}``. The others keep their defaults."""
    shards: int | None
    """How many consecutive parts to cut the input into, so that they can be worked on separately.

    By default there is one, or as many as stored feature shards already have.
    """
    root: PathName | None
    """The folder where a list's relative paths start.

    By default it is a manifest's root line, or else the list's folder or the current one.
    """
    manifest: PathName | None
    """The list of audio that stored feature shards were made from, which gives them ids and speakers."""
    rate: float | None
    """The frames a second of stored features that do not state it."""
    rows: tuple[int, int | None] | None
    """The rows to use of a file of vectors, as ``(first, end)``. ``end`` is excluded, and None means all the rest."""
    speaker_pattern: str | None
    """A regular expression that finds the speaker in each path. By default, the speaker is the first folder."""
    audio_column: str | None
    """The column of a table that holds or names the audio. By default, kmassets looks for it."""


class Options(InputOptions, MachineOptions, total=False):
    """The keywords of every step."""


def with_plain_numbers(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function take numpy's numbers, such as a k from ``np.arange``, as Python's, which receipts can record."""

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
    """Open the executor that the keywords of one call ask for, after refusing any unknown keyword."""
    if unknown := given.keys() - Options.__annotations__.keys():
        advice = suggesting(min(unknown), Options.__annotations__)
        raise TypeError(f"There is no keyword {min(unknown)!r}. {advice}See docs/reference.md.")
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
    """Log what was skipped or left out of a result, unless the caller prints a summary, and return the result."""
    if not given.get("reporter") and (lines := list(omissions(result.skipped, result.left_out))):
        logging.getLogger("kmassets").warning("\n".join(lines))
    return result


def optional_path(name: PathName | None) -> Path | None:
    """Turn a name into a path, and leave None as it is."""
    return None if name is None else as_path(name)


def input_of(source: Source, given: InputOptions) -> Input:
    """Gather a source and the keywords that describe it into one value."""
    path, split, nshard = source, "train", None
    if isinstance(source, Features):
        for receipt in source.ranks.values():  # Or it would stand for whatever its folder holds now.
            receipt.require_intact()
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
    """Choose the front end that the keywords name, or mfcc. ``recorded`` gives that of an earlier output."""
    return lambda: as_recorded(given.get("front_end") or "mfcc", given.get("options") or {}, recorded)


def corpus_of(source: Source, given: InputOptions, front_end: FrontEndChoice, executor: Executor) -> Corpus:
    """List the source, wherever the executor can reach it."""
    return open_anywhere(input_of(source, given), front_end, executor)
