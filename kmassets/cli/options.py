"""The options that several commands share, and the values that they stand for."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kmassets.core.errors import InputError

if TYPE_CHECKING:
    from kmassets.core.model import FrameKind
    from kmassets.stages.job import Job
    from kmassets.stages.splits import Source, Split

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path)
EFFORT = click.Choice(["quick", "standard", "thorough"], case_sensitive=False)


@dataclass(frozen=True)
class Input:
    """INPUT, and the options that describe it."""

    path: Path
    split: str | None = None
    front_end: str | None = None
    option: tuple[str, ...] = ()
    shards: int | None = None
    root: Path | None = None
    manifest: Path | None = None
    rate: float | None = None
    rows: str | None = None
    speaker_pattern: str | None = None

    def source(self) -> "Source":
        """As the stages take it."""
        from kmassets.frontends import describe
        from kmassets.stages.splits import Source

        named = self.front_end or ("mfcc" if self.option else None)
        kind = describe(named, dict(map(_key_and_value, self.option))) if named else None
        rows = self.rows and _row_range(self.rows)
        return Source(
            self.path,
            self.split or "train",
            kind,
            self.shards,
            self.root,
            rows or None,
            self.manifest,
            self.rate,
            self.speaker_pattern,
        )

    def open(self, unnamed_front_end: "Callable[[], FrameKind] | None" = None, *, job: "Job | None" = None) -> "Split":
        """List it. With a job on a cluster, stored shards may be on the nodes alone."""
        from kmassets.stages.splits import open_split

        if job and job.nodes:
            from kmassets.stages.cluster.splits import open_across

            return open_across(self.source(), job.nodes, unnamed_front_end)
        return open_split(self.source(), unnamed_front_end)


@dataclass(frozen=True)
class Machine:
    """The options that say what a command may use."""

    threads: int | None = None
    memory: str | None = None
    device: str = "auto"
    gpu_kernel: str = "auto"
    ray_address: str | None = None
    skip_bad: bool = False

    def job(self, most_devices: int | None = None) -> "Job":
        """To be used in a ``with``."""
        from kmassets.backends.compute import Compute
        from kmassets.cli.terminal import reporter
        from kmassets.stages.job import Job

        compute = Compute.choose(**{name: value for name, value in vars(self).items() if name != "skip_bad"})
        return Job(compute, reporter(), self.skip_bad, most_devices=most_devices)


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError("--option", f"{text!r} has no value", "Write one such as n_mels=40")
    return key.strip(), value.strip()


def _row_range(text: str) -> tuple[int, int | None]:
    first, colon, end = (part.strip() for part in text.partition(":"))
    if not colon or not all(part.isdecimal() for part in (first, end) if part):
        raise InputError("--rows", f"{text!r} is not a range", "Write one such as 0:1000000 or 5000:")
    return int(first or 0), int(end) if end else None


def _gathered(name: str, into: type, *parameters: Decorator) -> Decorator:
    """Add parameters to a command, which gets them as one value."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> None:  # noqa: ANN401
            value = into(**{field.name: given.pop(field.name) for field in fields(into) if field.name in given})
            command(**given, **{name: value})

        result: Command = gather
        for parameter in reversed(parameters):
            result = parameter(result)
        return result

    return decorate


_DESCRIBING = (
    click.argument("path", metavar="INPUT", type=PATH),
    click.option(
        "--front-end", metavar="F", help="mfcc, funasr, wenet or hf:MODEL:LAYER. For audio, mfcc by default."
    ),
    click.option("--shards", type=int, metavar="N", help="How many ranks to cut the input into."),
    click.option("--root", type=PATH, help="Where the relative paths of a list start."),
    click.option("--manifest", type=PATH, help="The audio list that stored shards were made from."),
    click.option(
        "--rate", type=click.FloatRange(0, min_open=True), metavar="HZ", help="Frame rate of stored features."
    ),
    click.option(
        "--speaker-pattern", metavar="REGEX", help="Finds the speaker in a path, instead of its first folder."
    ),
)
project_input = _gathered("given", Input, *_DESCRIBING)
an_input = _gathered(
    "given",
    Input,
    *_DESCRIBING,
    click.option("--option", multiple=True, metavar="KEY=VALUE", help="An option of the front end. May be repeated."),
    click.option("--split", metavar="NAME", help="The name in the files read and written. By default, train."),
    click.option("--rows", metavar="FIRST:END", help="Only these rows of a file of vectors."),
)
a_machine = _gathered(
    "machine",
    Machine,
    click.option("--threads", type=int, metavar="N", help="By default, every core that the process may use."),
    click.option("--memory", metavar="SIZE", help="Such as 4GB. By default, half of the machine's or container's."),
    click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."),
    click.option(
        "--gpu-kernel", type=click.Choice(["auto", "torch", "triton"]), default="auto", help="See docs/gpu.md."
    ),
    click.option("--ray-address", metavar="ADDRESS", help="Work on this Ray cluster; local starts one here."),
    click.option("--skip-bad", is_flag=True, help="Leave out and count inputs that cannot be read."),
)
