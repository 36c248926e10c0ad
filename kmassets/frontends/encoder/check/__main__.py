"""Check the encoder on a GPU against the CPU, alone and in batches, then time it. Exits with 1 on a fault."""

# ruff: noqa: T201

import argparse
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from kmassets.core.arrays import Float32s
from kmassets.core.errors import KmassetsError
from kmassets.frontends.encoder.check.models import SHAPES, random_model
from kmassets.frontends.encoder.check.race import SAMPLE_RATE, in_transformers, times_real_time
from kmassets.frontends.encoder.encoder import GPU_CALLERS, Encoder, Model, find_device
from kmassets.frontends.encoder.lanes import Request

_TOLERANCES = {"float32": 1e-4, "16bit": 5e-3, "bfloat16": 5e-2}  # Of the largest value.
_AWKWARD_LENGTHS = (400, 719, 720, 20_560, 20_880, 41_041, 300_001)  # Around one frame, and around one tile.


def sounds(lengths: Sequence[int]) -> list[Float32s]:
    """Noise whose level wanders within a sound and differs from one to the next."""
    rng = np.random.default_rng(0)
    levels = (10 ** rng.uniform(-2.5, -0.5) * (1.1 + np.sin(np.arange(n, dtype=np.float32) / 900)) for n in lengths)
    return [np.asarray(rng.standard_normal(len(level), np.float32) * level, np.float32) for level in levels]


def verdicts(
    model: Model, encoder: Encoder, tolerance: float, cases: Sequence[Float32s]
) -> Iterator[tuple[str, bool]]:
    """What was checked, and whether it holds."""
    on_cpu, layers = model.on_cpu(model.blocks), [model.blocks]
    alone = [encoder(case, layers)[0] for case in cases]
    with ThreadPoolExecutor(GPU_CALLERS) as pool:
        requests = ([Request(on_cpu.network.prepare(torch.from_numpy(case)), layers)] for case in cases)
        expected = np.concatenate([frames for [[frames]] in map(on_cpu, requests)])
        error = np.abs(np.concatenate(alone) - expected).max() / np.abs(expected).max()
        yield f"frames differ from the CPU's by {error:.1e} of the largest value", bool(error <= tolerance)
        order = np.random.default_rng(0).permutation(8 * len(cases)) % len(cases)
        same = pool.map(lambda index: np.array_equal(encoder(cases[index], layers)[0], alone[index]), order)
        yield "frames have the same bits alone and in batches", all(same)


def _check(name: str, device: torch.device, precisions: Sequence[str]) -> Iterator[tuple[str, bool]]:
    model = random_model(SHAPES[name])
    utterances = sounds(np.random.default_rng(0).integers(2 * SAMPLE_RATE, 22 * SAMPLE_RATE, 100).tolist())
    print(f"\n{name}, to layer {model.blocks}; times are for utterances of 2 to 22 s, without decoding", flush=True)
    theirs = None
    if find_spec("transformers"):
        theirs = times_real_time(in_transformers(model, device), utterances, threads=1)
        print(f"{'':<7}transformers, float32: {theirs:,.0f} times real time", flush=True)
    for precision in precisions:
        encoder = Encoder(model, device, precision)
        yield f"{precision}: the Triton kernels work", encoder.packs
        for what, holds in verdicts(model, encoder, _TOLERANCES[precision], sounds(_AWKWARD_LENGTHS)):
            yield f"{precision}: {what}", holds
        ours = times_real_time(partial(encoder, layers=[model.blocks]), 10 * utterances, GPU_CALLERS)
        ratio = f", {ours / theirs:.1f} times transformers" if theirs else ""
        print(f"{'':<7}{precision}: {ours:,.0f} times real time{ratio}", flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the check; return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m kmassets.frontends.encoder.check", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--model", nargs="+", default=["base"], choices=SHAPES, help="default: base")
    parser.add_argument("--precision", nargs="+", default=["float32", "16bit"], choices=_TOLERANCES)
    options = parser.parse_args(arguments)
    if options.device == "cpu" or not torch.cuda.is_available():
        parser.error("This check needs a GPU that torch can use.")
    failed = False
    try:
        device = find_device(options.device)
        print(f"torch {torch.__version__} on {torch.cuda.get_device_name(device)}")
        for name in options.model:
            for what, holds in _check(name, device, options.precision):
                print(f"{'ok' if holds else 'WRONG':<7}{what}", flush=True)
                failed |= not holds
    except KmassetsError as error:
        parser.exit(1, f"{error}\n")
    print("\nFAILED" if failed else "\nEvery check passed.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
