"""Check every GPU path against float64, then race it. Exits with 1 if anything is wrong."""

# ruff: noqa: T201

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec

import torch

from kmassets.backends.gpu.check.cases import hard_cases, speech_like
from kmassets.backends.gpu.check.exactness import Verdicts, check_labels, check_repeatability, check_sums
from kmassets.backends.gpu.check.race import Race
from kmassets.backends.gpu.choice import Kernel
from kmassets.backends.gpu.handout import gpus_matching
from kmassets.core.errors import InputError


def _on_gpus(devices: Sequence[str], kernels: Sequence[Kernel]) -> Verdicts:
    torch.cuda.set_device(devices[0])
    for dim, k in (39, 100), (768, 200):
        print(f"\n{dim} columns, k = {k}")
        yield from check_labels(devices, kernels, hard_cases(400, dim, k))
        for kernel in kernels:
            yield from check_sums(devices, kernel, speech_like(2000, dim), k)
        yield from check_repeatability(devices, kernels, min(2**26 // dim, 400_000), dim, k)
    for count, dim, sizes in (1_000_000, 39, [100]), (500_000, 768, [500, 2000]):
        frames = speech_like(count, dim)
        for k in sizes:
            print(f"\n{count:,} frames of {dim} columns, k = {k}")
            race = Race(devices[0], kernels, frames, k, 3, print)
            yield from race.labelling()
            race.fitting()


def _on_the_cpu(kernels: Sequence[Kernel]) -> Verdicts:
    os.environ["TRITON_INTERPRET"] = "1"
    print("Small sizes, with Triton's interpreter. These times say nothing about a GPU.")
    yield from check_labels(["cpu"], kernels, hard_cases(100, 20, 24))
    for kernel in kernels:
        yield from check_sums(["cpu"], kernel, speech_like(200, 20), 8)
    yield from check_repeatability(["cpu"], ["torch"], 2000, 20, 8)
    race = Race("cpu", ["torch"], speech_like(500, 20), 4, 1, print)
    yield from race.labelling()
    race.fitting()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the check; return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m kmassets.backends.gpu.check", description=__doc__)
    choices = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cpu"]
    parser.add_argument("--device", default="cuda", choices=choices, type=str.lower, help="default: every GPU")
    device = parser.parse_args(arguments).device
    try:
        gpus = [] if device == "cpu" else list(gpus_matching(device))
    except InputError as error:
        parser.error(str(error))
    print(f"torch {torch.__version__} on {', '.join(map(torch.cuda.get_device_name, gpus)) or 'the CPU'}")
    kernels: list[Kernel] = ["torch", "triton"] if find_spec("triton") else ["torch"]
    failed = []
    try:
        for name, wrong in _on_gpus(gpus, kernels) if gpus else _on_the_cpu(kernels):
            print(f"{'WRONG' if wrong else 'ok':<7}{name}{f': {wrong:,} differ' if wrong else ''}", flush=True)
            failed += [name] if wrong else []
    except InputError as error:
        failed.append(error.cause)
    if "triton" not in kernels:
        print("\nTriton is not installed, so its kernels were not checked.")
    print(f"\nFAILED: {'; '.join(failed)}" if failed else "\nEvery check passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
