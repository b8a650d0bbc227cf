"""Short vectors for Numba, with the usual operators.

LLVM does not vectorize loops that look values up in a grid or keep a running winner, so the inner
loops say it themselves. LLVM maps these vectors to whatever the processor has, of any width.
A scalar beside a vector takes the vector's element type. Nothing here checks bounds, and
nothing is fused or reordered unless it is spelt `fma` or `total`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_I32 = ir.IntType(32)


class Vector(types.Type):
    """Numba's type for `count` values of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _shuffle(builder: Any, left: Any, right: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, wanted.dtype), _I32(0)
    )
    return _shuffle(builder, first, empty, [0] * wanted.count)


def _call_llvm(builder: Any, name: str, result: Any, *args: Any, fastmath: Any = ()) -> Any:
    vector = args[-1].type
    signature = ir.FunctionType(result, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, args, fastmath=fastmath)


def _lanewise(arguments: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> Any:
    """An intrinsic's typing and code for `emit(builder, is_float, *vectors)`."""
    vectors = {argument for argument in arguments if isinstance(argument, Vector)}
    if len(vectors) != 1:
        return None
    (vector,) = vectors

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = [
            _as_vector(context, builder, value, given, vector)
            for value, given in zip(values, signature.args, strict=True)
        ]
        return emit(builder, isinstance(vector.dtype, types.Float), *lanes)

    return Vector(result or vector.dtype, vector.count)(*arguments), codegen


def _define_operator(symbols: list[Any], emit: Callable[..., Any], result: Any = None) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise((left, right), emit, result)

    def implementation(left: Any, right: Any) -> Any:
        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call if isinstance(left, Vector) or isinstance(right, Vector) else None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(implementation)


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, real, a, b: getattr(builder, for_floats if real else for_integers)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, real, a, b: (builder.fcmp_ordered if real else builder.icmp_signed)(
        symbol, a, b
    )


_define_operator([operator.add, operator.iadd], _arithmetic("fadd", "add"))
_define_operator([operator.sub, operator.isub], _arithmetic("fsub", "sub"))
_define_operator([operator.mul, operator.imul], _arithmetic("fmul", "mul"))
_define_operator([operator.truediv], _arithmetic("fdiv", "sdiv"))
_define_operator([operator.and_, operator.iand], _arithmetic("and_", "and_"))
_define_operator([operator.or_, operator.ior], _arithmetic("or_", "or_"))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator([getattr(operator, _name)], _comparison(_symbol), types.boolean)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left·right + addend, fused where the processor can."""
    return _lanewise(
        (left, right, addend),
        lambda builder, _, *lanes: _call_llvm(builder, "fmuladd", lanes[0].type, *lanes),
    )


def _unary(name: str) -> Any:
    def function(_: Any, vector: Any) -> Any:
        return _lanewise(
            (vector,), lambda builder, _, lanes: _call_llvm(builder, name, lanes.type, lanes)
        )

    return intrinsic(function)


sqrt, floor, ceil, absolute = map(_unary, ("sqrt", "floor", "ceil", "fabs"))


def _keep_left_if(symbol: str) -> Any:
    def function(_: Any, left: Any, right: Any) -> Any:
        compare = _comparison(symbol)
        return _lanewise(
            (left, right),
            lambda builder, real, a, b: builder.select(compare(builder, real, a, b), a, b),
        )

    return intrinsic(function)


# Where either side is NaN, these give the right-hand one.
minimum, maximum = _keep_left_if("<"), _keep_left_if(">")


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `mask` holds, else `otherwise`. At least one of the two is a vector."""
    vector = chosen if isinstance(chosen, Vector) else otherwise

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = [_as_vector(context, builder, values[i], signature.args[i], vector) for i in (1, 2)]
        return builder.select(values[0], *sides)

    return vector(mask, chosen, otherwise), codegen


@intrinsic(prefer_literal=True)
def full(_: Any, count: Any, value: Any) -> Any:
    """`count` copies of a scalar, in its type."""
    vector = Vector(types.unliteral(value), count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], signature.args[1], vector)

    return vector(count, value), codegen


@intrinsic(prefer_literal=True)
def iota(_: Any, count: Any) -> Any:
    """0, 1, 2, … in float64."""
    vector = Vector(types.float64, count.literal_value)

    def codegen(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), [float(i) for i in range(vector.count)])

    return vector(count), codegen


