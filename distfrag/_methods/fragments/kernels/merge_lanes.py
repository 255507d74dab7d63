"""Vector operations that only the merge loop needs, as generic LLVM like those of `simd`."""

from llvmlite import ir
from numba import types

from distfrag._runtime.kernels.simd import Context, Lowering, Signature, Values, Vector, address_of, intrinsic


@intrinsic
def high_square(_: object, vector: Vector) -> Lowering:
    """Square int16 lanes and keep the high 16 bits of each."""
    if not (isinstance(vector, Vector) and vector.dtype == types.int16):
        return None

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        wide = builder.sext(args[0], ir.VectorType(ir.IntType(32), vector.lanes))
        high = builder.lshr(builder.mul(wide, wide), ir.Constant(wide.type, [16] * vector.lanes))
        return builder.trunc(high, args[0].type)

    return vector(vector), emit


@intrinsic
def shifted_right(_: object, vector: Vector, places: Vector) -> Lowering:
    """Shift unsigned lanes to the right."""
    if not (isinstance(vector, Vector) and vector == places and not vector.dtype.signed):
        return None
    return vector(vector, places), lambda context, builder, _, args: builder.lshr(*args)


@intrinsic
def word_pair(_: object, words: types.Array, start: types.Type, pair: types.Type) -> Lowering:
    """Return words.flat[start + 2 pair] and the next uint32 as one uint64."""
    if not (isinstance(words, types.Array) and words.layout == "C" and words.dtype == types.uint32):
        return None

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        first = address_of(context, builder, words, args[0], args[1])
        pairs = builder.bitcast(first, ir.IntType(64).as_pointer())
        return builder.load(builder.gep(pairs, [args[2]]), align=4)

    return types.uint64(words, types.intp, types.intp), emit
