"""Vectors as values inside kernels.

LLVM vectorises a simple loop by itself, but does not keep a tile of sums in registers across one.
These few operations let a kernel say so. They are portable: LLVM splits a vector over as many
registers as the processor needs. Offsets count elements of a C-ordered array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_CPU_FEATURES = numba.config.CPU_FEATURES
if _CPU_FEATURES is None:
    _CPU_FEATURES = binding.get_host_cpu_features().flatten()

#: float32 lanes such that four running sums fill half of the processor's vector registers.
WIDE = 64 if "+avx512f" in _CPU_FEATURES else 16
#: float64 lanes in one register.
REGISTER = 8 if WIDE == 64 else 4
#: The side of the square that `transpose` turns.
SQUARE = 8

_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, lanes: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype, lanes))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array.flat[offset:offset + lanes]`; `lanes` is a constant."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], lanes.literal_value), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """`array.flat[offset:offset + lanes] = vector`, converting between float32 and float64."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        value = args[2]
        if vector.dtype != array.dtype:
            convert = builder.fpext if vector.dtype.bitwidth < array.dtype.bitwidth else builder.fptrunc
            value = convert(value, context.get_value_type(Vector(array.dtype, vector.lanes)))
        builder.store(value, _address(context, builder, array, args[0], args[1], vector.lanes), align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line of `array.flat[offset]`, which may lie past the end."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for_reading, into_level_two, as_data = _INDEX(0), _INDEX(2), _INDEX(1)
        builder.call(function, [address, for_reading, into_level_two, as_data])

    return types.void(array, types.intp), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(value, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
        return _shuffle(builder, builder.insert_element(blank, args[0], _INDEX(0)), blank, [0] * vector.lanes)

    return vector(value, lanes), generate


@intrinsic
def side_by_side(_: Any, left: Any, right: Any) -> Any:
    """`np.append(left, right)`."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], args[1], list(range(2 * left.lanes)))

    return Vector(left.dtype, 2 * left.lanes)(left, right), generate


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(left < right, then, otherwise)`."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return then(left, right, then, otherwise), generate


@intrinsic
def any_less(_: Any, left: Any, right: Any) -> Any:
    """`(left < right).any()`."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", args[0], args[1]), ir.IntType(left.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), generate


def _lane_by_lane(name: str, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        full_name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
        signature = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)

    return vector(vector), generate


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """`np.sqrt(vector)`."""
    return _lane_by_lane("sqrt", vector)


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    """`np.abs(vector)`."""
    return _lane_by_lane("fabs", vector)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        value, half = args[0], vector.lanes // 2
        while half:
            low = _shuffle(builder, value, value, list(range(half)))
            value = builder.fadd(low, _shuffle(builder, value, value, list(range(half, 2 * half))))
            half //= 2
        return builder.extract_element(value, _INDEX(0))

    return vector.dtype(vector), generate


@intrinsic
def transpose(_: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """`target[column:column + SQUARE, row:row + SQUARE] = source[row:row + SQUARE, column:...].T`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        def line(array_type: Any, array: Any, first: Any, step: int, start: Any) -> Any:
            stride = builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)
            offset = builder.add(builder.mul(builder.add(first, first.type(step)), stride), start)
            return _address(context, builder, array_type, array, offset, SQUARE)

        lines = [builder.load(line(source, args[0], args[1], i, args[2]), align=1) for i in range(SQUARE)]
        # Swap the off-diagonal quarters, then those of each quarter, and so on.
        for bit in (4, 2, 1):
            upper = [SQUARE + lane - bit if lane & bit else lane for lane in range(SQUARE)]
            lower = [SQUARE + lane if lane & bit else lane + bit for lane in range(SQUARE)]
            lines = [
                _shuffle(builder, lines[i & ~bit], lines[i | bit], lower if i & bit else upper)
                for i in range(SQUARE)
            ]
        for i, vector in enumerate(lines):
            builder.store(vector, line(target, args[3], args[2], i, args[1]), align=1)

    return types.void(source, types.intp, types.intp, target), generate


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @type_callable(operation)
    def result_type(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    @lower_builtin(operation, Vector, Vector)
    def generate(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