@intrinsic
def cast(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert to `np.float32`, `array.dtype`, another vector's type and so on.

    A float must fit the integer that it becomes.
    """
    result = Vector(dtype.dtype, vector.count)
    source, target = vector.dtype, result.dtype
    wider = target.bitwidth > source.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[isinstance(source, types.Float), isinstance(target, types.Float)]

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if source == target:
            return values[0]
        return getattr(builder, instruction)(values[0], context.get_value_type(result))

    return result(vector, dtype), codegen


def shuffler(*order: int) -> Any:
    """A function of two vectors that picks these lanes from the two laid end to end."""

    def function(_: Any, left: Any, right: Any) -> Any:
        signature = Vector(left.dtype, len(order))(left, right)
        return signature, lambda _, builder, __, args: _shuffle(builder, args[0], args[1], order)

    return intrinsic(function)


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """One element."""
    return vector.dtype(vector, index), lambda _, builder, __, args: builder.extract_element(*args)


def _reduction(for_floats: str, for_integers: str) -> Any:
    def function(_: Any, vector: Any) -> Any:
        def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
            element = values[0].type.element
            if not isinstance(vector.dtype, types.Float):
                return _call_llvm(builder, f"vector.reduce.{for_integers}", element, *values)
            start = [element(-0.0)] if for_floats == "fadd" else []
            name = f"vector.reduce.{for_floats}"
            return _call_llvm(builder, name, element, *start, *values, fastmath=("reassoc",))

        return vector.dtype(vector), codegen

    return intrinsic(function)


total, least, greatest = (
    _reduction("fadd", "add"),
    _reduction("fmin", "smin"),
    _reduction("fmax", "smax"),
)
any_lane = _reduction("", "or")


def _pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), count)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` neighbours of a contiguous array, from its flat position `index`."""
    vector = Vector(array.dtype, count.literal_value)

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, array, values[0], values[1], vector.count)
        return builder.load(pointer, align=1)

    return vector(array, types.intp, count), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`."""
    if vector.dtype != array.dtype:
        return None

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, array, values[0], values[1], vector.count)
        builder.store(values[2], pointer, align=1)

    return types.none(array, types.intp, vector), codegen


def _concatenate(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        order = range(2 * parts[0].type.count)
        parts = [_shuffle(builder, parts[i], parts[i + 1], order) for i in range(0, len(parts), 2)]
    return parts[0]


def _transpose_quads(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose each 4×4 block of four vectors, with shuffles that stay inside a block."""
    count = rows[0].type.count

    def mix(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        order = [start + i % 4 + i // 4 * count for start in range(0, count, 4) for i in pattern]
        return _shuffle(builder, left, right, order)

    halves = [
        (mix(rows[0], rows[1], pattern), mix(rows[2], rows[3], pattern))
        for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]
    return [mix(*half, pattern) for half in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _lane_pointer(context: Any, builder: Any, array_type: Any, values: Any, position: int) -> Any:
    index = builder.zext(builder.extract_element(values[1], _I32(position)), ir.IntType(64))
    return _pointer(context, builder, array_type, values[0], builder.add(index, values[2]), 4)


@intrinsic
def gather_quads(_: Any, array: Any, indices: Any, offset: Any) -> Any:
    """Four vectors: `array[indices + offset]` and its three successors. Indices are int32, ≥ 0.

    One short load a lane and a transpose cost far less than four hardware gathers.
    """
    result = types.UniTuple(Vector(array.dtype, indices.count), 4)

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        quads = [
            builder.load(_lane_pointer(context, builder, array, values, position), align=1)
            for position in range(indices.count)
        ]
        rows = [_concatenate(builder, quads[first::4]) for first in range(4)]
        return context.make_tuple(builder, result, _transpose_quads(builder, rows))

    return result(array, indices, types.intp), codegen


@intrinsic
def scatter_add_quads(_: Any, array: Any, indices: Any, offset: Any, quads: Any) -> Any:
    """The adjoint of `gather_quads`. Lanes may share an index."""
    if quads.dtype.dtype != array.dtype:
        return None

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows = _transpose_quads(builder, cgutils.unpack_tuple(builder, values[3], 4))
        for position in range(indices.count):
            row, start = rows[position % 4], position // 4 * 4
            pointer = _lane_pointer(context, builder, array, values, position)
            quad = _shuffle(builder, row, row, range(start, start + 4))
            builder.store(builder.fadd(builder.load(pointer, align=1), quad), pointer, align=1)

    return types.none(array, indices, types.intp, quads), codegen
