"""A float32 vector as wide as the processor's registers, for use inside kernels.

Vectors support ``+``, ``-`` and ``*``. Arrays must be C-contiguous, and are indexed by flat element, unchecked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from kmassets.compiled.processor import LANES

Vector = Any
"""How annotations name the vector type."""

FLOAT, INT, LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS))


def call(builder: Any, name: str, result: Any, arguments: Sequence[Any], flags: Sequence[str] = ()) -> Any:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make ``emit(builder, *values)`` callable in kernels. For a parameter of type None it gets an array's data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = zip(parameters, signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            arguments = [
                context.make_array(given)(context, builder, value).data
                if wanted is None
                else context.cast(builder, value, given, wanted)
                for wanted, given, value in values
            ]
            emitted = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.none else emitted

        def resolve(_typing_context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        resolve.__name__, resolve.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(resolve)

    return define


def pointer_to(builder: Any, data: Any, index: Any, pointee: Any) -> Any:
    """Emit the address of ``data[index]`` as a pointer to another type."""
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def repeat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """Emit a vector with ``value`` in every lane."""
    empty, zeros = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined), ir.VectorType(INT, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(empty, value, INT(0)), empty, zeros)


def constant(vector_type: Any, value: float) -> Any:
    """A vector constant with ``value`` in every lane."""
    return ir.Constant(vector_type, [value] * LANES)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Emit a hint that the cache line at ``pointer`` will be read."""
    byte = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), [byte, INT(0), INT(2), INT(1)])


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Emit ``left * right + addend``, fused where the processor can."""
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, [left, right, addend])


def polynomial(builder: Any, variable: Any, coefficients: Sequence[float]) -> Any:
    """Emit a polynomial's value. The constant term comes first."""
    value = constant(FLOATS, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = multiply_add(builder, value, variable, constant(FLOATS, coefficient))
    return value


def lesser(builder: Any, left: Any, right: Any) -> Any:
    """Emit the lane-wise minimum."""
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@instruction(VECTOR, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """A vector with one value in every lane."""
    return repeat(builder, value)


@instruction(VECTOR, None, types.int64)
def load(builder: Any, data: Any, index: Any) -> Any:
    """The values from ``index`` on of a float32 array."""
    return builder.load(pointer_to(builder, data, index, FLOATS), align=4)


@instruction(types.none, None, types.int64, VECTOR)
def store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    """Write the lanes from ``index`` on of a float32 array."""
    builder.store(vector, pointer_to(builder, data, index, FLOATS), align=4)


@instruction(VECTOR, types.int64)
def load_at(builder: Any, address: Any) -> Any:
    """The float32 values at a byte address."""
    return builder.load(builder.inttoptr(address, FLOATS.as_pointer()), align=1)


@instruction(types.none, types.int64, VECTOR)
def store_at(builder: Any, address: Any, vector: Any) -> None:
    """Write the lanes at a byte address."""
    builder.store(vector, builder.inttoptr(address, FLOATS.as_pointer()), align=1)


@instruction(VECTOR, types.int64, types.int32)
def load_first_at(builder: Any, address: Any, count: Any) -> Any:
    """The first ``count`` float32 values at a byte address, then zeros. Nothing past them is touched."""
    mask = builder.icmp_signed("<", ir.Constant(INTS, list(range(LANES))), repeat(builder, count))
    arguments = [builder.inttoptr(address, FLOATS.as_pointer()), INT(1), mask, ir.Constant(FLOATS, None)]
    return call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, arguments)


@instruction(types.none, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    """Start loading the cache line at a byte address. Any address is harmless."""
    emit_prefetch(builder, builder.inttoptr(address, FLOAT.as_pointer()))


@instruction(VECTOR, VECTOR, VECTOR, VECTOR)
def fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``."""
    return multiply_add(builder, left, right, addend)


@instruction(VECTOR, VECTOR, VECTOR)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    """Lane-wise maximum."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@instruction(VECTOR, VECTOR)
def absolute(builder: Any, vector: Any) -> Any:
    """Lane-wise magnitude."""
    return call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, [vector])


@instruction(VECTOR, VECTOR)
def add_pairs(builder: Any, vector: Any) -> Any:
    """Lanes 0 and 1 both get their sum, and so on."""
    return _add_partners(builder, vector, 1)


@instruction(VECTOR, VECTOR)
def add_fours(builder: Any, vector: Any) -> Any:
    """Every four lanes get the lane-wise sum of all fours."""
    for distance in range(4, min(LANES, 9), 4):
        vector = _add_partners(builder, vector, distance)
    return vector


def partners(builder: Any, vector: Any, distance: int) -> Any:
    """Emit the vector with each lane swapped for the one ``distance`` away, a power of two."""
    return builder.shuffle_vector(vector, vector, ir.Constant(INTS, [lane ^ distance for lane in range(LANES)]))


def _add_partners(builder: Any, vector: Any, distance: int) -> Any:
    return builder.fadd(vector, partners(builder, vector, distance))


@instruction(types.float32, VECTOR)
def total(builder: Any, vector: Any) -> Any:
    """Sum of the lanes."""
    return call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", FLOAT, [FLOAT(-0.0), vector], ["reassoc"])


@instruction(types.float32, VECTOR)
def lowest(builder: Any, vector: Any) -> Any:
    """Smallest lane. No lane may be NaN."""
    return call(builder, f"llvm.vector.reduce.fmin.v{LANES}f32", FLOAT, [vector], ["nnan", "nsz"])


@instruction(types.float32, VECTOR)
def highest(builder: Any, vector: Any) -> Any:
    """Largest lane. No lane may be NaN."""
    return call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", FLOAT, [vector], ["nnan", "nsz"])


def _define_operator(python_operator: Any, opcode: str) -> None:
    apply = instruction(VECTOR, VECTOR, VECTOR)(lambda builder, left, right: getattr(builder, opcode)(left, right))

    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202  numba compares signatures.
        return (lambda left, right: apply(left, right)) if left == right == VECTOR else None  # noqa: PLW0108

    overload(python_operator, jit_options={"forceinline": True})(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
