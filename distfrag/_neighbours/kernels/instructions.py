"""The instructions of one processor that the search uses where it finds them, each beside a portable form."""

from collections.abc import Callable, Iterable

import numpy as np
from llvmlite import binding, ir
from numba import types

from distfrag._runtime.kernels.jit import inline, target_has
from distfrag._runtime.kernels.simd import (
    Context,
    Lowering,
    Signature,
    Values,
    Vector,
    call,
    convert,
    count_bits,
    intrinsic,
    load,
    magnitude,
    maximum,
    splat,
    square_root,
    store,
)

HAS_VNNI = target_has("avx512vnni")
HAS_AVX512 = target_has("avx512bw")
PANEL = 64 if HAS_AVX512 else 16  # The centres that a tile takes at once, so that its sums fit the registers.

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_PAIR_INSTRUCTIONS = {  # By the int32 lanes of a register.
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}
# For each byte, the places of its set bits, and then of the others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint16)


def _shuffled(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: Iterable[int]) -> ir.Value:
    lanes = list(lanes)
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(lanes))


def _by_registers(builder: ir.IRBuilder, emit: Callable[..., ir.Value], *vectors: ir.Value) -> ir.Value:
    """Apply `emit` to each register of some vectors, of which the first has 32-bit lanes."""
    if (lanes := vectors[0].type.count) <= (16 if HAS_AVX512 else 8):
        return emit(builder, *vectors)
    low, high = (
        [_shuffled(builder, v, v, np.split(np.arange(v.type.count), 2)[half].tolist()) for v in vectors]
        for half in (0, 1)
    )
    first, second = (_by_registers(builder, emit, *half) for half in (low, high))
    return _shuffled(builder, first, second, range(lanes))


def _by_vnni(builder: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    operand = unsigned.type if binding.llvm_version_info[0] >= 22 else total.type
    operands = builder.bitcast(unsigned, operand), builder.bitcast(signed, operand)
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, *operands)


