"""The power spectrum of one frame in each vector lane, in place.

``work`` is a row of slots of one vector each. The n real samples in its slots are read as n / 2 complex ones, so a
complex FFT of half the size does the job. Where n is no power of two, up to n further slots are written.
"""

from kmassets.compiled.jit import inlined
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import Vector, fma, load, splat, store
from kmassets.core.arrays import Float32s, Int64s


@inlined
def _load_complex(work: Float32s, slot: int) -> tuple[Vector, Vector]:
    return load(work, slot * LANES), load(work, (slot + 1) * LANES)


@inlined
def _store_complex(work: Float32s, slot: int, value: tuple[Vector, Vector]) -> None:
    store(work, slot * LANES, value[0])
    store(work, (slot + 1) * LANES, value[1])


@inlined
def _twiddle(twiddles: Float32s, power: int) -> tuple[Vector, Vector]:
    return splat(twiddles[2 * power]), splat(twiddles[2 * power + 1])


@inlined
def _turn(real: Vector, imaginary: Vector, by: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
    return real * by[0] - imaginary * by[1], fma(real, by[1], imaginary * by[0])


@inlined
def _radix_2(work: Float32s, size: int, twiddles: Float32s) -> None:
    for slot in range(0, size // 2, 2):
        ar, ai = _load_complex(work, slot)
        br, bi = _load_complex(work, slot + size // 2)
        _store_complex(work, slot, (ar + br, ai + bi))
        _store_complex(work, slot + size // 2, _turn(ar - br, ai - bi, _twiddle(twiddles, slot)))


@inlined
def _radix_4(work: Float32s, size: int, span: int, twiddles: Float32s) -> None:
    """Split each transform of ``span`` slots into four, ordered as two steps of radix 2 would leave them."""
    quarter, transforms = span // 4, size // span
    for offset in range(0, quarter, 2):
        power = offset * transforms
        once, twice, thrice = _twiddle(twiddles, power), _twiddle(twiddles, 2 * power), _twiddle(twiddles, 3 * power)
        for transform in range(transforms):
            slot = transform * span + offset
            ar, ai = _load_complex(work, slot)
            br, bi = _load_complex(work, slot + quarter)
            cr, ci = _load_complex(work, slot + 2 * quarter)
            dr, di = _load_complex(work, slot + 3 * quarter)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            _store_complex(work, slot, (ar + br, ai + bi))
            _store_complex(work, slot + quarter, _turn(ar - br, ai - bi, twice))
            _store_complex(work, slot + 2 * quarter, _turn(cr + di, ci - dr, once))
            _store_complex(work, slot + 3 * quarter, _turn(cr - di, ci + dr, thrice))


@inlined
def _odd_radix(work: Float32s, size: int, span: int, radix: int, twiddles: Float32s) -> None:
    """Split each transform of ``span`` slots into ``radix``, by the plain sums of the definition."""
    part, transforms, root = span // radix, size // span, size // radix
    for transform in range(transforms):
        for offset in range(0, part, 2):
            slot = transform * span + offset
            for term in range(radix):
                _store_complex(work, size + 2 * term, _load_complex(work, slot + term * part))
            for digit in range(radix):
                (real, imaginary), power = _load_complex(work, size), 0
                for term in range(1, radix):
                    power += digit - (radix if power + digit >= radix else 0)
                    ar, ai = _load_complex(work, size + 2 * term)
                    ar, ai = _turn(ar, ai, _twiddle(twiddles, power * root))
                    real, imaginary = real + ar, imaginary + ai
                turned = _turn(real, imaginary, _twiddle(twiddles, digit * offset * transforms))
                _store_complex(work, slot + digit * part, turned)


@inlined
def power_spectrum(work: Float32s, twiddles: Float32s, bin_slots: Int64s) -> None:
    """Replace the samples by four times the power of each bin below Nyquist, bin k in slot ``bin_slots[k]``."""
    bins = len(bin_slots)
    span = 2 * bins
    if bins & -bins & 0x2AAAAAAA:  # An odd number of its factors are 2.
        _radix_2(work, 2 * bins, twiddles)
        span //= 2
    while span % 8 == 0:
        _radix_4(work, 2 * bins, span, twiddles)
        span //= 4
    radix = 3
    while span > 2:
        while span % radix:
            radix += 2
        _odd_radix(work, 2 * bins, span, radix, twiddles)
        span //= radix
    for k in range(bins // 2 + 1):
        # Bins k and -k of the complex transform hold the spectra of the even and of the odd samples.
        slot, mirror = bin_slots[k], bin_slots[bins - k if k else 0]
        ar, ai = _load_complex(work, slot)
        br, bi = _load_complex(work, mirror)
        even_real, even_imaginary = ar + br, ai - bi
        odd_real, odd_imaginary = _turn(ai + bi, br - ar, _twiddle(twiddles, k))
        real, imaginary = even_real - odd_real, even_imaginary - odd_imaginary
        store(work, mirror * LANES, fma(real, real, imaginary * imaginary))
        real, imaginary = even_real + odd_real, even_imaginary + odd_imaginary
        store(work, slot * LANES, fma(real, real, imaginary * imaginary))
