"""Short vectors for numba kernels, as generic LLVM types that compile for any processor.

Vectors support ``+ - * & |`` lane by lane. A lane count is a compile-time constant. Loads and
stores take a flat index into a C-contiguous array and check no bounds.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing.templates import Signature
from numba.extending import models, overload, register_model

from distfrag._runtime.kernels.jit import target_has

intrinsic: Any = extending.intrinsic  # Callers leave out the typing context, which mypy cannot know.

HALF = np.dtype([("bits", np.uint16)], align=True)  # numba has no float16, so such arrays are viewed as this.

_I32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of `lanes` numbers of one `dtype`."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype: Any = dtype
        self.lanes = lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(name=f"Vector({dtype}, {lanes})")


# What an intrinsic returns: its signature and what emits its code, or None if it does not take these types.
Lowering: TypeAlias = tuple[Signature, Callable[..., ir.Value]] | None
Values: TypeAlias = Sequence[ir.Value]
_Combine: TypeAlias = Callable[[ir.IRBuilder, Vector, ir.Value, ir.Value], ir.Value]


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def address_of(
    context: Context, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, index: ir.Value
) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: Iterable[int]) -> ir.Value:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _less(builder: ir.IRBuilder, vector: Vector, a: ir.Value, b: ir.Value, relation: str = "<") -> ir.Value:
    if vector.is_float:
        return builder.fcmp_ordered(relation, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(relation, a, b)


def _is_flat(array: types.Type) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


def _widen_halves(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    lanes = bits.type.count
    floats, words = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(_I32, lanes)
    if target_has("f16c") or target_has("neon"):
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), lanes)), floats)
    # Move the sign and the rest to their places, then correct the exponent's bias. Finite values only.
    moved = builder.and_(
        builder.shl(builder.sext(bits, words), words([13] * lanes)), words([-0x70000001] * lanes)
    )
    return builder.fmul(builder.bitcast(moved, floats), floats([2.0**112] * lanes))


@intrinsic(prefer_literal=True)
def load(_: object, array: types.Array, index: types.Type, lanes: types.Type) -> Lowering:
    """Return array.flat[index : index + lanes], as float32 if the array is of type HALF."""
    if not (_is_flat(array) and isinstance(lanes, types.IntegerLiteral)):
        return None
    is_half = isinstance(array.dtype, types.Record)
    stored = Vector(types.uint16 if is_half else array.dtype, lanes.literal_value)
    vector = Vector(types.float32, stored.lanes) if is_half else stored

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        address = address_of(context, builder, array, args[0], args[1])
        value = builder.load(builder.bitcast(address, context.get_value_type(stored).as_pointer()), align=1)
        return _widen_halves(builder, value) if is_half else value

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(_: object, array: types.Array, index: types.Type, vector: Vector) -> Lowering:
    """Set array.flat[index : index + lanes]."""
    if not (_is_flat(array) and array.dtype == vector.dtype):
        return None

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> None:
        address = address_of(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(_: object, array: types.Array, index: types.Type) -> Lowering:
    """Hint that array.flat[index] will be read soon. The index may be out of bounds."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> None:
        address = builder.bitcast(address_of(context, builder, array, args[0], args[1]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.intp), emit


def _repeated(context: Context, builder: ir.IRBuilder, vector: Vector, value: ir.Value) -> ir.Value:
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    return _pick(builder, builder.insert_element(blank, value, _I32(0)), [0] * vector.lanes)


@intrinsic(prefer_literal=True)
def splat(_: object, value: types.Type, lanes: types.Type) -> Lowering:
    """Return a vector with `value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(vector.dtype, lanes), lambda context, builder, _, args: _repeated(
        context, builder, vector, args[0]
    )


@intrinsic
def splat_like(_: object, value: types.Type, vector: Vector) -> Lowering:
    """Return a vector of the type of another, with `value` in every lane."""
    return vector(vector.dtype, vector), lambda context, builder, _, args: _repeated(
        context, builder, vector, args[0]
    )


@intrinsic
def convert(_: object, vector: Vector, dtype: types.NumberClass) -> Lowering:
    """Convert each lane to a NumPy scalar type, as a C cast would."""
    old, result = vector.dtype, Vector(dtype.instance_type, vector.lanes)
    new = result.dtype
    if vector.is_float and result.is_float:
        cast = "fpext" if new.bitwidth > old.bitwidth else "fptrunc"
    elif vector.is_float:
        cast = "fptosi" if new.signed else "fptoui"
    elif result.is_float:
        cast = "sitofp" if old.signed else "uitofp"
    else:
        cast = "trunc" if new.bitwidth < old.bitwidth else "sext" if old.signed else "zext"

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        target = context.get_value_type(result)
        return args[0] if target == args[0].type else getattr(builder, cast)(args[0], target)

    return result(vector, dtype), emit


def _lanewise(combine: _Combine) -> Any:
    @intrinsic
    def apply(_: object, a: Vector, b: Vector) -> Lowering:
        if not (isinstance(a, Vector) and a == b):
            return None
        return a(a, b), lambda context, builder, _, args: combine(builder, a, *args)

    return apply


def _across(combine: _Combine) -> Any:
    @intrinsic
    def apply(_: object, vector: Vector) -> Lowering:
        def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
            value, half = args[0], vector.lanes // 2
            while half:
                low, high = _pick(builder, value, range(half)), _pick(builder, value, range(half, 2 * half))
                value, half = combine(builder, vector, low, high), half // 2
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), emit

    return apply


def _instruction(for_floats: str, for_integers: str) -> _Combine:
    return lambda builder, vector, a, b: getattr(builder, for_floats if vector.is_float else for_integers)(
        a, b
    )


def _least(builder: ir.IRBuilder, vector: Vector, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(_less(builder, vector, a, b), a, b)


def _greatest(builder: ir.IRBuilder, vector: Vector, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(_less(builder, vector, b, a), a, b)


def _define(symbol: Callable[..., object], for_floats: str, for_integers: str) -> None:
    apply = _lanewise(_instruction(for_floats, for_integers))
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.and_, "and_", "and_")
_define(operator.or_, "or_", "or_")

minimum = _lanewise(_least)
maximum = _lanewise(_greatest)
lane_sum = _across(_instruction("fadd", "add"))  # Halves are added in a fixed order, on every processor.
lane_min = _across(_least)


@intrinsic
def multiply_add(_: object, a: Vector, b: Vector, c: Vector) -> Lowering:
    """Return a * b + c for floats. It is fused where the processor can, so use it in filters only."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return a(a, b, c), emit


def _call_on_floats(builder: ir.IRBuilder, name: str, vector: Vector, args: Values) -> ir.Value:
    return call(builder, f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}", args[0].type, *args)


def _of_floats(name: str) -> Any:
    @intrinsic
    def apply(_: object, a: Vector) -> Lowering:
        return a(a), lambda context, builder, _, args: _call_on_floats(builder, name, a, args)

    return apply


square_root, rounded, magnitude = map(_of_floats, ("sqrt", "rint", "fabs"))


@intrinsic
def fused(_: object, a: Vector, b: Vector, c: Vector) -> Lowering:
    """Return a * b + c rounded once, on every processor. One without the instruction does it slowly."""
    return a(a, b, c), lambda context, builder, _, args: _call_on_floats(builder, "fma", a, args)


@intrinsic
def negated(_: object, a: Vector) -> Lowering:
    return a(a), lambda context, builder, _, args: builder.fneg(args[0])


@intrinsic
def lane(_: object, vector: Vector, number: types.Type) -> Lowering:
    """Return one lane of a vector."""
    return vector.dtype(vector, types.intp), lambda context, builder, _, args: builder.extract_element(*args)


@intrinsic
def paired_products(_: object, a: Vector, b: Vector) -> Lowering:
    """Multiply int16 lanes and add neighbours, giving half as many int32 lanes."""
    if not (a == b and a.dtype == types.int16):
        return None

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        wide = ir.VectorType(_I32, a.lanes)
        products = builder.mul(builder.sext(args[0], wide), builder.sext(args[1], wide))
        even, odd = (_pick(builder, products, range(first, a.lanes, 2)) for first in (0, 1))
        return builder.add(even, odd)

    return Vector(types.int32, a.lanes // 2)(a, b), emit


@intrinsic
def at_most(_: object, a: Vector, b: Vector) -> Lowering:
    """Return a uint64 whose bit i says whether a[i] <= b[i]."""

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        bits = builder.bitcast(_less(builder, a, args[0], args[1], "<="), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(a, a), emit


@intrinsic
def count_bits(_: object, word: types.Type) -> Lowering:
    """Return the number of set bits of a uint64."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: object, word: types.Type) -> Lowering:
    """Return the position of the lowest set bit of a uint64 that is not zero."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.cttz(
        args[0], cgutils.true_bit
    )


@intrinsic
def reinterpret(_: object, vector: Vector, dtype: types.NumberClass) -> Lowering:
    """Return the same bits as lanes of another NumPy scalar type."""
    new = dtype.instance_type
    result = Vector(new, vector.lanes * vector.dtype.bitwidth // new.bitwidth)

    def emit(context: Context, builder: ir.IRBuilder, _: Signature, args: Values) -> ir.Value:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), emit
