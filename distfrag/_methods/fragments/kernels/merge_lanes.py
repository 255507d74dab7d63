"""Vector operations that only the merge loop needs, as generic LLVM like those of `simd`."""

from typing import Any

from llvmlite import ir
from numba import types

from distfrag._runtime.kernels.simd import Vector, address_of, intrinsic


@intrinsic
def high_square(_: Any, vector: Any) -> Any:
    """Square int16 lanes and keep the high 16 bits of each."""
    if not (isinstance(vector, Vector) and vector.dtype == types.int16):
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wide = builder.sext(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
        high = builder.lshr(builder.mul(wide, wide), ir.Constant(wide.type, [16] * vector.lanes))
        return builder.trunc(high, args[0].type)

    return vector(vector), emit


@intrinsic
def shifted_right(_: Any, vector: Any, places: Any) -> Any:
    """Shift unsigned lanes to the right."""
    if not (isinstance(vector, Vector) and vector == places and not vector.dtype.signed):
        return None
    return vector(vector, places), lambda context, builder, _, args: builder.lshr(*args)


@intrinsic
def as_floats(_: Any, vector: Any) -> Any:
    """Read the bits of uint32 lanes as float32."""
    if not (isinstance(vector, Vector) and vector.dtype == types.uint32):
        return None
    result = Vector(types.float32, vector.lanes)
    return result(vector), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def word_pair(_: Any, words: Any, start: Any, pair: Any) -> Any:
    """Return words.flat[start + 2 pair] and the next uint32 as one uint64."""
    if not (isinstance(words, types.Array) and words.layout == "C" and words.dtype == types.uint32):
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = address_of(context, builder, words, args[0], args[1])
        pairs = builder.bitcast(first, ir.IntType(64).as_pointer())
        return builder.load(builder.gep(pairs, [args[2]]), align=4)

    return types.uint64(words, types.intp, types.intp), emit