def _by_pairs(builder: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    """Add neighbouring products in 16 bits first, which `centers_reach` keeps from saturating."""
    shorts = ir.VectorType(_I16, 2 * total.type.count)
    multiply, add_pairs = _PAIR_INSTRUCTIONS[total.type.count]
    pairs, ones = call(builder, multiply, shorts, unsigned, signed), shorts([1] * shorts.count)
    return builder.add(total, call(builder, add_pairs, total.type, pairs, ones))


def _in_16_bits(builder: ir.IRBuilder, total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    lanes = 2 * total.type.count
    shorts, words = ir.VectorType(_I16, lanes), ir.VectorType(_I32, lanes)
    left, right, eight = (
        builder.bitcast(unsigned, shorts),
        builder.bitcast(signed, shorts),
        shorts([8] * lanes),
    )
    even = builder.and_(left, shorts([255] * lanes)), builder.ashr(builder.shl(right, eight), eight)
    for a, b in (even, (builder.lshr(left, eight), builder.ashr(right, eight))):
        products = builder.mul(builder.sext(a, words), builder.sext(b, words))
        pairs = (_shuffled(builder, products, products, range(first, lanes, 2)) for first in (0, 1))
        total = builder.add(total, builder.add(*pairs))
    return total


@intrinsic
def add_byte_products(_: object, total: Vector, unsigned: Vector, signed: Vector) -> Lowering:
    """Add to each int32 lane of `total` the four products of the uint8 and int8 lanes that face it."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        if not target_has("avx2"):
            return _in_16_bits(builder, *args)
        return _by_registers(builder, _by_vnni if HAS_VNNI else _by_pairs, *args)

    return total(total, unsigned, signed), emit


@intrinsic
def _plus_neighbour(_: object, values: Vector) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        return builder.fadd(
            args[0], _shuffled(builder, args[0], args[0], (at ^ 1 for at in range(values.lanes)))
        )

    return values(values), emit


@inline
def centers_reach(values: Vector) -> Vector:
    """Return what must fit a quantised centre's 127 steps: each value and, without VNNI, each pair's sum."""
    if HAS_VNNI:
        return magnitude(values)
    return maximum(magnitude(values), magnitude(_plus_neighbour(values)))


def _root_by_estimate(builder: ir.IRBuilder, squares: ir.Value) -> ir.Value:
    floats = squares.type
    inverse = call(builder, "llvm.x86.avx512.rsqrt14.ps.512", floats, squares, floats(None), _I16(-1))
    return builder.fmul(squares, inverse)


@intrinsic
def _estimated_root(_: object, squares: Vector) -> Lowering:
    return squares(squares), lambda context, builder, _, args: _by_registers(
        builder, _root_by_estimate, *args
    )


# The roots of finite, positive float32 lanes, within ROOT_ERROR of their size.
rough_root = _estimated_root if HAS_AVX512 else square_root
ROOT_ERROR = 2.0**-13


@intrinsic
def _set_bits(_: object, word: types.Type) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        places, mask = ir.VectorType(_I8, 64), builder.bitcast(args[0], ir.VectorType(ir.IntType(1), 64))
        every = places(list(range(64)))
        return call(builder, "llvm.x86.avx512.mask.compress.v64i8", places, every, every, mask)

    return Vector(types.uint8, 64)(types.uint64), emit


def _list_at_once(listed: np.ndarray, count: int, word: np.uint64, first: int) -> int:
    store(listed, count, convert(_set_bits(word), np.uint16) + splat(np.uint16(first), 64))
    return int(count + count_bits(word))


def _list_by_bytes(listed: np.ndarray, count: int, word: np.uint64, first: int) -> int:
    if word:
        firsts = splat(np.uint16(first), 8)
        for shift in range(0, 64, 8):
            byte = word >> np.uint64(shift) & np.uint64(255)
            store(listed, count, load(_SET_BITS, 8 * np.int64(byte), 8) + firsts)
            count, firsts = count + count_bits(byte), firsts + splat(np.uint16(8), 8)
    return count


# Append `first` plus the place of each set bit to a uint16 list, and return its length. Leave 64 spare.
list_bits = inline(_list_at_once if target_has("avx512vbmi2") else _list_by_bytes)


@intrinsic
def four_sums(_: object, a: Vector, b: Vector, c: Vector, d: Vector) -> Lowering:
    """Return the sums across four vectors of 16 int32, as the lanes of one."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        def folded(left: ir.Value, right: ir.Value, picks: list[int], step: int) -> ir.Value:
            lanes = [first + pick for first in range(0, 16, 4) for pick in picks]
            return builder.add(
                *(_shuffled(builder, left, right, [at + by for at in lanes]) for by in (0, step))
            )

        pairs = [folded(args[first], args[first + 1], [0, 16, 1, 17], 2) for first in (0, 2)]
        total = folded(pairs[0], pairs[1], [0, 1, 16, 17], 2)
        for half in (8, 4):
            total = builder.add(*(_shuffled(builder, total, total, range(at, at + half)) for at in (0, half)))
        return total

    return Vector(types.int32, 4)(a, b, c, d), emit


@intrinsic
def four_fields(_: object, a: Vector, b: Vector, c: Vector, d: Vector) -> Lowering:
    """Transpose 4 x 4 squares: lane 4 g + r of result f is lane 4 g + f of the r-th vector of 16."""
    result = types.UniTuple(a, 4)

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        def mixed(left: ir.Value, right: ir.Value, picks: list[int], by: int) -> ir.Value:
            return _shuffled(builder, left, right, [at + pick + by for at in (0, 4, 8, 12) for pick in picks])

        halves = [[mixed(args[at], args[at + 1], [0, 16, 1, 17], by) for at in (0, 2)] for by in (0, 2)]
        fields = [mixed(left, right, [0, 1, 16, 17], by) for left, right in halves for by in (0, 2)]
        return context.make_tuple(builder, result, fields)

    return result(a, b, c, d), emit


@intrinsic
def least_16(_: object, vector: Vector) -> Lowering:
    """Fold floats into 16 lanes, each the least of every sixteenth lane."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        value = args[0]
        while (half := value.type.count // 2) >= 16:
            low, high = (_shuffled(builder, value, value, range(at, at + half)) for at in (0, half))
            value = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return value

    return Vector(vector.dtype, 16)(vector), emit


@intrinsic
def where_less(_: object, a: Vector, b: Vector, chosen: Vector, other: Vector) -> Lowering:
    """Return the lanes of `chosen` where the floats a < b, and elsewhere those of `other`."""
    return chosen(a, b, chosen, other), lambda context, builder, _, args: builder.select(
        builder.fcmp_ordered("<", *args[:2]), *args[2:]
    )
