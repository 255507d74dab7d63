"""Short vectors for numba kernels, as generic LLVM types that compile for any processor.

Vectors support ``+ - * & |`` lane by lane. A lane count is a compile-time constant. Loads and
stores take a flat index into a C-contiguous array and check no bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Callers leave out the typing context, which mypy cannot know.

_I32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of `lanes` numbers of one `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _less(builder: Any, vector: Vector, a: Any, b: Any, relation: str = "<") -> Any:
    if vector.is_float:
        return builder.fcmp_ordered(relation, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(relation, a, b)


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Return array.flat[index : index + lanes]."""
    if not (_is_flat(array) and isinstance(lanes, types.IntegerLiteral)):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1])
        return builder.load(builder.bitcast(address, context.get_value_type(vector).as_pointer()), align=1)

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set array.flat[index : index + lanes]."""
    if not (_is_flat(array) and array.dtype == vector.dtype):
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Hint that array.flat[index] will be read soon. The index may be out of bounds."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, args[0], args[1]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """Return a vector with `value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
        return _pick(builder, builder.insert_element(blank, args[0], _I32(0)), [0] * vector.lanes)

    return vector(vector.dtype, lanes), emit


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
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

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = context.get_value_type(result)
        return args[0] if target == args[0].type else getattr(builder, cast)(args[0], target)

    return result(vector, dtype), emit


def _lanewise(combine: Any) -> Any:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        if not (isinstance(a, Vector) and a == b):
            return None
        return a(a, b), lambda context, builder, _, args: combine(builder, a, *args)

    return apply


def _across(combine: Any) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            value, half = args[0], vector.lanes // 2
            while half:
                low, high = _pick(builder, value, range(half)), _pick(builder, value, range(half, 2 * half))
                value, half = combine(builder, vector, low, high), half // 2
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), emit

    return apply


def _instruction(for_floats: str, for_integers: str) -> Any:
    return lambda builder, vector, a, b: getattr(builder, for_floats if vector.is_float else for_integers)(
        a, b
    )


def _least(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(_less(builder, vector, a, b), a, b)


def _greatest(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(_less(builder, vector, b, a), a, b)


def _define(symbol: Any, for_floats: str, for_integers: str) -> None:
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
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c for floats. It is fused where the processor can, so use it in filters only."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=["contract"]), args[2], flags=["contract"])

    return a(a, b, c), emit


@intrinsic
def paired_products(_: Any, a: Any, b: Any) -> Any:
    """Multiply int16 lanes and add neighbours, giving half as many int32 lanes."""
    if not (a == b and a.dtype == types.int16):
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        wide = ir.VectorType(_I32, a.lanes)
        products = builder.mul(builder.sext(args[0], wide), builder.sext(args[1], wide))
        even, odd = (_pick(builder, products, range(first, a.lanes, 2)) for first in (0, 1))
        return builder.add(even, odd)

    return Vector(types.int32, a.lanes // 2)(a, b), emit


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """Return a uint64 whose bit i says whether a[i] <= b[i]."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(_less(builder, a, args[0], args[1], "<="), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(a, a), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return the number of set bits of a uint64."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a uint64 that is not zero."""
    return types.int64(types.uint64), lambda context, builder, _, args: builder.cttz(
        args[0], cgutils.true_bit
    )


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the same bits as lanes of another NumPy scalar type."""
    new = dtype.instance_type
    result = Vector(new, vector.lanes * vector.dtype.bitwidth // new.bitwidth)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), emit
