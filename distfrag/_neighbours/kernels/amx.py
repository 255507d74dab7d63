"""Intel's matrix unit (AMX), which multiplies bytes several times as fast as VNNI, to the same whole numbers.

It has eight registers of LINES lines of 64 bytes. Here four hold sums, two hold rows and two hold centres.
"""

import ctypes
import functools
import sys

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from distfrag._neighbours.kernels.quantised import WORD
from distfrag._runtime.kernels.jit import target_has
from distfrag._runtime.kernels.simd import (
    Context,
    Lowering,
    Signature,
    Values,
    address_of,
    call,
    intrinsic,
)

TILE = 32  # The rows, and the centres, that are multiplied at once.
LINES = 16
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
SHAPES = np.zeros(64, np.uint8)
SHAPES[0], SHAPES[16:32:2], SHAPES[48:56] = 1, WORD, LINES
_I8, _I64 = ir.IntType(8), ir.IntType(64)


@functools.cache
def is_usable() -> bool:
    """Linux lets a process use the unit once it has asked. Other systems and older kernels do not."""
    if not (sys.platform == "linux" and target_has("amx-int8") and target_has("avx512vnni")):
        return False
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*request) == 0)


def _emit(builder: ir.IRBuilder, name: str, *args: ir.Value | int) -> None:
    call(builder, f"llvm.x86.{name}", ir.VoidType(), *(_I8(arg) if type(arg) is int else arg for arg in args))


def _start(
    context: Context, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    return builder.bitcast(address_of(context, builder, array_type, array, index), cgutils.voidptr_t)


@intrinsic
def configure(_: object, shapes: types.Array) -> Lowering:
    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> None:
        _emit(builder, "ldtilecfg", _start(context, builder, shapes, args[0], _I64(0)))

    return types.void(shapes), emit


@intrinsic
def release(_: object) -> Lowering:
    return types.void(), lambda context, builder, _, args: _emit(builder, "tilerelease")


@intrinsic
def add_products(
    _: object, rows: types.Array, row: types.Type, centers: types.Array, halves: types.Type
) -> Lowering:
    """Add the products of TILE lines of uint8, from rows.flat[row], and of two halves of TILE centres.

    A half is LINES lines, from centers.flat[halves[h]]. Each has the next four int8 of LINES centres.
    """

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> None:
        left = _start(context, builder, rows, *args[:2])
        for row_half, center_half in np.ndindex(2, 2):
            if not center_half:
                lines = builder.gep(left, [_I64(row_half * LINES * WORD)])
                _emit(builder, "tileloadd64", 4 + row_half, lines, _I64(WORD))
            if not row_half:  # This kind of load leaves the nearest cache to the rows.
                lines = _start(
                    context, builder, centers, args[2], builder.extract_value(args[3], center_half)
                )
                _emit(builder, "tileloaddt164", 6 + center_half, lines, _I64(WORD))
            _emit(builder, "tdpbusd", 2 * row_half + center_half, 4 + row_half, 6 + center_half)

    return types.void(rows, types.intp, centers, halves), emit


@intrinsic
def take_sums(_: object, products: types.Array, first: types.Type) -> Lowering:
    """Move the sums to half of the columns of a (TILE, WORD) table of int32, from products.flat[first]."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> None:
        start = _start(context, builder, products, *args)
        for row_half, center_half in np.ndindex(2, 2):
            lines = builder.gep(start, [_I64(4 * LINES * (row_half * WORD + center_half))])
            _emit(builder, "tilestored64", 2 * row_half + center_half, lines, _I64(4 * WORD))
            _emit(builder, "tilezero", 2 * row_half + center_half)

    return types.void(products, types.intp), emit
