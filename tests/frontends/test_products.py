"""The encoder's kernels against float64, at sizes that fill no vector, tile, panel or segment."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from kmassets.frontends.encoder.check.__main__ import sounds
from kmassets.frontends.encoder.cores import Cores
from kmassets.frontends.encoder.encoder import Encoder
from kmassets.frontends.encoder.lanes import Request
from kmassets.frontends.encoder.products.layers import CompiledLayers, nearest_precision
from tests.frontends.tiny_models import tiny

CPU = torch.device("cpu")
# Rounding leaves about 2^-10 of a factor's size in int16 and 2^-7 in int8. A Winograd step nearly doubles that.
ERRORS = {"float32": 3e-6, "16bit": 2e-3, "8bit": 6e-2}
HERE = [precision for precision in ERRORS if nearest_precision(precision) == precision]
each_precision = pytest.mark.parametrize("precision", HERE)
quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 2**31)


def noise(seed, *shapes):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def assert_close(found, expected, rows, weight, precision, terms):
    """To within the error of a sum of ``terms`` products of the factors' usual size, five times over."""
    usual = rows.square().mean().sqrt() * weight.square().mean().sqrt() * terms**0.5
    torch.testing.assert_close(found.double(), expected, rtol=1e-6, atol=float(ERRORS[precision] * (2 * usual + 1)))


@each_precision
@quick
@given(
    seeds, st.integers(1, 420), st.sampled_from([1, 10, 48, 130, 768, 1000, 1543]), st.integers(1, 150), st.booleans()
)
def test_linear_layers(precision, seed, count, columns, width, gelu):
    rows, weight, bias = noise(seed, (count, columns), (width, columns), (width,))
    layer = CompiledLayers(precision).linear(weight, bias, gelu=gelu)
    expected = functional.linear(rows.double(), weight.double(), bias.double())
    found = layer(rows)
    assert_close(found, functional.gelu(expected) if gelu else expected, rows, weight, precision, columns)
    assert torch.equal(layer(rows[count // 2 :]), found[count // 2 :])
    assert torch.equal(layer(rows.T.contiguous().T), found)


@each_precision
@quick
@given(seeds, st.integers(0, 40), st.sampled_from([(3, 2), (2, 2), (3, 1), (5, 3)]), st.sampled_from([7, 512, 800]))
def test_convolutions(precision, seed, extra, geometry, channels):
    kernel, stride = geometry
    rows, filters, bias = noise(seed, (kernel + extra, channels), (21, kernel, channels), (21,))
    found = CompiledLayers(precision).convolution(filters, bias, stride, gelu=True)(rows)
    expected = functional.conv1d(rows.double().T, filters.double().mT, bias.double(), stride).T
    assert_close(found, functional.gelu(expected), rows, filters, precision, kernel * channels)


@each_precision
@quick
@given(seeds, st.integers(0, 20), st.sampled_from([(128, 48), (19, 48), (6, 5), (2, 790)]))
def test_grouped_convolutions(precision, seed, extra, geometry):
    kernel, size = geometry
    rows, filters, bias = noise(seed, (kernel + extra, 2 * size), (2 * size, size, kernel), (2 * size,))
    found = CompiledLayers(precision).grouped_convolution(filters, bias)(rows)
    expected = functional.conv1d(rows.double().T, filters.double(), bias.double(), groups=2).T
    assert_close(found, functional.gelu(expected), rows, filters, precision, kernel * size)


@each_precision
@quick
@given(seeds, st.integers(1, 130) | st.integers(500, 1100), st.sampled_from([3, 64, 80]), st.sampled_from([0.1, 1, 8]))
def test_attention(precision, seed, count, size, sharpness):
    inputs = noise(seed, (count, 3 * 2 * size))[0] * sharpness
    parts = inputs.double().view(count, 3, 2, size).permute(1, 2, 0, 3)
    expected = functional.scaled_dot_product_attention(*parts).transpose(0, 1).flatten(1)
    found = CompiledLayers(precision).attend(inputs, 2, None, None)
    # A score's rounding error is multiplied by the size of the values.
    error = 4e-6 if precision == "float32" else 4e-4
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=error * (sharpness + sharpness**3))


@each_precision
def test_no_sum_overflows_and_no_size_of_value_is_lost(precision):
    ones = torch.ones(2, 3072)
    rows = torch.cat([ones * 1e-12, -ones * 1e12, torch.eye(2, 3072) * 1e4, ones * 0])
    weight = torch.cat([ones, -ones, torch.eye(2, 3072)])
    found, expected = CompiledLayers(precision).linear(weight, None)(rows), rows.double() @ weight.double().T
    sizes = rows.double().norm(dim=1)[:, None] * weight.double().norm(dim=1)
    tolerance = max(ERRORS[precision], 768 * 2**-24)  # Equal terms make a float32 sum round the same way each time.
    assert ((found - expected).abs() <= tolerance * sizes + 1e-18).all()


@each_precision
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_visibly(precision, value):
    rows, weight = noise(0, (9, 200), (5, 200))
    rows[4, 77] = value
    finite = CompiledLayers(precision).linear(weight, None, gelu=False)(rows).isfinite()
    assert finite.all(1).tolist() == finite.any(1).tolist() == [row != 4 for row in range(9)]


@each_precision
@pytest.mark.parametrize("name", ["base", "large", "wavlm"])
def test_threads_change_no_bit_and_frames_are_torchs(precision, name):
    model = tiny(name)
    cases = sounds([model.architecture.hop * frames + 7 for frames in (700, 90, 3)])
    alone, shared = (Encoder(model, CPU, precision, threads=threads) for threads in (1, 5))
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda case: shared(case, [2])[0], cases))
    reference = model.on_cpu(2)
    for case, found in zip(cases, together, strict=True):
        np.testing.assert_array_equal(found, alone(case, [2])[0])
        [[expected]] = reference([Request(reference.network.prepare(torch.from_numpy(case)), [2])])
        assert np.linalg.norm(found - expected) <= 2 * ERRORS[precision] * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.skipif("16bit" not in HERE, reason="this processor has no AVX2")
def test_without_vnni_8bit_means_16bit():
    """Making the layers also proves their kernels against float64."""
    code = (
        "import torch; from kmassets.frontends.encoder.encoder import layers_on, Cores; "
        "print(layers_on(torch.device('cpu'), '8bit', Cores(1)).precision)"
    )
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+64bit,+sse2,+avx,+avx2,+fma"}
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | haswell, text=True) == "16bit\n"


def test_spare_cores_help_and_busy_ones_do_not():
    cores, meeting = Cores(3), threading.Barrier(3, timeout=60)
    with cores.computing():
        assert cores.map(lambda item: (meeting.wait(), item)[1], range(6)) == list(range(6))
        with cores.computing(), cores.computing():
            assert set(cores.map(lambda _: threading.get_ident(), range(50))) == {threading.get_ident()}


def test_an_error_on_a_lent_core_reaches_the_caller_and_frees_the_core():
    cores, meeting, caller = Cores(2), threading.Barrier(2, timeout=60), threading.get_ident()

    def fail_elsewhere(_):
        meeting.wait()
        if threading.get_ident() != caller:
            raise MemoryError

    for _ in range(2):
        with pytest.raises(MemoryError):
            cores.map(fail_elsewhere, range(2))
