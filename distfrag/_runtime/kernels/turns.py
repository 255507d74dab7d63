"""How a kernel that runs on several threads at once takes its share of the items."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext as Context
from numba.core.typing.templates import Signature

from distfrag._runtime.kernels.jit import inline
from distfrag._runtime.kernels.simd import Lowering, Values, address_of, intrinsic


@intrinsic
def add_at_once(_: object, array: types.Array, index: types.Type, amount: types.Type) -> Lowering:
    """Add to an int64 in one step that no other thread can interrupt, and return what it held.

    This thread then sees all that others wrote before they added to it.
    """

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        return builder.atomic_rmw("add", address_of(context, builder, array, *args[:2]), args[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@inline
def next_turn(turns: np.ndarray) -> range:
    """Take the next few items, or none when all are taken. `turns` holds a start, a stop and a length."""
    start = add_at_once(turns, 0, turns[2])
    return range(start, min(start + turns[2], turns[1]))
